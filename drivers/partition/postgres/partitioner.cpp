// On PostgreSQL the default partition is the catch-all. When rows have piled up in it, it becomes a range partition as
// it is, just as a plain table becomes the first one. No row is ever deleted from it to be inserted elsewhere, since an
// older snapshot would look for that row in its new partition and not see it there. Rows that fit no one range are
// sorted out as catch_all_copy.h describes, or stay.
#include "drivers/partition/partitioner.h"

#include <algorithm>
#include <iterator>
#include <set>

#include <fmt/core.h>

#include "core/plan/planner.h"
#include "core/purge/predicate.h"
#include "core/text/append.h"
#include "core/text/text.h"
#include "drivers/catalog/inspect.h"
#include "drivers/catalog/postgres/dumps.h"
#include "drivers/catalog/postgres/replacement.h"
#include "drivers/partition/postgres/attach_proof.h"
#include "drivers/partition/postgres/catch_all_copy.h"
#include "drivers/partition/postgres/foreign_keys.h"
#include "drivers/partition/postgres/leftovers.h"
#include "drivers/partition/postgres/locks.h"
#include "drivers/partition/postgres/script.h"
#include "drivers/retention/declared_tables.h"

namespace ebbkeep::partition {
namespace {

/// How much of the catch-all may be read while the application waits: as a matter of course, and to replace it by a
/// copy.
constexpr std::int64_t most_scanned_bytes = std::int64_t{4} << 20;
constexpr std::int64_t most_copied_bytes = std::int64_t{32} << 20;
constexpr int swap_attempts = 6;

/// Before PostgreSQL 18, analyzing a parent locks all its partitions in one transaction.
constexpr std::size_t most_analyzed_partitions = 1000;

/// The SQL with which the declarations choose rows, as a JSON array.
std::string declared_sql(const Config& config) {
  std::vector<std::string> sql;
  for (const TableDeclaration& table : config.tables) append(sql, users_sql(table.expiry));
  return json_list(sql);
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
    if (plain() && relation_.distributed) {
      return {{"Citus distributes it, so it cannot be partitioned in place",
               fmt::format("create a table with PARTITION BY RANGE ({}), distribute that, and move the rows to it; or "
                           "remove partition_interval",
                           db_.quote(set_.key.column))}};
    }
    if (set_.catch_all && !set_.catch_all->is_default && catch_all_is_declared()) {
      return {{fmt::format("its last partition {} is declared itself, and would be renamed",
                           to_string(set_.catch_all->name)),
               "give that partition an upper bound, or remove partition_interval"}};
    }
    const CatalogPath path(db_);
    std::vector<Problem> problems = catalog_obstacles();
    if (plain()) append(problems, postgres::identity_obstacles(session_.config, relation_.name));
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

  std::vector<std::string> cautions(const std::vector<Range>& wanted) override {
    std::vector<std::string> cautions;
    const ReadScope reading(db_);
    describe_catch_all();
    if (!wanted.empty() && (indexed_ || !large_) &&
        any_row(relation_.name, set_.outside(session_, {lowest, wanted.back().upper}))) {
      cautions.push_back(fmt::format(
          "some rows have a NULL or far-off {}, so the table becomes the catch-all partition, which is never dropped",
          set_.key.column));
    }
    for (const Row& row : db_.rows(sql_file("partition/postgres/trigger_cautions.sql"),
                                   {relation_.oid, set_.key.column, set_.key.time.has_value()})) {
      cautions.push_back(row["caution"].text());
    }
    return cautions;
  }

  [[nodiscard]] bool conversion_copies_rows() const override { return false; }

  Work plan(std::vector<Range> missing, const Range& past) override {
    const bool adds_catch_all = !set_.catch_all || !set_.catch_all->is_default;
    if (!set_.catch_all) {
      const auto none = [](const Range&) { return false; };
      return {plan_change(missing, {none, none}, {}), adds_catch_all};
    }
    const bool declared = catch_all_is_declared();
    CatalogPath path(db_);
    if (const std::optional<Range> gap = occupied_gap(missing, past)) missing.insert(missing.begin(), *gap);
    if (missing.empty() && !adds_catch_all) return {};
    CatchAll catch_all = describe_catch_all();
    catch_all.may_detach = !declared && read_foreign_keys(session_, relation_).obstacles.empty();
    path.restore();
    const QualifiedName& name = set_.catch_all->name;
    const RowFinder rows{[&](const Range& range) { return any_row(name, {set_.inside(session_, range)}); },
                         [&](const Range& range) { return any_row(name, set_.outside(session_, range)); }};
    return {plan_change(missing, rows, catch_all), adds_catch_all};
  }

  std::vector<std::string> statements(const Work& work) override {
    const Script script = script_for(work);
    std::vector<std::string> sql;
    for (const auto* part : {&script.copy.create, &script.copy.fill, &script.copy.add_checks}) append(sql, *part);
    sql.emplace_back("BEGIN");
    for (const auto* part : {&script.locks, &script.prepare, &script.attach}) append(sql, *part);
    sql.emplace_back("COMMIT");
    return sql;
  }

  void apply(const Work& work, int attempt) override {
    if (work.change.copies_catch_all) return replace_catch_all(work);
    const std::optional<ProofTarget> proof = proof_for(work);
    if (proof) prepare_proof(session_, set_.key, *proof, attempt);

    Transaction transaction(db_);
    lock_definitions();
    if (proof && !proof_is_ready(session_, *proof)) throw_changed("its constraint ebbkeep_attach");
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
    const std::set<std::string> traits = plain() ? read_traits() : std::set<std::string>{};
    run(script.prepare);
    path.restore();
    // With the proof in use, the server does not look for misplaced rows itself.
    db_.run("SET LOCAL row_security = off");
    if (set_.catch_all && any_row(script.former_catch_all, misplaced(work))) {
      throw_changed("the rows of its catch-all partition");
    }
    if (proof) set_everywhere(db_, {std::string(use_proof_setting)});
    run(script.attach);
    if (proof) run(drop_proof_sql(session_, *proof, script.former_catch_all));
    if (plain()) require_traits(traits);
    if (detaches(set_, work)) postgres::yield_to_dumps(db_);
    transaction.commit();
  }

  bool unfinished() override {
    return !find_leftovers(session_, &relation_).empty() ||
           !unvalidated_keys(session_, server_, relation_.name).empty();
  }

  void finish() override {
    remove_leftovers(session_, relation_);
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
    std::vector<Row> rows = db_.rows(sql_file("partition/postgres/obstacles.sql"), {relation_.oid});
    if (plain()) {
      append(rows, db_.rows(postgres::replacement_sql("partition/postgres/conversion_obstacles.sql"),
                            {relation_.oid, set_.key.column, declared_sql(session_.config)}));
    }
    std::vector<Problem> problems;
    problems.reserve(rows.size());
    for (const Row& row : rows) problems.push_back({row["fact"].text(), row["remedy"].text()});
    return problems;
  }

  /// Its rows would come under the table's retention if it lost its name or its rows. Needs the usual search path.
  bool catch_all_is_declared() {
    if (plain()) return false;
    const Partition& catch_all = set_.catch_all.value();
    const bool visible = db_.value("SELECT pg_table_is_visible($1)", {catch_all.oid}).flag();
    return retention::DeclaredTables(session_, server_).find(catch_all.name, visible).has_value();
  }

  /// In one round trip, except on Citus, which sends its workers the whole message that holds an ALTER TABLE.
  void run(const std::vector<std::string>& statements) {
    if (!server_.citus) return void(db_.run(join(statements, ";\n")));
    for (const std::string& statement : statements) db_.run(statement);
  }

  /// What the application can notice of the table that has the declared name now.
  std::set<std::string> read_traits() {
    const CatalogPath path(db_);
    std::set<std::string> traits;
    for (const Row& row : db_.rows(sql_file("catalog/postgres/traits.sql"), {db_.quote(relation_.name)})) {
      if (row["trait"].text().find("ebbkeep_attach") == std::string::npos) traits.insert(row["trait"].text());
    }
    return traits;
  }

  void require_traits(const std::set<std::string>& traits) {
    std::vector<std::string> differences;
    std::ranges::set_symmetric_difference(traits, read_traits(), std::back_inserter(differences));
    if (differences.empty()) return;
    throw std::runtime_error(
        fmt::format("it was left as it is, because the partitioned table would differ in {}; disable any event trigger "
                    "that alters new tables",
                    join(differences)));
  }

  Script script_for(const Work& work) {
    const CatalogPath path(db_);
    return write_script(session_, relation_, set_, work);
  }

  /// Also sets `large_` and `indexed_`.
  CatchAll describe_catch_all() {
    const std::uint32_t oid = set_.catch_all.value().oid;
    const Row about = db_.row(sql_file("partition/postgres/catch_all.sql"), {relation_.oid, oid, set_.key.column});
    const std::int64_t bytes =
        db_.value(relation_.distributed ? "SELECT citus_relation_size($1::oid)" : "SELECT pg_relation_size($1::oid)",
                  {oid})
            .integer();
    large_ = bytes > most_scanned_bytes;
    indexed_ = about["indexed"].flag();
    return {.origin = plain()               ? CatchAll::Origin::whole_table
                      : oid < relation_.oid ? CatchAll::Origin::converted_table
                                            : CatchAll::Origin::other,
            .may_copy = about["replaceable"].flag() && bytes <= most_copied_bytes && !relation_.distributed};
  }

  /// Conditions are tried one by one, so that each can use an index.
  bool any_row(const QualifiedName& table, const std::vector<std::string>& conditions) {
    set_everywhere(db_, {"enable_seqscan = off", "enable_bitmapscan = off", "jit = off"});
    return std::ranges::any_of(conditions, [&](const std::string& condition) {
      return !db_.rows(fmt::format("SELECT 1 FROM {} WHERE {} LIMIT 1", db_.quote(table), condition)).empty();
    });
  }

  /// The newest gap between partitions, before the present, for which the catch-all holds rows.
  std::optional<Range> occupied_gap(const std::vector<Range>& missing, Range past) {
    if (!missing.empty()) past.upper = std::min(past.upper, missing.front().lower);
    if (past.lower >= past.upper) return std::nullopt;
    const Value newest =
        db_.value(fmt::format("SELECT {0} FROM {1} WHERE {2} ORDER BY {0} DESC LIMIT 1", db_.quote(set_.key.column),
                              db_.quote(set_.catch_all.value().name), set_.inside(session_, past)));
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

  /// Keeps the table and its catch-all as they are, and confirms that they are as they were read.
  void lock_definitions() {
    lock_definition(session_, db_.quote(relation_.name));
    if (set_.catch_all) lock_definition(session_, db_.quote(set_.catch_all->name));
    const Relation now = observe(session_, server_, {relation_.name}).at(0);
    if (now.oid != relation_.oid) throw std::runtime_error("it has just been replaced by another table");
    if (!std::ranges::equal(now.columns, relation_.columns, {}, &Column::name, &Column::name) ||
        !std::ranges::equal(now.columns, relation_.columns, {}, &Column::generated, &Column::generated)) {
      throw std::runtime_error("its columns have just changed; try again");
    }
    const PartitionSet current = read_partition_set(session_, relation_, set_.key);
    if (current.ranges != set_.ranges ||
        !std::ranges::equal(current.partitions, set_.partitions, {}, &Partition::oid, &Partition::oid)) {
      throw_changed("its partitions");
    }
  }

  void replace_catch_all(const Work& work) {
    if (postgres::dump_is_running(db_)) throw Postponed("rows stay in the catch-all partition until pg_dump has ended");
    remove_leftovers(session_, relation_);
    CatchAllCopy copy(session_, server_, relation_, set_, script_for(work).copy);
    copy.make();
    int attempt = 0;
    with_retry(
        session_,
        [&] {
          Transaction transaction(db_);
          lock_definitions();
          CatalogPath path(db_);
          const Script script = write_script(session_, relation_, set_, work);
          lock_out_application(session_, script.locks, attempt++);
          if (!describe_catch_all().may_copy) throw Postponed("its catch-all partition has just been altered");
          copy.confirm(script.copy);
          run(script.prepare);
          path.restore();
          run(script.attach);
          postgres::yield_to_dumps(db_);
          transaction.commit();
        },
        swap_attempts);
  }

  Session& session_;
  Connection& db_;
  const Server& server_;
  const Relation& relation_;
  PartitionSet set_;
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
  for (const Leftover& leftover : find_leftovers(session, nullptr)) {
    problems.push_back(
        {"an interrupted run left " + leftover.description, "run ebbkeep ensure, or: " + leftover.removal});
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
