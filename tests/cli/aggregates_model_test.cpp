// Random histories of inserts, late writes, plain changes, purges, refreshes, gaps and kills, against a model that
// forgets no row.
#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <map>
#include <random>
#include <set>
#include <thread>
#include <utility>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/late_rows.h"
#include "tests/support/rollups.h"

namespace ebbkeep::test {
namespace {

namespace chrono = std::chrono;

/// Where Prague's clocks are, by the rule of the European Union, so that the model shares no code with ebbkeep.
std::int64_t prague_offset(std::int64_t second) {
  const chrono::sys_seconds time{chrono::seconds{second}};
  const chrono::year year = chrono::year_month_day{chrono::floor<chrono::days>(time)}.year();
  const auto change = [&](chrono::month month) {
    return chrono::sys_days{year / month / chrono::Sunday[chrono::last]} + chrono::hours{1};
  };
  return time >= change(chrono::March) && time < change(chrono::October) ? 2 * hour : hour;
}

std::int64_t day_of(std::int64_t second) {
  return second / day * day;
}

std::int64_t week_of(std::int64_t second) {
  const chrono::sys_days date{chrono::days{second / day}};
  return day_of(second) - (chrono::weekday{date} - chrono::Monday).count() * day;
}

std::int64_t month_of(std::int64_t second) {
  const chrono::year_month_day date{chrono::sys_days{chrono::days{second / day}}};
  return day_of(second) - (static_cast<unsigned>(date.day()) - 1) * day;
}

template <auto BucketOf>
std::int64_t in_prague(std::int64_t second) {
  const std::int64_t wall = BucketOf(second + prague_offset(second));
  return wall - prague_offset(wall - 2 * hour);
}

struct Level {
  std::string name;
  std::string source;
  std::string width;
  std::int64_t (*bucket_of)(std::int64_t);
  std::int64_t (*raw_bucket_of)(std::int64_t);  ///< Of the level that reads the table.
  bool zoned = false;
  bool existing = false;  ///< A continuous aggregate that someone else made.

  [[nodiscard]] bool raw() const { return source == "events"; }
};

/// A row, with the horizon at the time of each of its versions. A bucket that starts before that was final by then.
struct ModelRow {
  struct Version {
    std::int64_t horizon = 0;
    std::optional<int> value;  ///< Empty once deleted.
  };
  Event event;
  std::vector<Version> versions;

  [[nodiscard]] std::optional<int> counted_by(const Level& level) const {
    std::optional<int> value;
    for (const Version& version : versions) {
      if (level.raw_bucket_of(event.second) >= version.horizon) value = version.value;
    }
    return value;
  }
};

/// The database's clock cannot be moved, so the story starts `lag_` in the past, and every offset shrinks with that.
class Story {
 public:
  Story(Backend backend, Stamp stamp, unsigned seed) : site_(backend), events_(site_, stamp), random_(seed) {
    now_ = site_.number(site_.mysql() ? "SELECT UNIX_TIMESTAMP()" : "SELECT floor(extract(epoch FROM now()))");
    // Every cutoff and window then ends near noon, far from any bucket's edge.
    lag_ = 150 * day + now_ - events_.today + 12 * hour;
    insert(present() - 70 * day, present(), 60);
    if (backend == Backend::timescale && stamp == Stamp::instant) make_existing();
    reconfigure();
    if (backend != Backend::timescale) return;
    job_runs_ = pick(0, 1) == 0;
    if (!job_runs_) postpone_job();
  }

  void play(int turns) {
    for (int turn = 0; turn < turns; ++turn) {
      INFO("turn ", turn);
      switch (pick(0, 8)) {
        case 0:
          insert(present() - window + hour, present(), 4);
          break;
        case 1:
          write_late();
          break;
        case 2:
          drain_late();
          break;
        case 3:
          interrupt({"purge", "--all"});
          site_.must({"purge", "--all"});
          break;
        case 4:
          interrupt({"refresh"});
          break;
        case 5:
          refresh_and_compare();
          break;
        case 6:
        case 7:
          change_plainly();
          break;
        default:
          pass(pick(1, 45) * day);
      }
    }
    pass(day);
    expire(site_);
    site_.must({"refresh", "--all"});
    refresh_and_compare();
    CHECK(site_.count("events") < std::ssize(rows_));
    compare_uncounted();
  }

 private:
  static constexpr std::int64_t window = 3 * day;
  static constexpr std::int64_t kept = 40 * day;

  [[nodiscard]] std::int64_t present() const { return now_ - lag_; }
  std::int64_t pick(std::int64_t least, std::int64_t most) {
    return std::uniform_int_distribution(least, most)(random_);
  }

  /// Half of the times are on the edge of a day, in UTC or in Prague.
  std::int64_t pick_time(std::int64_t from, std::int64_t to) {
    const std::int64_t time = pick(from, to);
    if (pick(0, 1) == 0) return time;
    const std::int64_t edge = (pick(0, 1) == 0 ? day_of(time) : in_prague<day_of>(time)) - pick(0, 1);
    return edge >= from ? edge : time;
  }

