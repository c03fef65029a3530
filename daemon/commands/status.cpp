#include <algorithm>

#include <fmt/core.h>

#include "core/model/layout.h"
#include "core/plan/job_health.h"
#include "core/text/text.h"
#include "core/time/format.h"
#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/plan_text.h"
#include "daemon/output/terminal.h"
#include "drivers/catalog/inspect.h"
#include "drivers/diagnosis/overview.h"
#include "drivers/ensure/ensure.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

/// All that is known about one table or aggregate. A table has no `refresh`, and an aggregate has a `table` only for
/// its own retention.
struct Subject {
  const Server& server;
  const Plan& plan;
  const Table* table = nullptr;
  const AggregateStatus* refresh = nullptr;
  Storage storage;
  Backlog backlog;
  QueueCounts queue;
  std::vector<LastRun> runs;

  [[nodiscard]] std::vector<std::pair<std::string_view, NativeJob>> jobs() const {
    std::vector<std::pair<std::string_view, NativeJob>> found;
    if (refresh != nullptr && refresh->job) found.emplace_back("refresh", *refresh->job);
    if (table == nullptr || !table->relation.hypertable) return found;
    const Hypertable& live = *table->relation.hypertable;
    if (live.compression_job) found.emplace_back("compression", *live.compression_job);
    if (live.retention_job) found.emplace_back("retention", *live.retention_job);
    return found;
  }

  [[nodiscard]] std::vector<std::string> key() const {
    const Index* index = table->relation.primary_key();
    return index == nullptr ? std::vector<std::string>{} : index->columns;
  }

  [[nodiscard]] std::string ago(const std::optional<Instant>& instant) const {
    return instant ? format_duration(std::max(Duration{}, server.now - *instant)) + " ago" : "never";
  }
};

std::string retention_text(const Subject& subject) {
  const std::optional<Expiry>& in_force = subject.table->in_force;
  if (!in_force || !in_force->retention)
    return in_force || !subject.table->declared.expiry.retention ? "forever" : "none in force yet";
  const Mechanism mechanism = subject.plan.mechanism;
  std::string text = fmt::format("{} on {}, {}", to_string(*in_force->retention), in_force->time.column,
                                 mechanism == Mechanism::native   ? "by a native job"
                                 : mechanism == Mechanism::chunks ? "by dropping chunks"
                                 : mechanism == Mechanism::engine ? "by the engine"
                                                                  : "not applied by this configuration");
  if (in_force->keep_where) text += ", keeping " + *in_force->keep_where;
  return in_force->archive_to ? text + ", archived to " + *in_force->archive_to : text;
}

void add_table_lines(const Subject& subject, std::vector<TableLine>& lines) {
  const Storage& storage = subject.storage;
  const Hypertable live = subject.table->relation.hypertable.value_or(Hypertable{});
  std::string size = storage.bytes ? format_bytes(*storage.bytes) : "unknown";
  if (storage.chunks) size += " in " + counted(*storage.chunks, "chunk");
  if (storage.chunks && live.chunk_length) size += " of " + to_string(from_duration(*live.chunk_length));
  lines.push_back({{"  size", size}});
  lines.push_back({{"  key", subject.key().empty() ? "none" : "(" + join(subject.key()) + ")"}});
  if (live.layout) {
    std::vector<std::string> parts{storage.compression_ratio ? fmt::format("ratio {:.1f}", *storage.compression_ratio)
                                                             : "nothing compressed yet"};
    if (live.layout->segmentby && !live.layout->segmentby->empty())
      parts.push_back("segmentby " + format_columns(*live.layout->segmentby));
    if (live.layout->orderby) parts.push_back("orderby " + format_order(*live.layout->orderby));
    if (storage.chunks_awaiting_compression > 0)
      parts.push_back(counted(*storage.chunks_awaiting_compression, "chunk") + " waiting");
    lines.push_back({{"  compression", join(parts, "; ")}});
  }
  lines.push_back({{"  retention", retention_text(subject)}});
  if (const Backlog& backlog = subject.backlog; subject.table->declared.expiry.retention) {
    std::string text = !backlog.rows       ? "unknown"
                       : backlog.rows == 0 ? "none"
                                           : "about " + counted(*backlog.rows, "row");
    if (backlog.overdue > Duration{}) text += ", overdue by " + format_duration(*backlog.overdue);
    const std::optional<Expiry>& in_force = subject.table->in_force;
    if (in_force && in_force != subject.table->declared.expiry) text += ", by the declaration that is waiting";
    lines.push_back({{"  backlog", text}});
  }
  if (const QueueCounts& queue = subject.queue;
      subject.table->declared.writes.deferred || queue.pending + queue.failed > 0) {
    lines.push_back({{"  queue", fmt::format("{} pending{}, {} failed", format_count(queue.pending),
                                             queue.oldest ? " (oldest " + subject.ago(queue.oldest) + ")" : "",
                                             format_count(queue.failed))},
                     queue.failed > 0 ? Colour::red : Colour::none});
  }
}

