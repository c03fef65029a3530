#include <csignal>
#include <cstdlib>
#include <list>
#include <map>
#include <random>
#include <thread>

#include <doctest/doctest.h>
#include <fmt/format.h>

#include "core/text/text.h"
#include "core/time/format.h"
#include "tests/support/late_rows.h"

// Random writes, among drains, kills, readers and the compression job, against a map that takes them one by one.
namespace ebbkeep::test {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t day = 86400;
constexpr std::int64_t first_second = 1'704'067'200;

class Model {
 public:
  struct Write {
    std::string json;
    Instant at;
  };

  explicit Model(unsigned seed) : random_(seed) {}

  unsigned below(unsigned limit) { return static_cast<unsigned>(random_() % limit); }

  /// A write, already applied to the model. A bad one breaks a constraint.
  Write next_write(bool may_be_bad) {
    const Key key{1 + below(6), first_second + below(3) * day + below(12)};
    std::string json =
        fmt::format(R"({{"device":{},"at":{})",
                    below(4) == 0 ? fmt::format("\"{}\"", key.first) : std::to_string(key.first), spell(key.second));
    const bool known = rows_.contains(key);
    const bool negative = may_be_bad && below(12) == 0;
    const bool omits_value = !negative && below(4) == 0 && (known || may_be_bad);
    Stored row = known ? rows_[key] : Stored{};
    if (!omits_value) {
      row.value = negative ? "-1" : std::to_string(++writes_);
      json += ",\"value\":" + row.value;
    }
    if (below(3) == 0) {
      row.note = fmt::format("it's\\\té {}", below(99));
      json += fmt::format(",\"note\":\"{}\"", replace_all(replace_all(row.note, "\\", "\\\\"), "\t", "\\t"));
    }
    if (below(3) == 0) {
      row.exact = below(5) == 0 ? "NULL" : fmt::format("123456789012345678901{}.{}5", below(1000), below(10));
      json += ",\"exact\":" + (row.exact == "NULL" ? "null" : row.exact);
    }
    if (negative || (omits_value && !known)) {
      ++bad_;
    } else {
      rows_[key] = row;
    }
    return {json + "}", Instant{std::chrono::seconds{key.second}}};
  }

  [[nodiscard]] std::string table() const {
    std::vector<std::string> lines;
    for (const auto& [key, row] : rows_) {
      lines.push_back(fmt::format("{}|{}|{}|{}|{}", key.first, key.second, row.value, row.note, row.exact));
    }
    return join(lines, "\n");
  }

  [[nodiscard]] int bad() const { return bad_; }

 private:
  using Key = std::pair<unsigned, std::int64_t>;
  struct Stored {
    std::string value;
    std::string note = "none";
    std::string exact = "NULL";
  };

  std::string spell(std::int64_t second) {
    const Instant at{std::chrono::seconds{second}};
    switch (below(3)) {
      case 0:
        return std::to_string(second);
      case 1:
        return fmt::format("\"{}\"", format_instant(at));
      default:
        return fmt::format("\"{}-03:30\"", format_wall_time(at - 210min));
    }
  }

  std::mt19937 random_;
  std::map<Key, Stored> rows_;
  int writes_ = 0;
  int bad_ = 0;
};

/// Reads the table and runs the compression job, over and over. Either may lose a deadlock to a drain.
void disturb(const Site& site, const std::stop_token& stop) {
  const auto db = site.connect();
  const std::string job =
      db->value("SELECT job_id FROM timescaledb_information.jobs WHERE hypertable_name = 'readings'").text();
  while (!stop.stop_requested()) {
    try {
      db->run("SELECT count(*) FROM readings");
      db->run(fmt::format("CALL run_job({})", job));
    } catch (const DatabaseError& error) {
      if (error.ends_session()) return;
    }
    std::this_thread::sleep_for(30ms);
  }
}

/// Only TimescaleDB queues old rows by itself. Elsewhere the application queues some, and the rest must wait behind
/// them; those are never bad, since a direct write raises its mistakes.
void write_some(Site& site, Model& model) {
  const bool queues = site.backend() == Backend::timescale;
  const unsigned way = model.below(4);
  std::vector<Model::Write> writes(1 + model.below(40));
  std::vector<std::string> rows;
  for (Model::Write& write : writes) {
    write = model.next_write(queues || way == 0);
    rows.push_back(write.json);
  }
  if (way == 0) {
    for (const Model::Write& write : writes) {
      site.sql(
          fmt::format("INSERT INTO {} (tablename, targetdate, data) VALUES ('readings', $1, $2)", queue_table(site)),
          {format_wall_time(write.at), write.json});
    }
  } else if (way == 1 || site.mysql()) {
    site.must({"write", "readings"}, join(rows, "\n"));
  } else if (way == 2) {
    site.sql("SELECT ebbkeep.write_many('readings', $1)", {"[" + join(rows) + "]"});
  } else {
    for (const std::string& row : rows) site.sql("SELECT ebbkeep.write('readings', $1)", {row});
  }
}

void run_model(Backend backend, unsigned seed) {
  Site site(backend);
  declare_readings(site, "[limits]\nlock_timeout = \"100 ms\"");
  site.sql("ALTER TABLE readings ADD COLUMN exact numeric(40, 2)");
  // Rows that no write touches, so that small backlogs go directly and large ones open the chunk.
  if (backend == Backend::timescale) {
    site.sql(
        "SET TimeZone = 'Asia/Tokyo'; INSERT INTO readings SELECT 7, '2024-01-01Z'::timestamptz + n * interval '5 "
        "min', 0 "
        "FROM generate_series(0, 863) n WHERE n < 288 OR n % 20 = 0");
  }
  Model model(seed);
  {
    std::jthread disturbance;
    if (backend == Backend::timescale)
      disturbance = std::jthread([&](const std::stop_token& stop) { disturb(site, stop); });
    std::list<Process> drains;
    for (int turn = 0; turn < 16; ++turn) {
      write_some(site, model);
      drains.remove_if([](Process& drain) { return !drain.running(); });
      if (drains.size() == 2 && model.below(2) == 0) {
        drains.back().end(SIGKILL);
        drains.pop_back();
      }
      if (drains.size() < 2) drains.push_back(site.start({"drain"}));
      std::this_thread::sleep_for(model.below(150) * 1ms);
    }
  }
  CHECK(eventually([&] { return site.ebbkeep({"drain"}).status == 0 && untidy_chunks(site) == 0; }));
  CHECK(site.text(fmt::format(
            "SELECT device, floor({}), value, note, exact FROM readings WHERE device < 7 ORDER BY device, at",
            site.mysql() ? "unix_timestamp(at)" : "extract(epoch FROM at)")) == model.table());
  CHECK(site.count(queue_table(site) + " WHERE status = 2") == model.bad());
  CHECK(site.count(queue_table(site)) == model.bad());
}

}  // namespace

TEST_CASE("drain: whatever happens meanwhile, the table ends as if each write were applied in order") {
  const char* const seeds = std::getenv("EBBKEEP_MODEL_SEEDS");
  for (const Backend backend : backends({Backend::timescale, Backend::postgres, Backend::mysql})) {
    for (unsigned seed = 1; seed <= (seeds != nullptr                ? std::stoul(seeds)
                                     : backend == Backend::timescale ? 2
                                                                     : 1);
         ++seed) {
      CAPTURE(to_string(backend));
      CAPTURE(seed);
      run_model(backend, seed);
    }
  }
}

}  // namespace ebbkeep::test
