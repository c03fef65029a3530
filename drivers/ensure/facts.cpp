#include "drivers/ensure/facts.h"

#include <algorithm>
#include <deque>
#include <memory>

#include <fmt/core.h>

#include "core/text/append.h"
#include "drivers/archive/archive_run.h"
#include "drivers/catalog/storage.h"
#include "drivers/db/probe.h"
#include "drivers/db/time_sql.h"
#include "drivers/ensure/postgres/surroundings.h"
#include "drivers/partition/partition.h"
#include "drivers/partition/settings.h"
#include "drivers/retention/declaration_check.h"
#include "drivers/retention/expiry_sql.h"
#include "drivers/retention/preview.h"

namespace ebbkeep {
namespace {

/// Counting a table up to this size is cheap.
constexpr std::int64_t small_table = std::int64_t{32} << 20;

/// In a larger table, cheap counting stops at this many expired rows and takes the rest from statistics.
constexpr std::int64_t most_counted_rows = 10'000;

/// Rows per chunk over distinct segments, from the planner's statistics. No row when there are none.
std::string segment_query(const Session& session, const Table& table, const TimeColumn& time) {
  const Connection& db = session.db;
  const Relation& relation = table.relation;
  const std::vector<std::string>& segmentby = table.declared.layout.segmentby.value();
  const Duration chunk = nominal(table.declared.chunk_interval.value_or(default_chunk_interval));
  return fmt::format(
      fmt::runtime(sql_file("timescale/rows_per_segment.sql")), fmt::arg("schema", db.literal(relation.name.schema)),
      fmt::arg("table", db.literal(relation.name.name)), fmt::arg("inherited", relation.hypertable.has_value()),
      fmt::arg("rows", relation.hypertable ? fmt::format("approximate_row_count({})", relation.oid)
                                           : std::to_string(relation.estimated_rows)),
      fmt::arg("time", db.literal(time.name)), fmt::arg("type", time.type),
      fmt::arg("instant", instant_sql(Dialect::postgres, time, "bound")),
      fmt::arg("columns", db.literal(json_list(segmentby))),
      fmt::arg("seconds", std::chrono::duration<double>(chunk).count()));
}

/// Asks about one table. Its answers arrive while `questions` is being answered, so it must outlive that.
class TableProbes {
 public:
  TableProbes(Session& session, const Server& server, const postgres::Subject& subject, Questions& questions)
      : session_(session),
        server_(server),
        table_(*subject.table),
        questions_(questions),
        facts_(*subject.facts),
        name_(session.db.quote(table_.relation.name)),
        members_(subject.members),
        time_(table_.time().value()) {}

  void begin(Counting counting) {
    check_declaration(session_, server_, table_, questions_, check_);
    // An empty table whose rows would all expire has every step that facts could matter to.
    const Facts empty{.has_rows = false, .job = facts_.job};
    const Plan plan = plan_table(table_, server_, empty, session_.config);
    converts_ = plan.step(StepKind::convert) != nullptr;
    const Step* retention = plan.step(StepKind::retention);
    if (retention != nullptr && table_.declared.expiry.retention) {
      select_expired();
      if (retention->risk == Risk::attended) exists(expired_, facts_.expires_rows);
    }
    if (converts_) exists({name_}, facts_.has_rows);
    const auto& segmentby = table_.declared.layout.segmentby;
    const std::optional<Hypertable>& live = table_.relation.hypertable;
    const bool new_layout = plan.step(StepKind::enable_compression) != nullptr ||
                            (live && live->layout && live->layout->segmentby != segmentby);
    if (new_layout && segmentby && !segmentby->empty()) {
      questions_.ask(segment_query(session_, table_, time_), [this](const Answer& answer) {
        if (!answer.value.null()) facts_.rows_per_segment = answer.value.real();
      });
    }
    if (!converts_ && expired_.empty()) return;
    questions_.ask(size_query(session_, table_.relation), [this, counting](const Answer& answer) {
      facts_.bytes = answer.value.maybe_integer();
      if (facts_.bytes) count_rows(counting == Counting::cheap && facts_.bytes > small_table);
    });
  }