void print_subject(const Subject& subject) {
  const Plan& plan = subject.plan;
  print_line(fmt::format("{}  {}{}", plan.name, to_string(plan.state()), plan.form == "absent" ? "" : "  " + plan.form),
             plan.state() == State::blocked ? Colour::red : Colour::bold);
  std::vector<TableLine> lines;
  if (subject.table != nullptr && subject.table->relation.exists()) add_table_lines(subject, lines);
  if (const AggregateStatus* refresh = subject.refresh;
      refresh != nullptr && refresh->form != "view" && refresh->form != "absent") {
    lines.push_back({{"  refreshed", fmt::format("{}, every {}{}", subject.ago(refresh->last_refresh),
                                                 format_duration(refresh->schedule), refresh->stale ? "; stale" : "")},
                     refresh->stale ? Colour::yellow : Colour::none});
  }
  for (const auto& [policy, job] : subject.jobs()) {
    const std::optional<Problem> trouble = job_trouble(job, policy, subject.server);
    const std::string healthy =
        fmt::format("{} job {}{}, {}", policy, job.id, job.after ? " after " + to_string(*job.after) : "",
                    job.last_success ? "last succeeded " + subject.ago(job.last_success) : "not yet run");
    lines.push_back({{"  job", trouble ? to_string(*trouble) : healthy}, trouble ? Colour::yellow : Colour::none});
  }
  for (const LastRun& run : subject.runs) {
    lines.push_back({{"  last " + run.task, subject.ago(run.finished_at) + ": " + run.summary},
                     run.succeeded ? Colour::none : Colour::red});
  }
  for (const Step& step : plan.steps) lines.push_back({{"  drift", describe_waiting(plan, step)}, Colour::yellow});
  for (const Problem& problem : plan.problems) lines.push_back({{"  blocked", to_string(problem)}, Colour::red});
  for (const std::string& note : plan.notes) lines.push_back({{"  note", note}, Colour::dim});
  print_table(lines, "ll");
  print_line();
}

void add_table_json(const Subject& subject, Json& json) {
  const Table& table = *subject.table;
  const Hypertable live = table.relation.hypertable.value_or(Hypertable{});
  const Layout layout = live.layout.value_or(Layout{});
  json["size_bytes"] = or_null(subject.storage.bytes);
  json["primary_key"] = subject.key();
  json["chunks"] = or_null(subject.storage.chunks);
  json["chunk_interval_seconds"] = or_null(live.chunk_length);
  json["compression"] = {{"enabled", live.layout.has_value()},
                         {"ratio", or_null(subject.storage.compression_ratio)},
                         {"segmentby", or_null(layout.segmentby)},
                         {"orderby", layout.orderby ? Json(format_order(*layout.orderby)) : Json()},
                         {"chunks_awaiting", or_null(subject.storage.chunks_awaiting_compression)}};
  const Expiry in_force = table.in_force.value_or(Expiry{});
  json["retention"] = {
      {"declared", or_null(table.declared.expiry.retention)}, {"in_force", or_null(in_force.retention)},
      {"keep_where", or_null(in_force.keep_where)},           {"archive_to", or_null(in_force.archive_to)},
      {"backlog_rows", or_null(subject.backlog.rows)},        {"overdue_seconds", or_null(subject.backlog.overdue)}};
  json["queue"] = {
      {"pending", subject.queue.pending}, {"failed", subject.queue.failed}, {"oldest", or_null(subject.queue.oldest)}};
}

