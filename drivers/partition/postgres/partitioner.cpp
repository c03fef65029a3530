// On PostgreSQL the default partition is the catch-all. It is never copied: when rows have piled up in it, it becomes
// a range partition as it is, just as a plain table becomes the first one.
#include "drivers/partition/partitioner.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/plan/planner.h"
#include "core/text/append.h"
#include "core/text/text.h"
#include "drivers/catalog/inspect.h"
#include "drivers/catalog/postgres/replacement.h"
#include "drivers/db/owner_rights.h"
#include "drivers/partition/postgres/attach_proof.h"
#include "drivers/partition/postgres/foreign_keys.h"
#include "drivers/partition/postgres/locks.h"
#include "drivers/partition/postgres/script.h"

namespace ebbkeep::partition {
namespace {

/// What may be done while the application waits: each takes some tens of milliseconds.
constexpr std::int64_t most_moved_rows = 5000;
constexpr std::int64_t most_scanned_bytes = std::int64_t{4} << 20;

/// Before PostgreSQL 18, analyzing a parent locks all its partitions in one transaction.
constexpr std::size_t most_analyzed_partitions = 1000;

[[noreturn]] void changed(std::string_view what) {
  throw DatabaseError(Fault::conflict, "", fmt::format("{} changed while partitions were being made", what));
}

class PostgresPartitioner final : public Partitioner {
 public:
  PostgresPartitioner(Session& session, const Server& server, const Table& table)
      : session_(session), db_(session.db), server_(server), relation_(table.relation) {}

  std::optional<std::string> range_column() override {
    return db_
        .value(
            "SELECT attname FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid AND "
            "attnum = partattrs[0] WHERE partrelid = $1 AND partstrat = 'r' AND partnatts = 1",
            {relation_.oid})
        .maybe_text();
  }

  std::vector<Range> read_ranges(const Key& key) override {
    set_ = read_partition_set(session_, relation_, key);
    return set_.ranges;
  }

  std::optional<Position> last_generated_id() override {
    const ReadScope scope(db_);
    return db_.value(sql_file("partition/postgres/last_id.sql"), {relation_.oid, set_.key.column}).maybe_integer();
  }

  std::vector<Problem> obstacles() override {
    const CatalogPath path(db_);
    std::vector<Problem> problems = catalog_obstacles();
    if (relation_.distributed) problems.push_back({"Citus distributes it", "remove partition_interval"});
    if (plain() && !relation_.rights.sees_every_row) problems.push_back(hidden_rows(relation_, server_.user));
    if (set_.catch_all && set_.catch_all->storage != Partition::Storage::rows) {
      problems.push_back({fmt::format("its catch-all partition {} is no plain table", to_string(set_.catch_all->name)),
                          "remove partition_interval"});
    }
    if (!set_.ranges.empty() && set_.ranges.back().upper == highest) {
      problems.push_back({"it has both a default partition and one up to MAXVALUE, so no new one fits",
                          "detach the default partition, once it is empty"});
    }
    if (set_.catch_all && !set_.catch_all->is_default)
      append(problems, read_foreign_keys(session_, relation_).obstacles);
    return problems;
  }

  std::vector<std::string> cautions() override {
    std::vector<std::string> cautions;
    if (!set_.key.time) return cautions;
    // Bit 1 of tgtype is FOR EACH ROW, and bits 4 and 8 are INSERT and DELETE.
    for (const Row& row : db_.rows("SELECT tgname FROM pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal AND tgtype & "
                                   "1 = 1 AND tgtype & 12 <> 0 ORDER BY 1",
                                   {relation_.oid})) {
      cautions.push_back(fmt::format("trigger {} will also fire when an UPDATE of {} moves a row to another partition",
                                     row["tgname"].text(), set_.key.column));
    }
    return cautions;
  }

  [[nodiscard]] bool conversion_copies_rows() const override { return false; }

  Work plan(std::vector<Range> missing, const Range& past) override {
    const bool adds_catch_all = !set_.catch_all || !set_.catch_all->is_default;
    if (!set_.catch_all) {
      const auto none = [](const Range&, std::int64_t) -> std::int64_t { return 0; };
      return {plan_change(missing, {none, none}, {}), adds_catch_all};
    }
    CatalogPath path(db_);
    if (const std::optional<Range> gap = occupied_gap(missing, past)) missing.insert(missing.begin(), *gap);
    if (missing.empty() && !adds_catch_all) return {};
    const Row about =
        db_.row(sql_file("partition/postgres/catch_all.sql"), {relation_.oid, set_.catch_all->oid, set_.key.column});
    large_ = about["bytes"].integer() > most_scanned_bytes;
    indexed_ = about["indexed"].flag();
    const bool moves_wait = !plain() && snapshots_met_ >= 2;
    freedom_ = {.may_detach = read_foreign_keys(session_, relation_).obstacles.empty(),
                .movable_rows = about["moves_are_seen"].flag() || moves_wait ? 0 : most_moved_rows,
                .is_whole_table = plain()};
    path.restore();
    const QualifiedName& name = set_.catch_all->name;
    const RowCounter rows{
        [&](const Range& range, std::int64_t limit) { return count(name, {set_.inside(session_, range)}, limit); },
        [&](const Range& range, std::int64_t limit) { return count(name, set_.outside(session_, range), limit); }};
    Work work{plan_change(missing, rows, freedom_), adds_catch_all};
    if (work.empty() && moves_wait) throw Postponed(waiting_reason_);
    return work;
  }

