#include "drivers/retention/schema_guard.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text/text.h"

namespace ebbkeep::retention {
namespace {

using Clock = std::chrono::steady_clock;

/// MariaDB opens every table of a database to list its keys. With this many tables, once a second has to do.
constexpr std::int64_t many_tables = 50;

}  // namespace

std::string SchemaGuard::cascades_query(const Session& session) const {
  if (!session.postgres()) {
    return "SELECT CONCAT(count(*), ' ', coalesce(sum(CRC32(CONCAT(TABLE_NAME, CONSTRAINT_NAME))), 0)) FROM "
           "information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = DATABASE() AND DELETE_RULE = "
           "'CASCADE'";
  }
  std::vector<std::string> oids{std::to_string(table_.relation.oid)};
  for (const References::Link& link : references_.links) {
    if (link.followed()) oids.push_back(std::to_string(references_.nodes[link.child].relation.oid));
  }
  // A key cascades through a trigger on the table that it refers to.
  return fmt::format(
      "SELECT coalesce(sum(oid::bigint), 0) FROM pg_trigger WHERE tgrelid IN ({}) "
      "AND tgfoid = '\"RI_FKey_cascade_del\"'::regproc",
      join(oids));
}

void SchemaGuard::refresh(Session& session) {
  if (!stale_) return;
  // The keys are read after the answer that will vouch for them, and decide what the question is.
  for (std::string asked; asked != cascades_query(session);) {
    asked = cascades_query(session);
    cascades_ = session.db.value(asked).text();
    references_ = trace_references(session, server_, table_);
  }
  if (server_.mariadb && std::ssize(session.db.rows("SHOW TABLES")) > many_tables)
    trusted_for_ = std::chrono::seconds{1};
  stale_ = false;
}

void SchemaGuard::confirm(Session& session, const Permit& permit) {
  const Relation& relation = table_.relation;
  const std::vector<Row> columns = session.db.rows(
      session.postgres() ? fmt::format("SELECT attname, format_type(atttypid, atttypmod), ({}) FROM pg_attribute "
                                       "WHERE attrelid = {} AND attnum > 0 AND NOT attisdropped",
                                       cascades_query(session), relation.oid)
                         : "SHOW COLUMNS FROM " + session.db.quote(relation.name));
  const auto matters = [&](const Row& row) {
    return permit.expiry().archive_to || row[0].text() == permit.expiry().time.column;
  };
  const auto changed = [&](const Row& row) {
    const Column* known = relation.column(row[0].text());
    return matters(row) && (known == nullptr || known->type != row[1].text());
  };
  if (columns.empty() || std::ranges::any_of(columns, changed)) {
    throw std::runtime_error("its columns changed during the run; the next run takes it as it is now");
  }
  if (session.postgres()) return confirm_cascades(columns[0][2]);
  if (Clock::now() < trusted_until_.load()) return;
  confirm_cascades(session.db.value(cascades_query(session)));
  trusted_until_ = Clock::now() + trusted_for_;
}

void SchemaGuard::confirm_cascades(const Value& now) {
  if (now.text() == cascades_) return;
  stale_ = true;
  throw DatabaseError(Fault::conflict, "", "its foreign keys changed during the run");
}

}  // namespace ebbkeep::retention
