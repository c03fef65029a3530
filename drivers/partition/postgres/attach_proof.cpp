#include "drivers/partition/postgres/attach_proof.h"

#include <fmt/core.h>

#include "drivers/partition/literal.h"
#include "drivers/partition/postgres/locks.h"

namespace ebbkeep::partition {
namespace {

using namespace std::chrono_literals;

QualifiedName index_name(const ProofTarget& target) {
  return {target.name.schema, fmt::format("ebbkeep_attach_{}", target.oid)};
}

/// NULL when there is no such constraint.
Value constraint_is_valid(Connection& db, const ProofTarget& target) {
  return db.value("SELECT convalidated FROM pg_constraint WHERE conrelid = $1 AND conname = 'ebbkeep_attach'",
                  {target.oid});
}

/// The index's comment says which rows it was built for.
bool index_is_ready(Connection& db, const ProofTarget& target) {
  return !target.misplaced || db.value(
                                    "SELECT indisvalid AND obj_description(indexrelid, 'pg_class') = $2 FROM pg_index "
                                    "WHERE indexrelid = to_regclass($1)",
                                    {db.quote(index_name(target)), *target.misplaced})
                                  .flag();
}

/// IS NULL implies the default partition's bound, and the other three every range's.
std::string contradiction(Session& session, const Key& key) {
  constexpr Position year_9999 = Duration{std::chrono::sys_days{9999y / 1 / 1}.time_since_epoch()}.count();
  return fmt::format("{0} IS NULL AND {0} IS NOT NULL AND {0} >= {1} AND {0} < {2}", session.db.quote(key.column),
                     key_literal(session, key, key.time ? year_9999 : highest),
                     key_literal(session, key, key.time ? 0 : lowest + 1));
}

void build_index(Session& session, const Key& key, const ProofTarget& target) {
  // Building concurrently waits for older transactions, and nobody waits behind it.
  const std::unique_ptr<Connection> patient = connect(session.config.database, 24h, session.stop);
  const QualifiedName index = index_name(target);
  patient->run("DROP INDEX CONCURRENTLY IF EXISTS " + patient->quote(index));
  patient->run(fmt::format("CREATE INDEX CONCURRENTLY {} ON {} ({}) WHERE {}", patient->quote(index.name),
                           patient->quote(target.name), patient->quote(key.column), target.misplaced.value()));
  patient->run(fmt::format("COMMENT ON INDEX {} IS {}", patient->quote(index), patient->literal(*target.misplaced)));
}

}  // namespace

void prepare_proof(Session& session, const Key& key, const ProofTarget& target, int attempt) {
  Connection& db = session.db;
  const std::string table = db.quote(target.name);
  // Each statement finds the table by its name, which another process's conversion gives to the parent.
  const auto lock = [&] {
    lock_definition(session, table);
    if (db.value("SELECT to_regclass($1)::oid", {table}).maybe_integer() != target.oid) {
      throw std::runtime_error(to_string(target.name) + " has just been replaced");
    }
  };
  if (constraint_is_valid(db, target).null()) {
    Transaction transaction(db);
    lock();
    if (constraint_is_valid(db, target).null()) {
      lock_out_application(
          session,
          {fmt::format("ALTER TABLE {} ADD CONSTRAINT ebbkeep_attach CHECK (NOT ebbkeep.attaching() OR ({})) NOT VALID",
                       table, contradiction(session, key))},
          attempt);
    }
    transaction.commit();
  }
  if (!constraint_is_valid(db, target).flag()) {
    Transaction transaction(db);
    lock();
    db.run(fmt::format("ALTER TABLE {} VALIDATE CONSTRAINT ebbkeep_attach", table));
    transaction.commit();
  }
  if (!index_is_ready(db, target)) build_index(session, key, target);
}

bool proof_is_ready(Session& session, const ProofTarget& target) {
  return constraint_is_valid(session.db, target).flag() && index_is_ready(session.db, target);
}

std::vector<std::string> drop_proof_sql(const Session& session, const ProofTarget& target, const QualifiedName& name) {
  return {fmt::format("ALTER TABLE {} DROP CONSTRAINT ebbkeep_attach", session.db.quote(name)),
          "DROP INDEX IF EXISTS " + session.db.quote(index_name(target))};
}

}  // namespace ebbkeep::partition
