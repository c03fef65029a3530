#include "drivers/pause/pause.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text/text.h"
#include "core/time/format.h"
#include "drivers/history/run_log.h"
#include "drivers/pause/replicas.h"
#include "drivers/state/cluster_gate.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

constexpr int first_format_with_pauses = 3;

std::string fill_in(const Session& session, std::string_view sql) {
  const Spelling& words = session.sql();
  return fmt::format(
      fmt::runtime(sql), fmt::arg("pauses", session.own("pauses")), fmt::arg("format", session.own("format")),
      fmt::arg("in_force", fmt::format("(p.ends_at IS NULL OR p.ends_at > {})", words.now())),
      fmt::arg("columns",
               fmt::format("p.schema_name, p.table_name, p.name, {} AS since, {} AS ends, p.paused_by, p.reason",
                           words.micros("p.paused_at"), words.micros("p.ends_at"))));
}

std::vector<Pause> select_pauses(Session& session, std::string_view sql) {
  std::vector<Pause> pauses;
  for (const Row& row : session.db.rows(fill_in(session, sql))) {
    if (row["name"].null()) continue;
    pauses.push_back({.name = row["name"].text().empty() ? std::nullopt : row["name"].maybe_text(),
                      .table = {row["schema_name"].text(), row["table_name"].text()},
                      .since = row["since"].instant(),
                      .until = row["ends"].maybe_instant(),
                      .by = row["paused_by"].text(),
                      .reason = row["reason"].maybe_text()});
  }
  std::ranges::sort(pauses, {}, &Pause::name);
  return pauses;
}

std::string to_the_second(Instant instant) {
  return format_instant(std::chrono::floor<std::chrono::seconds>(instant));
}

/// A pause must not fail because a batch is slow, so it outwaits any number of lock timeouts.
void commit_patiently(Session& session, const OnProgress& progress, const std::function<void()>& work) {
  for (;;) {
    try {
      Transaction transaction(session.db);
      // The role's own setting could lose the commit in a crash, or make it wait for a standby that is down.
      if (session.postgres()) session.db.run("SET LOCAL synchronous_commit = local");
      work();
      return transaction.commit();
    } catch (const DatabaseError& error) {
      if (error.fault() != Fault::lock_timeout && error.fault() != Fault::conflict) throw;
    }
    if (progress) progress("waiting for a batch that is under way", 0, 0);
    session.sleep(std::chrono::milliseconds{100});
  }
}

}  // namespace

bool Pause::covers(const QualifiedName& relation) const {
  return !name || (table.name == relation.name && (table.schema.empty() || table.schema == relation.schema));
}

std::string to_string(const Pause& pause) {
  return fmt::format("paused by {} since {}{}{}", pause.by, to_the_second(pause.since),
                     pause.until ? " until " + to_the_second(*pause.until) : "",
                     pause.reason ? ": " + *pause.reason : "");
}

std::string resume_command_for(const Pause& pause, const Config& config) {
  return "ebbkeep" + config.options + " resume" + (pause.name ? " --table " + shell_word(*pause.name) : "");
}

std::vector<Pause> read_pauses(Session& session, const Server& server) {
  if (server.format < first_format_with_pauses) return {};
  return select_pauses(session, "SELECT {columns} FROM {pauses} p WHERE {in_force}");
}

std::optional<Hold> hold_of(const std::vector<Pause>& pauses, const std::vector<QualifiedName>& tables) {
  for (const Pause& pause : pauses) {
    if (std::ranges::none_of(tables, [&](const QualifiedName& table) { return pause.covers(table); })) continue;
    return Hold{"paused",
                fmt::format("deleting {}is {}", pause.name ? "from " + *pause.name + " " : "", to_string(pause))};
  }
  return std::nullopt;
}

std::optional<Hold> check_pause(Session& session, Transaction& /*transaction*/,
                                const std::vector<QualifiedName>& tables) {
  return hold_of(select_pauses(session, session.dialect_file("pause", "check.sql")), tables);
}

