#include "tests/support/bystanders.h"

#include <algorithm>
#include <array>
#include <condition_variable>

#include <fmt/core.h>

#include "tests/support/aging.h"
#include "tests/support/backup.h"

namespace ebbkeep::test {
namespace {

using namespace std::chrono_literals;

constexpr std::array isolation_levels{"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"};

// Each lane of the application has its own ids, and the users 10 * lane + 1 to 3. Recent rows of the users between
// them keep one lane's gap locks from meeting another's, so any deadlock is with ebbkeep.
constexpr std::int64_t lane_ids = 100'000'000;
constexpr std::int64_t recent_rows = 300;
const std::string is_recent = "id <= 0";

ServerOptions server_options(Backend backend, const BystanderOptions& options) {
  return {.settings = {backend == Backend::mysql ? "log-bin=log" : "wal_level=logical"}, .durable = options.durable};
}

void create_events(Site& site) {
  site.sql(fmt::format(
      "CREATE TABLE events (id bigint NOT NULL, at {} NOT NULL, user_id integer NOT NULL, kind integer NOT NULL, "
      "n integer NOT NULL DEFAULT 0, PRIMARY KEY (id, at)); CREATE INDEX events_at ON events (at);"
      "CREATE INDEX events_user ON events (user_id, kind); CREATE TABLE accounts (id integer PRIMARY KEY)",
      instant_type(site)));
}

void fill_events(Site& site, std::int64_t old_rows) {
  const std::string insert = "INSERT INTO events (id, at, user_id, kind) SELECT";
  site.sql(fmt::format("{} n, {}, n % 300, n % 7 FROM {}", insert,
                       ago(site, fmt::format("{} - n * {:.6f}", 60 * day, 50.0 * day / static_cast<double>(old_rows))),
                       series(site, old_rows)));
  site.sql(fmt::format("{} 1 - CAST(n AS decimal), {}, 5 * (n % 8), 0 FROM {}", insert, ago(site, "n"),
                       series(site, recent_rows)));
  site.sql(site.mysql() ? "ANALYZE TABLE events" : "ANALYZE events");
}

void pause(const std::stop_token& stop, std::chrono::milliseconds duration) {
  std::mutex mutex;
  std::unique_lock guard(mutex);
  std::condition_variable_any().wait_for(guard, stop, duration, [] { return false; });
}

std::string begin_sql(const Site& site, std::string_view level) {
  return site.mysql() ? fmt::format("SET TRANSACTION ISOLATION LEVEL {}; START TRANSACTION", level)
                      : fmt::format("BEGIN ISOLATION LEVEL {}", level);
}

std::string checksum_of(Connection& db) {
  const Row sums = db.row("SELECT count(*), sum(id), sum(n * (id % 1000)) FROM events");
  return fmt::format("{} rows, sums {} and {}", sums[0].text(), sums[1].maybe_text().value_or(""),
                     sums[2].maybe_text().value_or(""));
}

/// Both dump programs list the tables before they lock them, so any DDL can make one run fail.
bool raced_with_ddl(const Outcome& outcome) {
  return std::ranges::any_of(std::array{"does not exist", "cache lookup failed", "could not open relation",
                                        "definition has changed", "doesn't exist", "Deadlock found"},
                             [&](const char* sign) { return outcome.err.find(sign) != std::string::npos; });
}

}  // namespace

Bystanders::Bystanders(Backend backend, const BystanderOptions& options)
    : server_(backend, server_options(backend, options)),
      replica_(server_.replica("bystander")),
      site_(server_, backend) {
  create_events(site_);
  fill_events(site_, options.old_rows);
  if (site_.mysql()) {
    site_.admin(
        fmt::format("CREATE USER {0}_backup; GRANT SELECT, SHOW VIEW, TRIGGER ON {0}.* TO {0}_backup", site_.user()));
  } else {
    site_.admin(fmt::format("CREATE ROLE {0}_ebbkeep LOGIN IN ROLE {0}, pg_read_all_stats", site_.user()));
    site_.redirect(url_as(site_, site_.user() + "_ebbkeep"));
  }
  if (options.subscriber) {
    subscriber_ = std::make_unique<Site>(Backend::postgres);
    create_events(*subscriber_);
    site_.sql("CREATE PUBLICATION events FOR TABLE events WITH (publish_via_partition_root)");
    subscriber_->admin(fmt::format("CREATE SUBSCRIPTION events CONNECTION '{}' PUBLICATION events", url_as(site_, "")));
  }
  const auto start = [&](const std::string& who, const std::function<void(const std::stop_token&)>& work) {
    threads_.emplace_back([=, this](const std::stop_token& stop) {
      try {
        work(stop);
      } catch (const std::exception& error) {
        note_harm(who, error.what());
      }
    });
  };
  for (int lane = 0; const char* level : isolation_levels) {
    start(fmt::format("the application at {}", level),
          [this, lane = lane++](const std::stop_token& stop) { write(stop, lane); });
  }
  start("the long reader", [this](const std::stop_token& stop) { read_slowly(stop); });
  start("the backup", [this](const std::stop_token& stop) { back_up(stop); });
}

void Bystanders::note_harm(const std::string& who, const std::string& what) {
  const std::scoped_lock lock{mutex_};
  report_.harm.push_back(who + ": " + what);
}

void Bystanders::write(const std::stop_token& stop, int lane) {
  const auto db = site_.connect();
  const std::string begin = begin_sql(site_, isolation_levels.at(static_cast<std::size_t>(lane)));
  const std::string events = "events" + db->sql().force_index("events_user");
  // Under a snapshot, PostgreSQL refuses to update a row that anyone has deleted or compressed since.
  const bool updates_old_rows = site_.mysql() || (lane == 0 && site_.backend() != Backend::timescale);
  const std::string reach = updates_old_rows ? "" : " AND at > " + days_ago(site_, 1);
  std::array<std::vector<std::int64_t>, 3> ids_by_user;
  for (std::int64_t id = (lane + 1) * lane_ids; !stop.stop_requested(); ++id) {
    const auto slot = static_cast<std::size_t>(id % 3);
    const int user = 10 * lane + 1 + static_cast<int>(slot);
    std::vector<std::int64_t>& ids = ids_by_user.at(slot);
    const auto started = std::chrono::steady_clock::now();
    db->run(
        fmt::format("INSERT INTO events (id, at, user_id, kind) VALUES ({}, {}, {}, 0)", id, db->sql().now(), user));
    ids.push_back(id);
    // The snapshot is taken before the table is locked.
    db->run(begin + "; SELECT count(*) FROM accounts");
    db->run(fmt::format("UPDATE {} SET n = n + 1 WHERE user_id = {}{}", events, user, reach));
    const std::int64_t seen = db->value(fmt::format("SELECT count(*) FROM {} WHERE user_id = {} AND id >= {}{}", events,
                                                    user, lane_ids, reach))
                                  .integer();
    db->run("COMMIT");
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - started;
    if (seen != std::ssize(ids)) throw std::runtime_error(fmt::format("it read {} of its {} rows", seen, ids.size()));
    {
      const std::scoped_lock lock{mutex_};
      for (const std::int64_t each : ids) ++written_[each];
      report_.longest_wait = std::max(report_.longest_wait, took.count());
    }
    ++transactions_;
    pause(stop, 20ms);
  }
}

void Bystanders::read_slowly(const std::stop_token& stop) {
  const auto db = site_.connect();
  while (!stop.stop_requested()) {
    db->run(begin_sql(site_, "REPEATABLE READ"));
    for (int look = 0; look < 2; ++look) {
      const std::int64_t seen = db->value("SELECT count(*) FROM events WHERE " + is_recent).integer();
      if (seen != recent_rows) throw std::runtime_error(fmt::format("it read {} of {} rows", seen, recent_rows));
      pause(stop, 600ms);
    }
    db->run("COMMIT");
    pause(stop, 600ms);
  }
}

void Bystanders::back_up(const std::stop_token& stop) {
  const std::string role = site_.mysql() ? site_.user() + "_backup" : site_.user();
  for (bool last = false; !last; pause(stop, 700ms)) {
    last = stop.stop_requested();
    const Outcome outcome = dump(site_, role);
    if (outcome.status != 0 && (last || !raced_with_ddl(outcome))) throw std::runtime_error(outcome.err);
    // The one to restore is the latest that was taken while the others were at work.
    const std::scoped_lock lock{mutex_};
    if (outcome.status == 0 && (!last || last_dump_.empty())) last_dump_ = outcome.out;
  }
}

Outcome Bystanders::run(const std::vector<std::string>& arguments) {
  Outcome outcome = site_.must(arguments);
  const int goal = transactions_ + 6;
  eventually([&] {
    const std::scoped_lock lock{mutex_};
    return transactions_ >= goal || !report_.harm.empty();
  });
  return outcome;
}

void Bystanders::check_copies() {
  const std::string expected = checksum_of(*site_.connect());
  const auto compare = [&](const std::string& who, const std::function<std::unique_ptr<Connection>()>& open) {
    std::string found;
    const auto matches = [&] {
      try {
        found = checksum_of(*open());
      } catch (const DatabaseError& error) {
        found = error.what();
      }
      return found == expected;
    };
    if (!eventually(matches)) note_harm(who, found + ", against " + expected);
  };
  compare("the replica", [&] { return replica_->connect(site_.database()); });
  if (!subscriber_) return;
  compare("the subscriber", [&] { return subscriber_->connect(); });
  subscriber_->admin("DROP SUBSCRIPTION events");
}

void Bystanders::check_backup() {
  Site restored(server_, site_.backend());
  try {
    restore(restored, last_dump_);
    const Value rows = restored.admin("SELECT count(*) FROM events WHERE " + is_recent).rows.at(0)[0];
    if (rows.integer() != recent_rows) note_harm("the restore", fmt::format("{} of {} rows", rows.text(), recent_rows));
  } catch (const std::runtime_error& error) {
    note_harm("the restore", error.what());
  }
}

BystanderReport Bystanders::finish() {
  for (std::jthread& thread : threads_) thread.request_stop();
  threads_.clear();
  std::map<std::int64_t, std::int64_t> stored;
  for (const Row& row : site_.sql(fmt::format("SELECT id, n FROM events WHERE id >= {}", lane_ids)).rows) {
    stored[row["id"].integer()] = row["n"].integer();
  }
  const auto wrong = std::ranges::count_if(
      written_, [&](const auto& row) { return !stored.contains(row.first) || stored.at(row.first) != row.second; });
  if (wrong > 0) note_harm("the application", fmt::format("{} of its {} rows lost a change", wrong, written_.size()));
  check_copies();
  check_backup();
  report_.transactions = transactions_;
  return report_;
}

}  // namespace ebbkeep::test
