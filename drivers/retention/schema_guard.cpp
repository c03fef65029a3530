#include "drivers/retention/schema_guard.h"

#include <algorithm>

#include "drivers/retention/dialect.h"

namespace ebbkeep::retention {
namespace {

using Clock = std::chrono::steady_clock;

}  // namespace

void confirm_columns(Session& session, const Relation& table, const std::string& only) {
  const std::vector<Row> columns = dialect_of(session).checks.columns(session, table);
  const auto changed = [&](const Row& row) {
    const Column* known = table.column(row[0].text());
    return (only.empty() || row[0].text() == only) && (known == nullptr || known->type != row[1].text());
  };
  const bool lost_column = only.empty() && columns.size() != table.columns.size();
  if (columns.empty() || lost_column || std::ranges::any_of(columns, changed)) {
    throw std::runtime_error(to_string(table.name) +
                             " or its columns changed during the run; the next run takes it as it is now");
  }
}

std::string SchemaGuard::cascades_query(const Session& session) const {
  std::vector<const Relation*> tables{&table_.relation};
  for (const References::Link& link : references_.links) {
    if (link.followed()) tables.push_back(&references_.nodes[link.child].relation);
  }
  return dialect_of(session).checks.cascades_query(tables);
}

void SchemaGuard::refresh(Session& session, const ExpirySql& terms) {
  if (!stale_) return;
  // The query is asked before the keys are read, so that a key added in between shows as a change. The query names the
  // tables that those keys reach, so this repeats until it names the same ones.
  for (std::string asked; asked != cascades_query(session);) {
    asked = cascades_query(session);
    cascades_ = session.db.value(asked).text();
    SchemaSurvey afresh;
    references_ = trace_references(session, server_, table_, terms, afresh);
  }
  policy_ = terms.expiry;
  trusted_for_ = dialect_of(session).checks.cascades_trusted_for(session, server_);
  stale_ = false;
}

void SchemaGuard::confirm_policy(const ExpirySql& terms) {
  if (terms.expiry != policy_ || (terms.reads_other_rows() && !references_.locks_all))
    start_again("its policy in force");
}

void SchemaGuard::confirm(Session& session, bool may_cascade) {
  confirm_columns(session, table_.relation, policy_.archive_to ? "" : policy_.time.column);
  for (const References::Link& link : references_.links) {
    if (!link.archive) continue;
    confirm_columns(session, references_.nodes[link.child].relation);
    confirm_columns(session, *link.archive);
  }
  if (table_.archive) confirm_columns(session, *table_.archive);
  // Against a declared table that a new key could cascade to, a slow answer is worth its time.
  if (!may_cascade || (Clock::now() < trusted_until_.load() && !references_.others_declared)) return;
  if (session.db.value(cascades_query(session)).text() != cascades_) start_again("its foreign keys");
  trusted_until_ = Clock::now() + trusted_for_;
}

void SchemaGuard::start_again(const std::string& what) {
  stale_ = true;
  throw DatabaseError(Fault::conflict, "", what + " changed during the run");
}

}  // namespace ebbkeep::retention