  /// It has no history, apart from a few days in the middle.
  void make_existing() {
    events_.declare("");
    site_.must({"ensure"});
    site_.sql(
        "CREATE MATERIALIZED VIEW theirs WITH (timescaledb.continuous) AS SELECT time_bucket('1 day', at, "
        "'Europe/Prague') AS bucket, "
        "device, count(*) AS samples, sum(value) AS total, count(DISTINCT value) AS kinds FROM events GROUP BY 1, 2 "
        "WITH NO DATA");
    site_.sql(fmt::format("CALL refresh_continuous_aggregate('theirs', '{}Z', '{}Z')", wall_time(present() - 9 * day),
                          wall_time(present() - 4 * day)));
    levels_.push_back({"theirs", "events", "1 day", in_prague<day_of>, in_prague<day_of>, true, true});
  }

  /// As a daemon would have left it.
  void postpone_job() {
    const std::string job = "timescaledb_information.jobs WHERE proc_name = 'policy_retention'";
    site_.sql("SELECT alter_job(job_id, next_start => '9999-01-01Z') FROM " + job);
    site_.must({"purge", "--all"});
    site_.must({"refresh", "--all"});
  }

  /// INSERT, UPDATE and DELETE behind the window, of which ebbkeep is told nothing.
  void change_plainly() {
    const std::int64_t oldest = present() - kept + day;
    const std::int64_t horizon = read_horizon();
    for (const std::optional<int> value : {std::optional<int>(), std::optional(static_cast<int>(pick(6, 9)))}) {
      // The oldest buckets are spared, since emptying those counts as someone else's retention.
      const std::int64_t from = pick(oldest + 12 * day, present() - 4 * day);
      const std::int64_t to = from + 3 * day;
      const std::string where = fmt::format(" WHERE {} BETWEEN {} AND {}", events_.seconds("at"), from, to);
      site_.sql((value ? fmt::format("UPDATE events SET value = {}", *value) : "DELETE FROM events") + where);
      for (ModelRow& row : rows_) {
        if (row.event.second >= from && row.event.second <= to && row.versions.back().value)
          row.versions.push_back({horizon, value});
      }
    }
    insert(oldest, present(), 3);
    insert(oldest - 20 * day, oldest, 1);
    changed_plainly_ = true;
  }

  std::vector<Event> accept(std::int64_t from, std::int64_t to, int count) {
    const std::int64_t horizon = configured_ ? read_horizon() : 0;
    std::vector<Event> events;
    for (int i = 0; i < count; ++i) {
      const auto device = static_cast<int>(pick(-1, 1));
      const Event& event = events.emplace_back(
          Event{pick_time(from, to), device < 0 ? std::nullopt : std::optional(device), static_cast<int>(pick(1, 5))});
      rows_.push_back({event, {{horizon, event.value}}});
    }
    return events;
  }

  std::int64_t read_horizon() {
    return site_.number(site_.mysql()
                            ? "SELECT coalesce(ceil(max(UNIX_TIMESTAMP(horizon))), 0) FROM ebbkeep_horizons"
                            : "SELECT coalesce(ceil(max(extract(epoch FROM horizon))), 0) FROM ebbkeep.horizons");
  }

  void insert(std::int64_t from, std::int64_t to, int count) { events_.insert(accept(from, to, count)); }

  std::vector<std::string> late_rows() {
    std::vector<std::string> rows;
    for (const Event& event : accept(present() - kept + day, present(), 5)) rows.push_back(events_.json(event));
    return rows;
  }

  void write_late() {
    if (site_.mysql() || pick(0, 1) == 0) {
      site_.must({"write", "events"}, join(late_rows(), "\n"));
      return;
    }
    for (const std::string& row : late_rows()) site_.sql("SELECT ebbkeep.write('events', $1)", {row});
  }

  void drain_late() {
    enqueue(site_, late_rows(), "events");
    interrupt({"drain"});
    REQUIRE(eventually([&] { return site_.ebbkeep({"drain"}).status == 0 && site_.count(queue_table(site_)) == 0; }));
  }

  /// The kill lands anywhere in a run that takes about as long as the last refresh did.
  void interrupt(const std::vector<std::string>& command) {
    Process process = site_.start(command);
    std::this_thread::sleep_for(chrono::duration<double>(typical_seconds_ * static_cast<double>(pick(30, 100)) / 100));
    process.end(SIGKILL);
  }

  /// Time passes with nothing running, while the application goes on inserting.
  void pass(std::int64_t seconds) {
    seconds = std::min(seconds, lag_ / day * day);
    insert(present(), present() + seconds, 15);
    lag_ -= seconds;
    reconfigure();
  }

  void reconfigure() {
    std::string aggregates;
    for (const Level& level : levels_) {
      aggregates += fmt::format("[aggregates.{}]\nstart_offset = \"{} seconds\"\nend_offset = \"{} seconds\"\n",
                                level.name, lag_ + window, lag_);
      if (level.existing) continue;
      if (level.zoned) aggregates += "time_zone = \"Europe/Prague\"\n";
      aggregates += fmt::format(
          "source = \"{}\"\nbucket = \"{}\"\ngroup_by = [\"device\"]\ncolumns = {{ {} }}\n", level.source, level.width,
          level.raw() ? R"x(samples = "count(*)", total = "sum(value)", kinds = "count(distinct value)")x"
                      : R"x(samples = "sum(samples)", total = "sum(total)")x");
    }
    events_.declare(aggregates, fmt::format("retention = \"{} seconds\"", lag_ + kept));
    site_.must({"ensure", "--fix"});
    configured_ = true;
  }

