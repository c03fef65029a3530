#include "daemon/output/status_text.h"

#include <algorithm>
#include <iterator>

#include <fmt/core.h>

#include "core/model/expiry.h"
#include "core/model/layout.h"
#include "core/model/pattern_matches.h"
#include "core/plan/job_safety.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "daemon/output/plan_text.h"

namespace ebbkeep {
namespace {

using Lines = std::vector<TableLine>;

std::string ago(const std::optional<Instant>& instant, const Server& server) {
  return instant ? format_duration(std::max(Duration{}, server.now - *instant)) + " ago" : "never";
}

std::string period_in_force(const Table& table) {
  if (!table.in_force) return table.declared.expiry.retention ? "none in force yet" : "forever";
  const std::string period = period_text(table.in_force->written_retention());
  return table.in_force->rules.empty() ? period : period + " or by rule";
}

std::string retention_text(const Table& table, Mechanism mechanism) {
  const std::optional<Expiry>& in_force = table.in_force;
  if (!in_force || !in_force->retention) return period_in_force(table);
  std::string text = fmt::format("{} on {}, {}", period_in_force(table), in_force->time.column,
                                 mechanism == Mechanism::native   ? "by a native job"
                                 : mechanism == Mechanism::chunks ? "by dropping chunks"
                                 : mechanism != Mechanism::engine ? "not applied by this configuration"
                                 : table.declared.drops_partitions() && table.relation.kind == RelationKind::partitioned
                                     ? "by dropping partitions"
                                     : "by the engine");
  if (in_force->keep_where) text += ", keeping " + *in_force->keep_where;
  return in_force->archive_to ? text + ", archived to " + *in_force->archive_to : text;
}

std::string backlog_text(const std::optional<std::int64_t>& rows) {
  return !rows ? "unknown" : rows == 0 ? "none" : "about " + counted(*rows, "row");
}

void add_storage_lines(const TableStatus& status, const Table& table, Lines& lines) {
  const Storage& storage = status.storage;
  const Hypertable live = table.relation.hypertable.value_or(Hypertable{});
  std::string size = status.bytes() ? format_bytes(*status.bytes()) : "unknown";
  if (storage.chunks) size += " in " + counted(*storage.chunks, "chunk");
  if (storage.chunks && live.chunk_length) size += " of " + to_string(from_duration(*live.chunk_length));
  if (!status.space.dependents.empty()) {
    size += fmt::format(", and {} in {}", format_bytes(status.space.dependent_bytes),
                        counted(std::ssize(status.space.dependents), "dependent table"));
  }
  lines.push_back({{"  size", size}});
  if (const auto& gain = status.space.reclaimable_bytes; gain > 0)
    lines.push_back({{"  reclaimable", "about " + format_bytes(*gain)}});
  lines.push_back({{"  key", status.key().empty() ? "none" : "(" + join(status.key()) + ")"}});
  if (status.partitions_ahead) {
    const auto& interval = table.declared.partition_interval;
    lines.push_back({{"  partitions", fmt::format("{} ahead{}", *status.partitions_ahead,
                                                  interval ? ", of " + to_string(*interval) + " each" : "")}});
  }
  if (!live.layout) return;
  std::vector<std::string> parts{storage.compression_ratio ? fmt::format("ratio {:.1f}", *storage.compression_ratio)
                                                           : "nothing compressed yet"};
  if (live.layout->segmentby && !live.layout->segmentby->empty())
    parts.push_back("segmentby " + format_columns(*live.layout->segmentby));
  if (live.layout->orderby) parts.push_back("orderby " + format_order(*live.layout->orderby));
  if (storage.chunks_awaiting_compression > 0)
    parts.push_back(counted(*storage.chunks_awaiting_compression, "chunk") + " waiting");
  lines.push_back({{"  compression", join(parts, "; ")}});
}

void add_retention_lines(const TableStatus& status, const Table& table, Lines& lines) {
  lines.push_back({{"  retention", retention_text(table, status.plan.mechanism)}});
  if (const std::string keys = describe_row_keys(table.in_force.value_or(Expiry{})); !keys.empty())
    lines.push_back({{"", keys}});
  if (!table.declared.expiry.retention) return;
  std::string text = backlog_text(status.backlog.rows);
  if (status.backlog.overdue > Duration{}) text += ", overdue by " + format_duration(*status.backlog.overdue);
  if (table.in_force && table.in_force != table.declared.expiry) text += ", by the declaration that is waiting";
  lines.push_back({{"  backlog", text}});
}

void add_work_lines(const TableStatus& status, const Server& server, Lines& lines) {
  if (const QueueCounts& queue = status.queue;
      (status.table && status.table->declared.writes.deferred) || queue.pending + queue.failed > 0) {
    lines.push_back({{"  queue", fmt::format("{} pending{}, {} failed", format_count(queue.pending),
                                             queue.oldest ? " (oldest " + ago(queue.oldest, server) + ")" : "",
                                             format_count(queue.failed))},
                     queue.failed > 0 ? Colour::red : Colour::none});
  }
  if (const auto& refresh = status.refresh; refresh && refresh->form != "view" && refresh->form != "absent") {
    lines.push_back({{"  refreshed", fmt::format("{}, every {}{}", ago(refresh->last_refresh, server),
                                                 format_duration(refresh->schedule), refresh->stale ? "; stale" : "")},
                     refresh->stale ? Colour::yellow : Colour::none});
  }
  if (status.refresh && status.refresh->uncounted_writes > 0) {
    lines.push_back({{"  uncounted", counted(status.refresh->uncounted_writes, "late write") + " to final buckets"},
                     Colour::yellow});
  }
  for (const auto& [policy, job] : status.jobs()) {
    const std::optional<Problem> trouble = status.trouble_with(policy, job, server);
    const std::string healthy = fmt::format("{} job {}{}, {}", policy, job.id,
                                            job.after && !job.by_creation ? " after " + to_string(*job.after) : "",
                                            job.paused         ? "stopped by the pause"
                                            : postponed(job)   ? "left to the daemon"
                                            : job.last_success ? "last succeeded " + ago(job.last_success, server)
                                                               : "not yet run");
    lines.push_back({{"  job", trouble ? to_string(*trouble) : healthy}, trouble ? Colour::yellow : Colour::none});
  }
  for (const LastRun& run : status.runs) {
    lines.push_back({{"  last " + run.task, ago(run.finished_at, server) + ": " + run.summary},
                     run.succeeded ? Colour::none : Colour::red});
  }
}

/// Why a table needs attention, in a few words each.
std::vector<std::string> concerns(const TableStatus& status, const Server& server) {
  std::vector<std::string> found;
  const Plan& plan = status.plan;
  for (const Problem& problem : plan.problems) found.push_back(problem.fact);
  for (const Step& step : plan.steps) {
    if (step.kind != StepKind::record || plan.steps.size() == 1) found.push_back("waiting: " + step.summary);
  }
  if (status.pause) found.emplace_back("paused");
  if (status.behind && plan.steps.empty() && !status.pause) found.emplace_back("retention is behind");
  if (status.queue.failed > 0) found.emplace_back("queued rows failed");
  if (status.refresh && status.refresh->stale) found.emplace_back("stale");
  for (const auto& [policy, job] : status.jobs()) {
    if (status.trouble_with(policy, job, server))
      found.push_back(fmt::format("its {} job is not running well", policy));
  }
  for (const LastRun& run : status.runs) {
    if (!run.succeeded) found.push_back(fmt::format("the last {} failed", run.task));
  }
  return found;
}

void add_to(std::optional<std::int64_t>& total, const std::optional<std::int64_t>& part) {
  if (part) total = total.value_or(0) + *part;
}

}  // namespace

void print_plan_status(const Plan& plan, Lines lines) {
  print_line(fmt::format("{}  {}{}", plan.name, to_string(plan.state()), plan.form == "absent" ? "" : "  " + plan.form),
             plan.state() == State::blocked ? Colour::red : Colour::bold);
  for (const Step& step : plan.steps) lines.push_back({{"  drift", describe_waiting(plan, step)}, Colour::yellow});
  for (const Problem& problem : plan.problems) lines.push_back({{"  blocked", to_string(problem)}, Colour::red});
  for (const std::string& note : plan.notes) lines.push_back({{"  note", note}, Colour::dim});
  print_table(lines, "ll");
  print_line();
}

void print_in_full(const DatabaseStatus& database, const Config& config) {
  for (const TableStatus& status : database.tables) {
    Lines lines;
    if (const auto& table = status.table; table && table->relation.exists()) {
      if (!table->declared.pattern.empty()) lines.push_back({{"  pattern", table->declared.pattern}});
      add_storage_lines(status, *table, lines);
      add_retention_lines(status, *table, lines);
    }
    if (const auto& pause = status.pause) {
      lines.push_back({{"  deleting", to_string(*pause) + "; end that with: " + resume_command_for(*pause, config)},
                       Colour::yellow});
    }
    add_work_lines(status, database.server, lines);
    print_plan_status(status.plan, std::move(lines));
  }
}

void print_in_brief(const DatabaseStatus& database, const Config& config) {
  const auto retention = [](const TableStatus& status) { return status.table ? period_in_force(*status.table) : "-"; };
  std::vector<TableOutput> outputs;
  for (const TableStatus& status : database.tables) {
    outputs.push_back({status.plan.name, fmt::format("{}|{}|{}", to_string(status.plan.state()), retention(status),
                                                     join(concerns(status, database.server)))});
  }
  Lines lines{{{"name", "state", "size", "retention", "backlog", "needs attention"}, Colour::bold}};
  for (const auto& [heading, members] : group_by_pattern(config, outputs)) {
    std::optional<std::int64_t> bytes;
    std::optional<std::int64_t> backlog;
    for (const std::size_t member : members) {
      add_to(bytes, database.tables[member].bytes());
      add_to(backlog, database.tables[member].backlog.rows);
    }
    const TableStatus& first = database.tables[members.front()];
    const State state = first.plan.state();
    TableLine line{{heading, std::string{to_string(state)}, bytes ? format_bytes(*bytes) : "-", retention(first),
                    backlog ? format_count(*backlog) : "-"}};
    if (const std::vector<std::string> reasons = concerns(first, database.server); !reasons.empty()) {
      line.cells.push_back(join(reasons, "; ") + (members.size() > 1 ? ", as on " + first.plan.name : ""));
      line.colour = state == State::blocked ? Colour::red : Colour::yellow;
    }
    lines.push_back(std::move(line));
  }
  std::stable_partition(std::next(lines.begin()), lines.end(),
                        [](const TableLine& line) { return line.colour == Colour::none; });
  if (lines.back().colour == Colour::none) lines.front().cells.pop_back();
  print_table(lines, "llrlrl");
  print_line();
  print_line("For details, add --table NAME or --all.", Colour::dim);
}

void print_summary(const DatabaseStatus& database) {
  const auto count = [&](const auto& test) { return std::ranges::count_if(database.tables, test); };
  const auto aggregates = count([](const TableStatus& each) { return each.plan.aggregate; });
  std::optional<std::int64_t> bytes;
  for (const TableStatus& each : database.tables) add_to(bytes, each.bytes());
  std::string text = counted(std::ssize(database.tables) - aggregates, "table");
  if (bytes) text += fmt::format(" ({})", format_bytes(*bytes));
  if (aggregates > 0) text += " and " + counted(aggregates, "aggregate");

  std::vector<std::string> states;
  for (const State state : {State::ok, State::pending, State::blocked, State::absent}) {
    const auto in_state = count([&](const TableStatus& each) { return each.plan.state() == state; });
    if (in_state > 0) states.push_back(fmt::format("{} {}", format_count(in_state), to_string(state)));
  }
  text += ": " + join(states) + ".";
  if (const auto troubled = count([&](const TableStatus& each) { return !concerns(each, database.server).empty(); })) {
    text += fmt::format(" {} {} attention; ebbkeep doctor gives the remedies.", format_count(troubled),
                        troubled == 1 ? "needs" : "need");
  }
  print_line(text, Colour::bold);
}

}  // namespace ebbkeep
