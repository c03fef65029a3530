#include "drivers/retention/pass_extent.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/model/expiry.h"
#include "core/plan/authorship.h"
#include "drivers/db/probe.h"
#include "drivers/db/time_sql.h"
#include "drivers/state/records.h"

namespace ebbkeep::retention {
namespace {

using namespace std::chrono_literals;

constexpr int first_format_with_passes = 3;
/// Each of these many old rows puts the next full pass off by `rest_per_step`. Fewer are read by every pass.
constexpr std::int64_t rows_per_step = 100'000;
constexpr Duration rest_per_step = 10min;
constexpr Duration longest_rest = 24h;
/// An idle table is not written about more often than this.
constexpr Duration noting_period = 45min;

std::string policy_of(const Table& table, const ExpirySql& terms) {
  const std::string in_force = table.in_force ? describe_change(std::nullopt, *table.in_force) : "";
  return fingerprint(
      fmt::format("{} {} {}", table.relation.oid, fingerprint(table.declared), terms.reach ? in_force : ""));
}

std::string stored_pass(const Session& session, const Table& table, const ExpirySql& terms) {
  return fmt::format("{} WHERE {} AND policy = {}", session.own("passes"), key_sql(session, table.relation.name),
                     session.db.literal(policy_of(table, terms)));
}

/// The old rows that a pass has left. They are counted up to one step. Beyond that the planner's figure will do, which
/// still includes the rows that the pass deleted.
std::int64_t kept_rows(Session& session, const Table& table, const ExpirySql& terms, std::int64_t deleted) {
  const std::string rows = session.db.quote(table.relation.name) + " WHERE " + terms.old_enough;
  const std::vector<Answer> answers =
      probe(session, {fmt::format("SELECT count(*) FROM (SELECT 1 FROM {} LIMIT {}) s", rows, rows_per_step),
                      estimate_query(session, rows, table.relation.distributed)});
  const std::int64_t counted = answers[0].value.maybe_integer().value_or(0);
  return counted < rows_per_step ? counted : std::max(counted, estimated_rows(answers[1]) - deleted);
}

}  // namespace

std::string clean_pass_query(const Session& session, const Server& server, const Table& table, const ExpirySql& terms) {
  if (!terms.reach || server.format < first_format_with_passes) return "";
  return fmt::format("SELECT {} FROM {}", session.db.micros("clean_at"), stored_pass(session, table, terms));
}

PassExtent plan_pass(Session& session, const Server& server, const Table& table, const ExpirySql& terms,
                     bool whole_table) {
  PassExtent extent{.started = terms.now, .worth_noting = terms.reach && server.format >= first_format_with_passes};
  if (!extent.worth_noting) return extent;
  const std::vector<Row> stored =
      session.db.rows(fmt::format("SELECT {} AS clean_at, {} AS due FROM {}", session.db.micros("clean_at"),
                                  session.db.micros("full_pass_due"), stored_pass(session, table, terms)));
  if (stored.empty()) return extent;
  const Instant clean_at = stored[0]["clean_at"].instant();
  const Instant due = stored[0]["due"].instant();
  if (clean_at > terms.now) return extent;
  if (!whole_table && terms.now < due) extent = {terms.now, clean_at, false, due};
  // A full pass that was due has to put the next one off.
  extent.worth_noting = terms.now - clean_at > noting_period || (!extent.since && due > clean_at);
  return extent;
}

std::vector<Part> confine_to_pass(const Session& session, const ExpirySql& terms, const PassExtent& extent,
                                  std::vector<Part> parts) {
  if (!extent.since) return parts;
  // The bound of a day or of a text moves in steps.
  const Duration slack = terms.time.format || terms.time.whole_days() ? Duration{72h} : Duration{};
  std::vector<Part> bands;
  for (const Part& part : parts) {
    for (std::size_t i = 0; i < terms.periods.size(); ++i) {
      const Instant from = terms.time.cutoff(*extent.since, terms.periods[i]) - slack;
      const Instant to = terms.time.cutoff(terms.now, terms.periods[i]);
      Part& band = bands.emplace_back(part);
      band.band = i + 1;
      band.filter = all_of({part.filter, terms.column + " >= " + cutoff_literal(session, terms.time, from),
                            terms.column + " < " + cutoff_literal(session, terms.time, to)});
    }
  }
  return bands;
}

void note_clean_pass(Session& session, const Table& table, const ExpirySql& terms, const PassExtent& extent,
                     std::int64_t deleted) {
  if (!extent.worth_noting) return;
  Instant due = extent.full_pass_due.value_or(extent.started);
  if (!extent.since && (has_chunks(table) || table.relation.index_on(terms.time.name) != nullptr)) {
    due += std::min(kept_rows(session, table, terms, deleted) / rows_per_step * rest_per_step, longest_rest);
  }
  const Connection& db = session.db;
  session.db.run(upsert_sql(session, "passes", 2,
                            {{"schema_name", db.literal(table.relation.name.schema)},
                             {"table_name", db.literal(table.relation.name.name)},
                             {"policy", db.literal(policy_of(table, terms))},
                             {"clean_at", db.time_literal(extent.started)},
                             {"full_pass_due", db.time_literal(due)}}));
}

}  // namespace ebbkeep::retention