  void refresh_and_compare() {
    typical_seconds_ = site_.must({"refresh"}).seconds;
    if (std::exchange(changed_plainly_, false)) site_.must({"refresh", "--all"});
    for (const Level& level : levels_) {
      std::map<std::pair<std::int64_t, int>, std::vector<int>> buckets;
      for (const ModelRow& row : rows_) {
        if (const std::optional<int> value = row.counted_by(level))
          buckets[{level.bucket_of(row.event.second), row.event.device.value_or(-1)}].push_back(*value);
      }
      std::vector<std::string> expected;
      for (const auto& [key, values] : buckets) {
        if (key.first >= level.bucket_of(present())) break;
        int total = 0;
        for (const int value : values) total += value;
        const std::size_t kinds = level.raw() ? std::set(values.begin(), values.end()).size() : 0;
        expected.push_back(fmt::format("{}|{}|{}|{}|{}", key.first, key.second, values.size(), total, kinds));
      }
      INFO(level.name);
      REQUIRE(site_.text(fmt::format("SELECT {}, coalesce(device, -1), samples, total, {} FROM {} ORDER BY 1, 2",
                                     events_.seconds("bucket"), level.raw() ? "kinds" : "0", level.name)) ==
              join(expected, "\n"));
    }
  }

  /// The rows that came after their bucket was final are reported, and no others.
  void compare_uncounted() {
    for (const Level& level : levels_) {
      if (!level.raw()) continue;
      const auto came_late = [&](const ModelRow& row) {
        return level.raw_bucket_of(row.event.second) < row.versions.front().horizon;
      };
      const std::int64_t reported =
          site_.number(fmt::format("SELECT uncounted_writes FROM ebbkeep{}aggregate_details WHERE table_name = '{}'",
                                   site_.mysql() ? "_" : ".", level.name));
      const std::int64_t late = std::ranges::count_if(rows_, came_late);
      INFO(level.name, ": ", reported, " reported of ", late);
      CHECK(reported <= late);
      // Deleting a row of a final bucket makes up for one that came late, and so do a native job's drops.
      const auto deleted_late = [&](const ModelRow& row) {
        return !row.versions.back().value && level.raw_bucket_of(row.event.second) < row.versions.back().horizon;
      };
      if (!job_runs_) CHECK(reported >= late - std::ranges::count_if(rows_, deleted_late));
    }
  }

  Site site_;
  Events events_;
  std::mt19937 random_;
  std::int64_t now_ = 0;
  std::int64_t lag_ = 0;
  std::vector<ModelRow> rows_;
  bool changed_plainly_ = false;
  bool configured_ = false;
  bool job_runs_ = false;
  double typical_seconds_ = 0.15;
  std::vector<Level> levels_{{"daily", "events", "1 day", day_of, day_of},
                             {"weekly", "events", "1 week", week_of, week_of},
                             {"monthly", "events", "1 month", month_of, month_of},
                             {"monthly_of_daily", "daily", "1 month", month_of, day_of},
                             {"local_days", "events", "1 day", in_prague<day_of>, in_prague<day_of>, true},
                             {"local_months", "local_days", "1 month", in_prague<month_of>, in_prague<day_of>, true}};
};

TEST_CASE("the refresh that ends an interrupted first fill recomputes the window too") {
  Site site(Backend::postgres);
  site.sql(
      "CREATE TABLE t (at timestamptz); INSERT INTO t VALUES (now() - interval '2 days'), (now() - interval '9 days')");
  site.configure(
      "[tables.t]\ntime_column = \"at\"\n[aggregates.daily]\nsource = \"t\"\nbucket = \"1 day\"\n"
      "start_offset = \"5 days\"\ncolumns = { samples = \"count(*)\" }\n");
  site.must({"refresh"});
  // As when a level above has brought it up to date, and its own first refresh was killed.
  site.sql("UPDATE ebbkeep.aggregates SET filled = false; INSERT INTO t VALUES (now() - interval '3 days')");
  site.must({"refresh"});
  CHECK(site.number("SELECT sum(samples) FROM daily") == 3);
}

TEST_CASE("each finished bucket equals the aggregate of all rows ever accepted for it") {
  const char* const chosen = std::getenv("EBBKEEP_SEED");
  unsigned seed = chosen != nullptr ? static_cast<unsigned>(std::stoul(chosen)) : 1;
  for (const Backend backend : backends()) {
    for (const Stamp stamp : {Stamp::instant, Stamp::milliseconds}) {
      INFO(to_string(backend), ", seed ", seed);
      Story(backend, stamp, seed).play(12);
      ++seed;
    }
  }
}

}  // namespace
}  // namespace ebbkeep::test
