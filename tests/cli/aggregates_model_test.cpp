// Random histories of inserts, late writes, purges, refreshes, gaps and kills, against a model that forgets no row.
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <map>
#include <random>
#include <set>
#include <thread>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/late_rows.h"
#include "tests/support/rollups.h"

namespace ebbkeep::test {
namespace {

namespace chrono = std::chrono;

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

struct Level {
  std::string name;
  std::string source;
  std::string width;
  std::int64_t (*bucket_of)(std::int64_t);
  std::map<std::pair<std::int64_t, int>, std::vector<int>> values;  ///< By bucket and device.

  [[nodiscard]] bool raw() const { return source == "events"; }
};

/// The database's clock cannot be moved, so the story starts `lag_` in the past, and every offset shrinks with that.
class Story {
 public:
  Story(Backend backend, Stamp stamp, unsigned seed) : site_(backend), events_(site_, stamp), random_(seed) {
    now_ = site_.number(site_.mysql() ? "SELECT UNIX_TIMESTAMP()" : "SELECT floor(extract(epoch FROM now()))");
    // Every cutoff and window then ends near noon, far from any bucket's edge.
    lag_ = 150 * day + now_ - events_.today + 12 * hour;
    insert(present() - 70 * day, present(), 60);
    reconfigure();
  }

  void play(int turns) {
    for (int turn = 0; turn < turns; ++turn) {
      INFO("turn ", turn);
      switch (pick(0, 6)) {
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
        default:
          pass(pick(1, 45) * day);
      }
    }
    pass(day);
    expire(site_);
    site_.ebbkeep({"refresh", "--from", "2000-01-01", "--to", wall_time(week_of(month_of(present())))});
    refresh_and_compare();
    CHECK(site_.count("events") < accepted_);
  }

 private:
  static constexpr std::int64_t window = 3 * day;
  static constexpr std::int64_t kept = 40 * day;

  [[nodiscard]] std::int64_t present() const { return now_ - lag_; }
  std::int64_t pick(std::int64_t least, std::int64_t most) {
    return std::uniform_int_distribution(least, most)(random_);
  }

  /// A bucket is final once retention has reached it.
  std::vector<Event> accept(std::int64_t from, std::int64_t to, int count) {
    const std::int64_t horizon = configured_ ? read_horizon() : 0;
    std::vector<Event> events;
    for (int i = 0; i < count; ++i) {
      const auto device = static_cast<int>(pick(-1, 1));
      const Event& event = events.emplace_back(
          Event{pick(from, to), device < 0 ? std::nullopt : std::optional(device), static_cast<int>(pick(1, 5))});
      for (Level& level : levels_) {
        const std::int64_t from_raw = level.raw() ? level.bucket_of(event.second) : day_of(event.second);
        if (from_raw >= horizon) level.values[{level.bucket_of(event.second), device}].push_back(event.value);
      }
    }
    accepted_ += count;
    return events;
  }

  std::int64_t read_horizon() {
    return site_.number(site_.mysql() ? "SELECT coalesce(max(UNIX_TIMESTAMP(horizon)), 0) FROM ebbkeep_horizons"
                                      : "SELECT coalesce(max(extract(epoch FROM horizon)), 0) FROM ebbkeep.horizons");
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
      aggregates += fmt::format(
          "[aggregates.{}]\nsource = \"{}\"\nbucket = \"{}\"\ngroup_by = [\"device\"]\ncolumns = {{ {} }}\n"
          "start_offset = \"{} seconds\"\nend_offset = \"{} seconds\"\n",
          level.name, level.source, level.width,
          level.raw() ? R"x(samples = "count(*)", total = "sum(value)", kinds = "count(distinct value)")x"
                      : R"x(samples = "sum(samples)", total = "sum(total)")x",
          lag_ + window, lag_);
    }
    events_.declare(aggregates, fmt::format("retention = \"{} seconds\"", lag_ + kept));
    site_.must({"ensure", "--fix"});
    configured_ = true;
  }

  void refresh_and_compare() {
    typical_seconds_ = site_.must({"refresh"}).seconds;
    for (const Level& level : levels_) {
      std::vector<std::string> expected;
      for (const auto& [key, values] : level.values) {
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

  Site site_;
  Events events_;
  std::mt19937 random_;
  std::int64_t now_ = 0;
  std::int64_t lag_ = 0;
  std::int64_t accepted_ = 0;
  bool configured_ = false;
  double typical_seconds_ = 0.15;
  std::vector<Level> levels_{{"daily", "events", "1 day", day_of, {}},
                             {"weekly", "events", "1 week", week_of, {}},
                             {"monthly", "events", "1 month", month_of, {}},
                             {"monthly_of_daily", "daily", "1 month", month_of, {}}};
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
      Story(backend, stamp, seed).play(14);
      ++seed;
    }
  }
}

}  // namespace
}  // namespace ebbkeep::test
