#include "drivers/history/run_log.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <random>

#include <fmt/core.h>

#include "core/text/text.h"
#include "drivers/state/records.h"

namespace ebbkeep {
namespace {

std::string new_run_id() {
  const Instant now = std::chrono::floor<Duration>(std::chrono::system_clock::now());
  return fmt::format("{:018}-{:08x}", now.time_since_epoch().count(), std::random_device{}());
}

std::string look_up_user() {
  if (const char* name = std::getenv("SUDO_USER")) return name;
  const passwd* account = getpwuid(getuid());
  return account != nullptr ? account->pw_name : std::to_string(getuid());
}

std::string look_up_host() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

bool same_as_last_run(Session& session, std::string_view task, std::string_view name, bool succeeded,
                      std::string_view summary) {
  const std::vector<Row> last = session.db.rows(
      fmt::format("SELECT succeeded, summary FROM {} WHERE name = $1 AND task = $2", session.own("runs")),
      {name, task});
  return !last.empty() && last[0]["succeeded"].flag() == succeeded && last[0]["summary"].text() == summary;
}

}  // namespace

std::string os_user() {
  static const std::string user = printable(look_up_user() + "@" + look_up_host());
  return user;
}

RunLog::RunLog(std::string task, std::string name)
    : task_(std::move(task)), name_(std::move(name)), id_(new_run_id()) {}

std::string RunLog::insert_sql(const Session& session, const RunChanges& changes, const Value& outcome,
                               const Value& summary) {
  const Connection& db = session.db;
  const std::string now = db.sql().now();
  const auto elapsed = std::chrono::ceil<Duration>(std::chrono::steady_clock::now() - started_);
  return fmt::format(
      "INSERT INTO {} (run, part, name, task, started_at, finished_at, outcome, summary, os_user, command, changes, "
      "db_user, connection_id) VALUES ('{}', {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {})",
      session.own("history"), id_, ++parts_, db.literal(name_), db.literal(task_),
      db.sql().plus_micros(now, std::to_string(-elapsed.count())), now, db.literal(outcome), db.literal(summary),
      db.literal(os_user()), db.literal(session.command), db.literal(encode(changes)),
      session.dialect_file("history", "identity.sql"));
}

std::string RunLog::add_sql(const Session& session, const RunChanges& changes) {
  std::string sql = insert_sql(session, changes, {}, {});
  // A chunk that ebbkeep dropped must not be taken for one that a native job dropped.
  if (session.postgres() && !changes.dropped.empty()) {
    sql += fmt::format("; DELETE FROM ebbkeep.seen_chunks WHERE chunk IN (SELECT json_array_elements_text({}))",
                       session.db.literal(json_list(changes.dropped)));
  }
  return sql;
}

void RunLog::close(Session& session, bool succeeded, std::string_view summary) {
  if (parts_ == 0) return;
  const std::string table = session.own("history");
  with_retry(session, [&] {
    Transaction transaction(session.db);
    const std::vector<Row> parts =
        session.db.rows(fmt::format("SELECT changes FROM {} WHERE run = $1 ORDER BY part", table), {id_});
    if (parts.empty()) return;
    RunChanges total;
    for (const Row& part : parts) total.add(decode_changes(part["changes"].text()));
    session.db.run(fmt::format("DELETE FROM {} WHERE run = '{}'; {}", table, id_,
                               insert_sql(session, total, succeeded ? "success" : "failure", summary)));
    transaction.commit();
  });
}

void RunLog::finish(Session& session, bool succeeded, std::string_view summary) {
  close(session, succeeded, summary);
  make_last_run(session, succeeded, summary);
}

void RunLog::make_last_run(Session& session, bool succeeded, std::string_view summary) {
  if (parts_ > 0 || !same_as_last_run(session, task_, name_, succeeded, summary)) {
    record_run(session, task_, name_, succeeded, summary);
  }
}

void RunLog::finish(Session& session, bool succeeded, std::string_view summary, const RunChanges& changes) {
  session.db.run(insert_sql(session, changes, succeeded ? "success" : "failure", summary) + "; " +
                 record_run_sql(session, task_, name_, succeeded, summary));
}

void log_action(Session& session, std::string_view task, std::string_view name, std::string_view summary,
                const RunChanges& changes) {
  session.db.run(RunLog(std::string(task), std::string(name)).insert_sql(session, changes, "success", summary));
}

}  // namespace ebbkeep