Json subject_json(const Subject& subject) {
  Json json = subject.plan;
  if (subject.table != nullptr) add_table_json(subject, json);
  if (subject.refresh != nullptr) {
    json["last_refresh"] = or_null(subject.refresh->last_refresh);
    json["stale"] = subject.refresh->stale;
  }
  json["jobs"] = Json::array();
  for (const auto& [policy, job] : subject.jobs()) {
    json["jobs"].push_back({{"policy", policy},
                            {"id", job.id},
                            {"after", job.ticks ? Json(*job.ticks) : or_null(job.after)},
                            {"paused", job.paused},
                            {"last_success", or_null(job.last_success)},
                            {"trouble", or_null(job_trouble(job, policy, subject.server))}});
  }
  json["last_runs"] = Json::object();
  for (const LastRun& run : subject.runs) {
    json["last_runs"][run.task] = {
        {"finished_at", format_instant(run.finished_at)}, {"succeeded", run.succeeded}, {"summary", run.summary}};
  }
  return json;
}

std::vector<Subject> gather_subjects(Session& session, const Catalog& catalog, const EnsureReport& report,
                                     const Overview& overview) {
  std::multimap<std::string, LastRun> runs;
  if (catalog.server.format > 0) {
    for (const LastRun& run : read_runs(session)) runs.emplace(run.name, run);
  }
  std::map<std::string_view, const AggregateStatus*> refreshes;
  for (const AggregateStatus& aggregate : overview.aggregates) refreshes[aggregate.name] = &aggregate;

  std::vector<Subject> subjects;
  for (const Plan& plan : report.plans) {
    Subject subject{catalog.server, plan};
    if (plan.aggregate) subject.refresh = refreshes[plan.name];
    subject.table = catalog.table(plan.name);
    if (subject.table != nullptr) {
      const auto place = static_cast<std::size_t>(subject.table - catalog.tables.data());
      subject.storage = overview.storage.at(place);
      subject.backlog = overview.backlog.at(place);
      subject.queue = overview.queued(plan.name);
    }
    for (auto [run, end] = runs.equal_range(plan.name); run != end; ++run) subject.runs.push_back(run->second);
    subjects.push_back(std::move(subject));
  }
  return subjects;
}

}  // namespace

Exit status_command(Invocation& invocation) {
  const std::optional<std::string>& only = invocation.arguments.table;
  invocation.require_declared_name();
  Session& session = invocation.read();
  const Catalog catalog = inspect(session);
  EnsureReport report = plan_database(session, catalog, Counting::cheap, only);
  report.plans = one_per_name(std::move(report.plans));
  const Overview overview = take_overview(session, catalog);
  const std::vector<Subject> subjects = gather_subjects(session, catalog, report, overview);
  const bool blocked = std::any_of(report.plans.begin(), report.plans.end(),
                                   [](const Plan& plan) { return plan.state() == State::blocked; });

  if (invocation.arguments.json) {
    Json tables = Json::array();
    Json aggregates = Json::array();
    for (const Subject& subject : subjects)
      (subject.plan.aggregate ? aggregates : tables).push_back(subject_json(subject));
    print_json({{"ok", !blocked},
                {"standby", catalog.server.read_only},
                {"tables", tables},
                {"aggregates", aggregates},
                {"notes", report.notes}});
  } else {
    for (const Subject& subject : subjects) print_subject(subject);
    if (subjects.empty()) print_line("Nothing is declared; ebbkeep import prints a configuration to start from.");
    for (const std::string& note : report.notes) print_line("Note: " + note + ".", Colour::dim);
  }
  return blocked ? Exit::failure : Exit::success;
}

Command describe_status() {
  return {.name = "status",
          .summary = "Show each table's mechanism, size, policies, backlog and drift",
          .flags = {table_option()},
          .examples = {{"ebbkeep status --table events", "See how one table is ageing"}},
          .run = status_command};
}

}  // namespace ebbkeep