  std::vector<std::string> statements(const Work& work) override {
    const CatalogPath path(db_);
    const Script script = write_script(session_, relation_, set_, work);
    std::vector<std::string> sql{"BEGIN"};
    for (const auto* part : {&script.locks, &script.prepare, &script.moves, &script.attach}) append(sql, *part);
    sql.emplace_back("COMMIT");
    return sql;
  }

  void apply(const Work& work, int attempt) override {
    const std::optional<ProofTarget> proof = proof_for(work);
    if (proof) prepare_proof(session_, set_.key, *proof, attempt);

    Transaction transaction(db_);
    lock_definition(session_, db_.quote(relation_.name));
    if (set_.catch_all) lock_definition(session_, db_.quote(set_.catch_all->name));
    check_unchanged();
    if (proof && !proof_is_ready(session_, *proof)) changed("its constraint ebbkeep_attach");
    const OwnerRights owner(db_, server_, relation_, Access::write);
    CatalogPath path(db_);
    Script script = write_script(session_, relation_, set_, work);
    lock_out_application(session_, script.locks, attempt);
    if (plain()) {
      // Until now a view could be created, or a right granted.
      if (const std::vector<Problem> problems = catalog_obstacles(); !problems.empty()) {
        throw std::runtime_error(to_string(problems.front()));
      }
      script = write_script(session_, relation_, set_, work);
    }
    db_.run(join(script.prepare, ";\n"));
    path.restore();
    if (set_.catch_all) move_misplaced_rows(work, script, owner);
    if (proof) db_.run(use_proof_sql);
    db_.run(join(script.attach, ";\n"));
    if (set_.catch_all) {
      db_.run(drop_proof_sql(session_, {set_.catch_all->oid, set_.catch_all->name}, script.former_catch_all));
    }
    transaction.commit();
  }

  bool unfinished() override {
    return !leftover_proofs(session_, relation_.oid).empty() ||
           !unvalidated_keys(session_, server_, relation_.name).empty();
  }

  void finish() override {
    for (const LeftoverProof& proof : leftover_proofs(session_, relation_.oid)) {
      int attempt = 0;
      with_retry(session_, [&] {
        Transaction transaction(db_);
        lock_definition(session_, proof.table);
        lock_out_application(session_, {proof.removal}, attempt++);
        transaction.commit();
      });
    }
    for (const UnvalidatedKey& key : unvalidated_keys(session_, server_, relation_.name)) {
      with_retry(session_, [&] { validate(session_, key); });
    }
  }

  bool analyze() override {
    const bool parent_only = server_.version >= 180000;
    if ((!parent_only && set_.partitions.size() > most_analyzed_partitions) ||
        db_.value("SELECT pg_stat_get_last_analyze_time($1) > now() - interval '1 day'", {relation_.oid}).flag()) {
      return false;
    }
    db_.run(fmt::format("ANALYZE (SKIP_LOCKED) {}{}", parent_only ? "ONLY " : "", db_.quote(relation_.name)));
    return true;
  }

 private:
  [[nodiscard]] bool plain() const { return relation_.kind == RelationKind::table; }

  std::vector<Problem> catalog_obstacles() {
    std::vector<Problem> problems;
    for (const Row& row : db_.rows(postgres::replacement_sql("partition/postgres/obstacles.sql"),
                                   {relation_.oid, set_.key.column, set_.key.time.has_value()})) {
      problems.push_back({row["fact"].text(), row["remedy"].text()});
    }
    return problems;
  }

  /// Conditions are counted one by one, so that each can use an index.
  std::int64_t count(const QualifiedName& table, const std::vector<std::string>& conditions, std::int64_t limit) {
    std::vector<std::string> selections;
    selections.reserve(conditions.size());
    for (const std::string& condition : conditions) {
      selections.push_back(fmt::format("SELECT FROM {} WHERE {}", db_.quote(table), condition));
    }
    if (selections.empty()) return 0;
    return db_
        .value(fmt::format("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; "
                           "SELECT count(*) FROM ({} LIMIT {}) s",
                           join(selections, " UNION ALL "), limit))
        .integer();
  }