  /// Call it when every question has been answered.
  void finish(Counting counting, retention::SchemaSurvey& survey) {
    append(facts_.problems, check_.problems);
    // A lock that hides the answer holds up only a declaration that has never been checked.
    const Expiry& declared = table_.declared.expiry;
    const bool known = table_.in_force && table_.in_force->time == declared.time &&
                       table_.in_force->keep_where == declared.keep_where && table_.in_force->rules == declared.rules &&
                       table_.in_force->retention_from == declared.retention_from;
    if (check_.busy && !known) facts_.problems.push_back({*check_.busy, "try again when it is not locked"});
    if (const auto problem = dependents_problem(session_, server_, table_, survey)) facts_.problems.push_back(*problem);
    facts_.unconfirmed_unit = check_.unconfirmed_unit;
    if (!expired_.empty() && facts_.problems.empty() && (counting == Counting::exact || facts_.expires_rows)) {
      facts_.consequences =
          retention_consequences(session_, server_, table_, survey,
                                 (counting == Counting::exact || facts_.bytes <= small_table) && members_.size() < 100);
    }
    // It does not block the step, since the daemon may have credentials or mounts that this command lacks.
    if (!expired_.empty() && counting == Counting::exact) {
      if (const std::optional<Problem> problem = archive::store_problem(session_, table_))
        facts_.consequences.push_back({"no row goes until the archive can be written: " + problem->fact});
    }
    if (count_error_) facts_.consequences.push_back({"counting its expired rows failed: " + *count_error_});
  }

 private:
  void select_expired() {
    const Expiry& expiry = table_.declared.expiry;
    const std::string where = " WHERE " + expiry_sql(session_, table_, expiry, server_.now).expired;
    if (members_.empty()) expired_.push_back(name_ + where);
    for (const std::string& member : members_) {
      expired_.push_back(fmt::format("{} AS {}{}", member, session_.db.quote(table_.relation.name.name), where));
    }
  }

  /// Sets `found` to whether any of the selections has a row. It keeps its cautious default unless all answer.
  void exists(const std::vector<std::string>& selections, bool& found) {
    const auto unrefuted = std::make_shared<std::size_t>(selections.size());
    for (const std::string& from_where : selections) {
      questions_.ask(fmt::format("SELECT 1 FROM {} LIMIT 1", from_where), [&found, unrefuted](const Answer& answer) {
        if (answer.error) return;
        if (!answer.value.null()) found = true;
        if (answer.value.null() && --*unrefuted == 0) found = false;
      });
    }
  }

  /// Adds a selection's rows to `total`. They are counted up to `limit`, if given, and estimated beyond it.
  void count(const std::string& from_where, std::optional<std::int64_t> limit, RowCount& total) {
    const std::string counted = limit ? fmt::format("(SELECT 1 FROM {} LIMIT {}) s", from_where, *limit) : from_where;
    questions_.ask("SELECT count(*) FROM " + counted, [=, this, &total](const Answer& answer) {
      if (answer.error) total.rows.reset();
      if (answer.error && &total == &facts_.expired) count_error_ = answer.error;
      if (!total.rows) return;
      *total.rows += answer.value.integer();
      if (answer.value.integer() != limit) return;
      total.estimated = true;
      questions_.ask(estimate_query(session_, from_where, table_.relation.distributed),
                     [=, &total](const Answer& estimate) {
                       if (total.rows) *total.rows += std::max<std::int64_t>(0, estimated_rows(estimate) - *limit);
                     });
    });
  }

