#include "drivers/partition/postgres/catch_all_copy.h"

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/db/owner_rights.h"
#include "drivers/partition/postgres/foreign_keys.h"

namespace ebbkeep::partition {
namespace {

using namespace std::chrono_literals;

/// How long the catch-all must go without a write for a copy to be worth making.
constexpr Duration quiet_time = 200ms;
constexpr Duration longest_pause = 1500ms;

[[noreturn]] void postpone(const std::string& reason) {
  throw Postponed("rows stay in the catch-all partition for now: " + reason);
}

std::string commit(Connection& db, Transaction& transaction) {
  std::string id = db.value("SELECT pg_current_xact_id()::xid").text();
  transaction.commit();
  return id;
}

}  // namespace

CatchAllCopy::CatchAllCopy(Session& session, const Server& server, const Relation& table, const PartitionSet& set,
                           Script::Copy script)
    : session_(session),
      db_(session.db),
      server_(server),
      table_(table),
      set_(set),
      script_(std::move(script)),
      catch_all_(db_.quote(set.catch_all.value().name)) {
  for (const QualifiedName& name : script_.tables) copies_.push_back(db_.quote(name));
}

void CatchAllCopy::make() {
  row_versions_ = read_row_versions();
  content_ = read_content(catch_all_);
  session_.sleep(quiet_time);
  require_same_rows();
  try {
    // Freezing the empty tables finds a lasting snapshot before any row is copied in vain.
    freeze(create());
    freeze(fill());
  } catch (const DatabaseError& error) {
    if (error.fault() != Fault::bad_row && error.fault() != Fault::missing) throw;
    postpone(error.what());
  }
}

void CatchAllCopy::confirm(const Script::Copy& script) {
  if (script != script_ || read_oids() != oids_) postpone("the table was altered while they were being copied");
  require_same_rows();
}

std::string CatchAllCopy::create() {
  Transaction transaction(db_);
  const CatalogPath path(db_);
  db_.run(join(script_.create, ";\n"));
  oids_ = read_oids();
  return commit(db_, transaction);
}

std::string CatchAllCopy::fill() {
  Transaction transaction(db_);
  const OwnerRights owner(db_, server_, table_, Access::write);
  db_.run("SET LOCAL row_security = off");
  for (const std::string& insert : script_.fill) owner.run(insert);
  const CatalogPath path(db_);
  if (read_oids() != oids_) postpone("another process is copying them");
  for (const std::string& check : script_.add_checks) db_.run(check);
  require_same_rows();
  // This also finds a row that was inserted, copied and deleted again meanwhile.
  if (read_content("(TABLE " + join(copies_, " UNION ALL TABLE ") + ") copies") != content_) {
    postpone("their copies differ from them");
  }
  return commit(db_, transaction);
}

void CatchAllCopy::freeze(const std::string& transaction_id) {
  for (Duration pause = 10ms;; pause *= 2) {
    db_.run("VACUUM (FREEZE, ANALYZE) " + join(copies_));
    if (db_.value("SELECT bool_and(age(relfrozenxid) < age($2::xid)) FROM pg_class WHERE oid = ANY ($1::oid[])",
                  {oids_, transaction_id})
            .flag()) {
      return;
    }
    if (pause > longest_pause) postpone("an older transaction, here or on a standby, would not see their copies");
    session_.sleep(pause);
  }
}

std::string CatchAllCopy::read_row_versions() {
  return db_
      .value(fmt::format("SELECT concat_ws(' ', count(*), sum(hashtidextended(ctid, xmin::text::bigint)), "
                         "(SELECT (relfilenode, relnatts) FROM pg_class WHERE oid = $1)) FROM {}",
                         catch_all_),
             {set_.catch_all.value().oid})
      .text();
}

void CatchAllCopy::require_same_rows() {
  if (read_row_versions() != row_versions_) postpone("it is being written to");
}

std::string CatchAllCopy::read_oids() {
  return db_.value("SELECT array_agg(to_regclass(value)::oid) FROM json_array_elements_text($1)", {json_list(copies_)})
      .text();
}

std::string CatchAllCopy::read_content(const std::string& from) {
  std::vector<std::string> columns{set_.key.column};
  for (const Column& column : table_.columns) {
    if (column.generated) columns.push_back(column.name);
  }
  const CatalogPath path(db_);
  return db_
      .value(fmt::format("SELECT concat_ws(' ', count(*), sum(hashtext(ROW({})::text))) FROM {}",
                         quote_names(Dialect::postgres, columns), from))
      .text();
}

}  // namespace ebbkeep::partition