  /// The newest gap between partitions, before the present, for which the catch-all holds rows.
  std::optional<Range> occupied_gap(const std::vector<Range>& missing, Range past) {
    if (!missing.empty()) past.upper = std::min(past.upper, missing.front().lower);
    if (past.lower >= past.upper) return std::nullopt;
    const Value newest = db_.value(fmt::format("SELECT {0}::text FROM {1} t WHERE {2} ORDER BY t.{0} DESC LIMIT 1",
                                               db_.quote(set_.key.column), db_.quote(set_.catch_all.value().name),
                                               set_.inside(session_, past)));
    const std::optional<Position> position = newest.null() ? std::nullopt : position_of(set_.key.time, newest.text());
    const std::optional<Range> gap = position ? gap_at(set_.ranges, *position) : std::nullopt;
    return gap && gap->upper != highest ? gap : std::nullopt;
  }

  /// Conditions for the rows of the catch-all that belong elsewhere once the work is done.
  std::vector<std::string> misplaced(const Work& work) {
    if (work.change.catch_all_becomes) return set_.outside(session_, *work.change.catch_all_becomes);
    std::vector<std::string> conditions;
    conditions.reserve(work.change.created.size());
    for (const Range& range : work.change.created) conditions.push_back(set_.inside(session_, range));
    return conditions;
  }

  std::optional<ProofTarget> proof_for(const Work& work) {
    if (!set_.catch_all || !large_) return std::nullopt;
    ProofTarget target{set_.catch_all->oid, set_.catch_all->name};
    const std::vector<std::string> conditions = misplaced(work);
    if (!indexed_ && !conditions.empty()) target.misplaced = "(" + join(conditions, ") OR (") + ")";
    return target;
  }

  void check_unchanged() {
    const Relation now = observe(session_, server_, {relation_.name}).at(0);
    if (now.oid != relation_.oid) throw std::runtime_error("it has just been replaced by another table");
    if (!std::ranges::equal(now.columns, relation_.columns, {}, &Column::name, &Column::name) ||
        !std::ranges::equal(now.columns, relation_.columns, {}, &Column::generated, &Column::generated)) {
      throw std::runtime_error("its columns have just changed; try again");
    }
    const PartitionSet current = read_partition_set(session_, relation_, set_.key);
    if (current.ranges != set_.ranges ||
        !std::ranges::equal(current.partitions, set_.partitions, {}, &Partition::oid, &Partition::oid)) {
      changed("its partitions");
    }
  }

  /// After this no row of the former catch-all is misplaced, which `use_proof_sql` keeps the server from checking.
  void move_misplaced_rows(const Work& work, const Script& script, const OwnerRights& owner) {
    db_.run("SET LOCAL row_security = off");
    const std::int64_t movable = detaches(set_, work) ? freedom_.movable_rows : 0;
    const std::int64_t rows = count(script.former_catch_all, misplaced(work), movable + 1);
    if (rows > movable) changed("the rows of its catch-all partition");
    if (rows == 0) return;
    // An older snapshot would look for a moved row in its new partition, and not see it there.
    if (const std::optional<std::int64_t> process = lasting_snapshot(session_)) {
      ++snapshots_met_;
      waiting_reason_ =
          fmt::format("rows cannot move to their partitions until the transaction of process {} ends", *process);
      throw DatabaseError(Fault::conflict, "", waiting_reason_);
    }
    for (const std::string& move : script.moves) owner.run(move);
    if (count(script.former_catch_all, misplaced(work), 1) > 0) throw std::logic_error("a misplaced row was not moved");
  }

  Session& session_;
  Connection& db_;
  const Server& server_;
  const Relation& relation_;
  PartitionSet set_;
  Freedom freedom_;
  int snapshots_met_ = 0;
  std::string waiting_reason_;
  bool large_ = false;    ///< Of the catch-all, as is the next.
  bool indexed_ = false;  ///< By the key.
};

std::unique_ptr<Partitioner> make_partitioner(Session& session, const Server& server, const Table& table) {
  return std::make_unique<PostgresPartitioner>(session, server, table);
}

std::vector<QualifiedName> range_partitioned_tables(Session& session) {
  std::vector<QualifiedName> names;
  for (const Row& row :
       session.db.rows("SELECT nspname, relname FROM pg_partitioned_table JOIN pg_class c ON c.oid = partrelid "
                       "JOIN pg_namespace n ON n.oid = relnamespace WHERE partstrat = 'r' AND NOT relispartition AND "
                       "relpersistence <> 't'")) {
    names.push_back({row["nspname"].text(), row["relname"].text()});
  }
  return names;
}

std::vector<Problem> leftovers(Session& session, const Server& server) {
  std::vector<Problem> problems;
  for (const LeftoverProof& proof : leftover_proofs(session, std::nullopt)) {
    problems.push_back({"an interrupted run left the constraint ebbkeep_attach on " + proof.table,
                        "run ebbkeep ensure, or: " + proof.removal});
  }
  for (const UnvalidatedKey& key : unvalidated_keys(session, server, std::nullopt)) {
    problems.push_back({fmt::format("foreign key {} of {} is not validated yet", key.name, key.referring_table),
                        "run: ebbkeep ensure"});
  }
  return problems;
}

}  // namespace

const Backend postgres_backend{make_partitioner, range_partitioned_tables, leftovers};

}  // namespace ebbkeep::partition
