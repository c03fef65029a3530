#include "drivers/ensure/facts.h"

#include <fmt/core.h>

#include "drivers/catalog/storage.h"
#include "drivers/db/probe.h"
#include "drivers/db/time_sql.h"
#include "drivers/retention/epoch_unit.h"
#include "drivers/retention/gate.h"
#include "drivers/retention/keep_where.h"

namespace ebbkeep {
namespace {

/// Counting a table up to this size is cheap.
constexpr std::int64_t small_table = std::int64_t{32} << 20;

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
class Inquiry {
 public:
  Inquiry(Session& session, const Server& server, const Table& table, Questions& questions, Facts& facts)
      : session_(session),
        server_(server),
        table_(table),
        questions_(questions),
        facts_(facts),
        name_(session.db.quote(table.relation.name)),
        time_(table.time().value()) {}

  void begin(Counting counting) {
    check_declaration();
    // An empty table whose rows would all expire has every step that facts could matter to.
    Facts empty;
    empty.has_rows = false;
    const Plan plan = plan_table(table_, server_, empty, session_.config);
    converts_ = plan.step(StepKind::convert) != nullptr;
    const Step* retention = plan.step(StepKind::retention);
    if (retention != nullptr && table_.declared.expiry.retention) {
      expired_ = name_ + " WHERE " +
                 expired_sql(session_, time_, table_.declared.expiry, server_.now - *table_.declared.expiry.retention);
      if (retention->risk == Risk::attended) exists(*expired_, facts_.expires_rows);
    }
    if (converts_) exists(name_, facts_.has_rows);
    const auto& segmentby = table_.declared.layout.segmentby;
    const std::optional<Hypertable>& live = table_.relation.hypertable;
    const bool new_layout = plan.step(StepKind::enable_compression) != nullptr ||
                            (live && live->layout && live->layout->segmentby != segmentby);
    if (new_layout && segmentby && !segmentby->empty()) {
      questions_.ask(segment_query(session_, table_, time_), [this](const Answer& answer) {
        if (!answer.value.null()) facts_.rows_per_segment = answer.value.real();
      });
    }
    if (!converts_ && !expired_) return;
    questions_.ask(size_query(session_, table_.relation), [this, counting](const Answer& answer) {
      facts_.bytes = answer.value.maybe_integer();
      facts_.estimated = counting == Counting::cheap && facts_.bytes > small_table;
      if (facts_.bytes) count_rows();
    });
  }

 private:
  void check_declaration() {
    const Expiry& expiry = table_.declared.expiry;
    // A lock that hides the answer holds up only a declaration that has never been checked.
    if (expiry.retention && expiry.keep_where) {
      const bool known = table_.in_force && table_.in_force->keep_where == expiry.keep_where;
      questions_.ask(keep_where_query(session_, table_.relation, *expiry.keep_where), [=, this](const Answer& answer) {
        const std::optional<Problem> flaw = keep_where_flaw(answer);
        if (flaw && !(answer.busy && known)) facts_.problems.push_back(*flaw);
      });
    }
    if (time_.is_epoch()) {
      const bool known = table_.in_force && table_.in_force->time == expiry.time;
      questions_.ask(unit_query(session_, table_.relation, time_), [=, this](const Answer& answer) {
        if (answer.error && !(answer.busy && known)) {
          facts_.problems.push_back(
              {"its times cannot be sampled: " + *answer.error, answer.busy ? "try again when it is not locked" : ""});
        }
        if (const std::optional<Problem> problem = implausible_unit(time_, answer.value))
          facts_.problems.push_back(*problem);
      });
    }
  }

  /// Without an answer `found` keeps its cautious default.
  void exists(const std::string& from_where, bool& found) {
    questions_.ask(fmt::format("SELECT 1 FROM {} LIMIT 1", from_where), [&found](const Answer& answer) {
      if (!answer.error) found = !answer.value.null();
    });
  }

  void count(const std::string& from_where, bool any, std::optional<std::int64_t>& rows) {
    if (!any) return void(rows = 0);
    questions_.ask(facts_.estimated ? estimate_query(session_, from_where) : "SELECT count(*) FROM " + from_where,
                   [this, &rows](const Answer& answer) {
                     if (!answer.error) rows = facts_.estimated ? estimated_rows(answer) : answer.value.integer();
                   });
  }

  void count_rows() {
    if (expired_) count(*expired_, facts_.expires_rows, facts_.expired_rows);
    if (!converts_) return;
    count(name_, facts_.has_rows, facts_.rows);
    if (facts_.estimated || !facts_.has_rows) return;
    const std::string column = session_.db.quote(time_.name);
    exists(fmt::format("{} WHERE {}", name_,
                       time_.is_epoch() ? column + " IS NULL" : fmt::format("isfinite({}) IS NOT TRUE", column)),
           facts_.undated_rows);
  }

  Session& session_;
  const Server& server_;
  const Table& table_;
  Questions& questions_;
  Facts& facts_;
  std::string name_;
  TimeColumn time_;
  bool converts_ = false;
  std::optional<std::string> expired_;  ///< `table WHERE predicate`
};

}  // namespace

std::vector<Facts> gather_facts(Session& session, const Server& server, const std::vector<const Table*>& tables,
                                Counting counting) {
  std::vector<Facts> facts(tables.size());
  Questions questions;
  std::vector<Inquiry> inquiries;
  inquiries.reserve(tables.size());
  for (std::size_t i = 0; i < tables.size(); ++i) {
    if (!tables[i]->relation.exists() || !defects(*tables[i], server).empty()) continue;
    inquiries.emplace_back(session, server, *tables[i], questions, facts[i]).begin(counting);
  }
  questions.answer(session);
  questions.answer(session);
  return facts;
}

}  // namespace ebbkeep