void start_pause(Session& session, const Pause& pause, const std::optional<Interval>& length,
                 const OnProgress& progress) {
  Connection& db = session.db;
  const std::string now = db.sql().now();
  const std::string name = pause.name.value_or("");
  commit_patiently(session, progress, [&] {
    db.run(
        upsert_sql(session, "pauses", 2,
                   {{"schema_name", db.literal(pause.table.schema)},
                    {"table_name", db.literal(pause.table.name)},
                    {"name", db.literal(name)},
                    {"paused_at", now},
                    {"ends_at", length ? db.sql().plus_micros(now, std::to_string(longest(*length).count())) : "NULL"},
                    {"paused_by", db.literal(pause.by)},
                    {"reason", db.literal(pause.reason)}}));
    log_action(
        session, "pause", name,
        "paused deleting" + (length ? " for " + to_string(*length) : "") + (pause.reason ? ": " + *pause.reason : ""));
  });
  commit_patiently(session, progress, [&] { db.run(fill_in(session, session.dialect_file("pause", "barrier.sql"))); });
  outlast_batches_in_cluster(session);
}

std::vector<Problem> await_replicas(Session& session, const Pause& pause, const OnProgress& progress) {
  commit_patiently(session, progress, [&] {
    session.db.run(fmt::format("UPDATE {} SET paused_at = {} WHERE {}", session.own("pauses"), session.sql().now(),
                               key_sql(session, pause.table)));
  });
  const FindLacking find_lacking =
      for_dialect(session.db.dialect(), postgres::lacking_replicas, mysql::lacking_replicas)(session, pause);
  const auto deadline = std::chrono::steady_clock::now() + session.config.limits.max_replica_lag;
  std::vector<LackingReplica> lacking = find_lacking();
  while (std::ranges::any_of(lacking, &LackingReplica::catching_up) && std::chrono::steady_clock::now() < deadline) {
    if (progress) progress("paused here; waiting for the replicas", 0, 0);
    session.sleep(std::chrono::milliseconds{50});
    lacking = find_lacking();
  }
  std::vector<Problem> doubts(lacking.size());
  std::ranges::transform(lacking, doubts.begin(), &LackingReplica::problem);
  return doubts;
}

bool stopped_by_ebbkeep(Session& session, const Server& server, std::int64_t job) {
  return server.format >= first_format_with_pauses &&
         !session.db.rows("SELECT FROM ebbkeep.paused_jobs WHERE job_id = $1", {job}).empty();
}

std::optional<Problem> jobs_out_of_reach(Session& session, const Server& server) {
  if (server.timescale != Timescale::full || !server.restoring) return std::nullopt;
  const Value jobs = session.db.value(
      "SELECT coalesce(to_regclass('_timescaledb_catalog.bgw_job'), to_regclass('_timescaledb_config.bgw_job'))");
  return Problem{
      "TimescaleDB is restoring, so its retention jobs cannot be stopped, and timescaledb_post_restore() starts them",
      fmt::format("before you call that, run as a superuser: WITH stopped AS (UPDATE {} SET scheduled = false "
                  "WHERE proc_name = 'policy_retention' AND scheduled RETURNING id) "
                  "INSERT INTO ebbkeep.paused_jobs SELECT id, false FROM stopped ON CONFLICT DO NOTHING",
                  jobs.text())};
}

std::vector<Pause> end_pauses(Session& session, const Server& server, const std::optional<std::string>& name) {
  std::vector<Pause> ended;
  commit_patiently(session, {}, [&] {
    ended = read_pauses(session, server);
    std::erase_if(ended, [&](const Pause& pause) { return name && pause.name != name; });
    for (const Pause& pause : ended) {
      session.db.run(fmt::format("DELETE FROM {} WHERE {}", session.own("pauses"), key_sql(session, pause.table)));
      log_action(session, "resume", pause.name.value_or(""), "ended the pause");
    }
  });
  return ended;
}

}  // namespace ebbkeep
