#include "drivers/pause/pause.h"

#include <algorithm>

#include <fmt/core.h>

#include "daemon/commands/command.h"
#include "daemon/output/json.h"
#include "daemon/output/terminal.h"
#include "drivers/catalog/inspect.h"
#include "drivers/history/run_log.h"
#include "drivers/retention/clock.h"
#include "drivers/state/records.h"
#include "drivers/timescale/native_job_pause.h"

// `pause` and `resume`.
namespace ebbkeep {
namespace {

using JobState = JobUnderPause::State;

std::optional<Interval> length_argument(const std::optional<std::string>& text) {
  if (!text) return std::nullopt;
  try {
    const Interval length = parse_interval(*text);
    if (length == Interval{}) throw std::invalid_argument("a pause must last longer than that");
    return length;
  } catch (const std::invalid_argument& error) {
    throw UsageError(fmt::format("--for {}: {}", *text, error.what()));
  }
}

/// A recorded table will do as well as a declared one, so that `--url` is enough in an incident.
QualifiedName relation_of(Invocation& invocation, Session& session, const std::string& name) {
  if (session.config.table(name) != nullptr) return inspect(session, name).tables.at(0).relation.name;
  for (const auto& [relation, entry] : read_records(session)) {
    if (entry.record.name == name) return relation;
  }
  invocation.require_declared_table();
  return {};
}

std::string subject(const Pause& pause) {
  return "Deleting from " + pause.name.value_or("every table");
}

Json pauses_json(const std::vector<Pause>& pauses) {
  Json list = Json::array();
  for (const Pause& pause : pauses) {
    list.push_back({{"table", or_null(pause.name)},
                    {"since", or_null(std::optional(pause.since))},
                    {"until", or_null(pause.until)},
                    {"by", pause.by},
                    {"reason", or_null(pause.reason)}});
  }
  return list;
}

std::string_view state_name(JobState state) {
  return state == JobState::stopped ? "stopped" : state == JobState::restarted ? "restarted" : "unmanaged";
}

Json jobs_json(const std::vector<JobUnderPause>& jobs) {
  Json list = Json::array();
  for (const JobUnderPause& job : jobs) {
    list.push_back({{"id", job.id},
                    {"table", to_string(job.table)},
                    {"state", job.error ? "failed" : state_name(job.state)},
                    {"error", or_null(job.error)}});
  }
  return list;
}

void print_jobs(const std::vector<JobUnderPause>& jobs) {
  for (const JobUnderPause& job : jobs) {
    const std::string name = fmt::format("Retention job {} of {}", job.id, to_string(job.table));
    if (job.error) {
      print_line(fmt::format("{} could not be {}: {}", name, state_name(job.state), *job.error), Colour::red);
    } else if (job.state == JobState::unmanaged) {
      print_line(name + " goes on, because ebbkeep does not manage that table.", Colour::yellow);
    } else {
      print_line(fmt::format("{} is {}.", name, state_name(job.state)));
    }
  }
}

bool all_aligned(const std::vector<JobUnderPause>& jobs) {
  return std::ranges::none_of(jobs, [](const JobUnderPause& job) { return job.error.has_value(); });
}

void print_pauses(const std::vector<Pause>& pauses, const Config& config) {
  for (const Pause& pause : pauses) {
    print_line(subject(pause) + " is " + to_string(pause), Colour::bold);
    print_line("  End it with: " + resume_command_for(pause, config));
  }
}

Exit pause_command(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments;
  const std::optional<Interval> length = length_argument(arguments.period);
  Session& session = invocation.write_records();
  const Server server = inspect_server(session);
  Pause pause{.name = arguments.table, .by = os_user(), .reason = arguments.reason};
  if (pause.name) pause.table = relation_of(invocation, session, *pause.name);

  std::vector<JobUnderPause> jobs;
  std::vector<Problem> doubts;
  {
    ProgressBar bar;
    start_pause(session, pause, length, bar.callback());
    jobs = align_jobs_with_pauses(session, server);
    await_stopped_jobs(session, jobs, bar.callback());
    doubts = await_replicas(session, pause, bar.callback());
  }
  const std::vector<Pause> pauses = read_pauses(session, server);
  const std::optional<Problem> unstopped = jobs_out_of_reach(session, server);
  const bool ok = all_aligned(jobs) && !unstopped && doubts.empty();
  if (arguments.json) {
    if (unstopped) doubts.push_back(*unstopped);
    Json unconfirmed = Json::array();
    for (const Problem& doubt : doubts) unconfirmed.push_back({{"fact", doubt.fact}, {"remedy", doubt.remedy}});
    print_json({{"ok", ok}, {"pauses", pauses_json(pauses)}, {"jobs", jobs_json(jobs)}, {"unconfirmed", unconfirmed}});
  } else {
    print_pauses(pauses, session.config);
    print_jobs(jobs);
    if (unstopped) print_line(to_string(*unstopped), Colour::red);
    if (!doubts.empty()) print_line("The pause holds on this server, but a failover could lose it:", Colour::red);
    for (const Problem& doubt : doubts) print_line("  " + to_string(doubt));
  }
  return ok ? Exit::success : Exit::failure;
}

Exit resume_command(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments;
  Session& session = invocation.write_records();
  const Server server = inspect_server(session);
  const std::vector<Pause> ended = end_pauses(session, server, arguments.table);
  // Only a name that is neither paused nor known is a mistake.
  if (arguments.table && ended.empty()) relation_of(invocation, session, *arguments.table);
  ClockWatch clock;
  const std::vector<JobUnderPause> jobs =
      align_jobs_with_pauses(session, server, judge_clock(session, server, clock).ahead.has_value());
  const std::vector<Pause> left = read_pauses(session, server);
  const bool still_paused = !left.empty() && !left.front().name;

  const bool ok = !still_paused && all_aligned(jobs);
  if (arguments.json) {
    print_json({{"ok", ok}, {"ended", pauses_json(ended)}, {"pauses", pauses_json(left)}, {"jobs", jobs_json(jobs)}});
  } else {
    for (const Pause& pause : ended) {
      print_line(fmt::format("Ended the pause of {}.", pause.name.value_or("every table")), Colour::green);
    }
    if (ended.empty() && !still_paused) print_line(arguments.table.value_or("Deleting") + " was not paused.");
    print_pauses(left, session.config);
    print_jobs(jobs);
  }
  return ok ? Exit::success : Exit::failure;
}

}  // namespace

Command describe_pause() {
  return {
      .name = "pause",
      .summary = "Stop all deleting, by every daemon, command and native job",
      .flags = {table_option(),
                {"--for", &Arguments::period, "End the pause by itself after this long", "INTERVAL"},
                {"--reason", &Arguments::reason, "A note for status, doctor and the history", "TEXT"}},
      .examples = {{"ebbkeep pause --reason 'orders missing from the report'", "Stop deleting until further notice"},
                   {"ebbkeep pause --table events --for '2 hours'", "Keep one table whole during an export"}},
      .run = pause_command};
}

Command describe_resume() {
  return {.name = "resume",
          .summary = "End a pause, and restart the native jobs that it stopped",
          .flags = {table_option()},
          .examples = {{"ebbkeep resume", "End every pause"}},
          .run = resume_command};
}

}  // namespace ebbkeep