  void count_rows(bool cheaply) {
    const std::optional<std::int64_t> limit = cheaply ? std::optional(most_counted_rows) : std::nullopt;
    // Without an index, counting reads the whole table, and statistics can claim thousands of rows where none expire.
    const bool countable = !cheaply || table_.relation.hypertable || table_.relation.index_on(time_.name) != nullptr;
    if (!facts_.expires_rows || countable) facts_.expired.rows = 0;
    if (facts_.expires_rows && countable) {
      for (const std::string& from_where : expired_) count(from_where, limit, facts_.expired);
    }
    if (!converts_) return;
    facts_.rows.rows = 0;
    count(name_, limit, facts_.rows);
    if (cheaply || !facts_.has_rows) return;
    const std::string column = session_.db.quote(time_.name);
    exists({fmt::format("{} WHERE {}", name_,
                        time_.is_epoch() ? column + " IS NULL"
                                         : fmt::format("{0} IS NULL OR {0} IN ('infinity', '-infinity')", column))},
           facts_.undated_rows);
  }

  Session& session_;
  const Server& server_;
  const Table& table_;
  Questions& questions_;
  Facts& facts_;
  std::string name_;
  const std::vector<std::string>& members_;
  TimeColumn time_;
  DeclarationCheck check_;
  std::optional<std::string> count_error_;
  bool converts_ = false;
  std::vector<std::string> expired_;  ///< `table WHERE predicate`, for the table or for each member.
};

}  // namespace

std::vector<Facts> gather_facts(Session& session, const Server& server, const std::vector<const Table*>& tables,
                                Counting counting, retention::SchemaSurvey& survey) {
  std::vector<Facts> facts(tables.size());
  std::vector<postgres::Subject> subjects;
  const std::map<QualifiedName, partition::Settings> settings = partition::recorded_settings(session, server);
  for (std::size_t i = 0; i < tables.size(); ++i) {
    const auto recorded = settings.find(tables[i]->relation.name);
    facts[i].partition_keys_changed = partition::declared_settings(tables[i]->declared) !=
                                      (recorded == settings.end() ? std::nullopt : std::optional(recorded->second));
    if (tables[i]->relation.exists() && tables[i]->time()) subjects.push_back({tables[i], &facts[i]});
  }
  if (session.postgres()) postgres::read_surroundings(session, server, subjects);

  Questions questions;
  std::deque<TableProbes> probes;
  for (const postgres::Subject& subject : subjects) {
    if (defects(*subject.table, server).empty())
      probes.emplace_back(session, server, subject, questions).begin(counting);
  }
  // Sizes decide how rows are counted, and counts decide which are estimated.
  for (int round = 0; round < 3; ++round) questions.answer(session);
  for (TableProbes& each : probes) each.finish(counting, survey);
  return facts;
}

void add_partition_facts(Session& session, const Server& server, const Table& table, Facts& facts) {
  if (!table.declared.partition_interval || !table.relation.exists() || !defects(table, server).empty()) return;
  const std::optional<Failure> failure =
      failure_of([&] { facts.partitions = partition::examine(session, server, table); });
  if (failure) {
    const bool busy = failure->fault == Fault::lock_timeout;
    facts.partitions = {.obstacles = {{"its partitions cannot be planned: " + failure->message,
                                       busy ? "try again when it is not locked" : ""}}};
    return;
  }
  if (table.relation.kind != RelationKind::table && !facts.partitions->copies_rows) return;
  const std::vector<Answer> answers = probe(
      session,
      {size_query(session, table.relation), fmt::format("SELECT count(*) FROM (SELECT 1 FROM {} LIMIT {}) s",
                                                        session.db.quote(table.relation.name), most_counted_rows)});
  facts.bytes = answers[0].value.maybe_integer();
  facts.rows = {answers[1].value.maybe_integer()};
  if (facts.rows.rows == most_counted_rows)
    facts.rows = {std::max(most_counted_rows, table.relation.estimated_rows), true};
}

}  // namespace ebbkeep
