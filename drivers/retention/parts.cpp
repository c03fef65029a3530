#include "drivers/retention/parts.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/plan/mechanism.h"
#include "core/text/text.h"
#include "drivers/db/probe.h"
#include "drivers/db/time_sql.h"
#include "drivers/retention/dialect.h"

namespace ebbkeep::retention {
namespace {

/// A range of ids says nothing about time, so each partition's last row is asked. A partition can go only once the
/// writers have moved on to a later one.
void judge_id_ranges(Session& session, const ExpirySql& terms, std::vector<Part>& parts) {
  const std::string old = before_sql(session, terms.time, terms.column, terms.last_cutoff);
  std::vector<Part*> ranges;
  std::vector<std::string> queries;
  for (Part& part : parts) {
    if (!part.id_column || !part.understood || !part.holds_rows) continue;
    ranges.push_back(&part);
    queries.push_back(
        fmt::format("SELECT CASE WHEN {} THEN 'old' ELSE 'young' END FROM {} WHERE {} ORDER BY {} DESC LIMIT 1", old,
                    part.from, all_of({part.filter}), session.db.quote(*part.id_column)));
  }
  const std::vector<Answer> answers = probe(session, queries);
  std::size_t closed = answers.size();
  while (closed > 0 && answers[--closed].value.null()) {
  }
  bool young_before = false;
  for (std::size_t i = 0; i < closed; ++i) {
    const std::optional<std::string>& last_row = answers[i].value.maybe_text();
    young_before = young_before || last_row == "young" || answers[i].error;
    // An empty partition after one that is in use may be about to be filled.
    ranges[i]->droppable = ranges[i]->wholly_expired =
        ranges[i]->bounded && (last_row ? last_row == "old" : !young_before);
  }
}

}  // namespace

Part whole_table(const Session& session, const Table& table) {
  const Relation& relation = table.relation;
  return {.oid = relation.oid,
          .name = relation.name,
          .from = session.db.quote(relation.name),
          .time_index = relation.index_on(table.declared.expiry.time.column) != nullptr};
}

bool has_chunks(const Table& table) {
  return table.relation.hypertable.has_value();
}

std::vector<Part> list_parts(Session& session, const Server& server, const Table& table, const ExpirySql& terms) {
  std::vector<Part> parts = dialect_of(session).parts.list(session, server, table, terms);
  if (table.declared.partition_interval) judge_id_ranges(session, terms, parts);
  return parts;
}

std::vector<Part> parts_to_drop(const Table& table, std::vector<Part> parts) {
  const bool drops = has_chunks(table) || table.declared.drops_partitions();
  std::erase_if(parts, [&](const Part& part) { return !drops || !part.droppable; });
  return parts;
}

Duration partition_grace(const Table& table) {
  const std::optional<Interval>& interval = table.declared.partition_interval;
  // A range of ids holds only about one interval, and a local day can have 25 hours.
  return interval && table.relation.has_children ? longest(*interval) * 3 / 2 : Duration{};
}

std::vector<Part> parts_to_delete_from(Session& session, const Server& server, const Table& table,
                                       const ExpirySql& terms, std::vector<Part> parts) {
  const bool by_rows = mechanism(table, server) == Mechanism::engine;
  std::erase_if(parts, [&](const Part& part) {
    return !part.holds_rows || !part.understood || !(by_rows || part.wholly_expired);
  });
  const Duration grace = partition_grace(table);
  if (grace == Duration{}) return parts;

  // A partition that holds a row from before the grace is too wide to wait for.
  const std::string overdue = before_sql(session, terms.time, terms.column, terms.last_cutoff - grace);
  std::vector<Part*> waiting;
  std::vector<std::string> queries;
  for (Part& part : parts) {
    if (!part.bounded || part.oldest || part.wholly_expired) continue;
    waiting.push_back(&part);
    queries.push_back(fmt::format("SELECT 1 FROM {} WHERE {} LIMIT 1", part.from, all_of({part.filter, overdue})));
  }
  const std::vector<Answer> answers = probe(session, queries);
  for (std::size_t i = 0; i < answers.size(); ++i) {
    if (answers[i].error || !answers[i].value.null()) continue;
    // Rows with a shorter period than the partition's still go.
    waiting[i]->holds_rows = terms.last_cutoff < terms.cutoff;
    waiting[i]->filter =
        all_of({waiting[i]->filter, terms.column + " >= " + cutoff_literal(session, terms.time, terms.last_cutoff)});
  }
  std::erase_if(parts, [](const Part& part) { return !part.holds_rows; });
  return parts;
}

std::optional<Problem> unknown_storage(const std::vector<Part>& parts) {
  const auto count = std::ranges::count(parts, false, &Part::understood);
  if (count == 0) return std::nullopt;
  return Problem{fmt::format("{}{} may hold expired rows, and was left alone: it is foreign, tiered, frozen or "
                             "otherwise no ordinary table",
                             to_string(std::ranges::find(parts, false, &Part::understood)->name),
                             count > 1 ? " (and " + counted(count - 1, "more part") + ")" : ""),
                 "expire its rows where they are stored, or detach it"};
}

}  // namespace ebbkeep::retention
