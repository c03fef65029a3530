// Random kills, updates, full disks and cut uploads, after which every row is in the table or in one file.
#include <csignal>
#include <cstdlib>
#include <map>
#include <random>
#include <thread>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/text/text.h"
#include "tests/support/aging.h"
#include "tests/support/archives.h"

namespace ebbkeep::test {
namespace {

using namespace std::chrono_literals;

class Story {
 public:
  Story(Backend backend, CuttingProxy* proxy, const std::string& s3_section, unsigned seed)
      : site_(backend), proxy_(proxy), random_(seed) {
    site_.sql(
        fmt::format("CREATE TABLE t (id bigint NOT NULL, at {} NOT NULL, version int, filler text, PRIMARY KEY (id, "
                    "at)); CREATE INDEX by_time ON t (at)",
                    site_.mysql() ? "DATETIME" : "timestamptz"));
    const std::string target =
        proxy != nullptr ? fmt::format("archive_to = \"s3://cold/{}\"\n", site_.database()) : to_folder(site_);
    site_.configure(s3_section + keeps_30_days("t", target + "batch = 40\nchunk_interval = \"2 days\"\n"));
    site_.must({"ensure", "--fix"});
  }

  void play() {
    // The states of ebbkeep's record of a file, in their order.
    std::vector<std::string> faults{"true", "removed <> ''", "sealed", "full", "cut", "cut", "none"};
    std::ranges::shuffle(faults, random_);
    for (const std::string& fault : faults) {
      INFO(fault);
      add_rows();
      const std::jthread writer([this, seed = random_()](const std::stop_token& stop) { update_rows(stop, seed); });
      suffer(fault);
    }
    site_.must({"purge", "--all"});
    CHECK(site_.count("t") == 0);
    CHECK(site_.count(staged_files()) == 0);

    Process restoring = site_.start({"restore", "t", "--into", "back"});
    eventually([&] {
      return !restoring.running() ||
             site_.count(site_.mysql() ? "ebbkeep_restored_files" : "ebbkeep.restored_files") > 1;
    });
    restoring.end(SIGKILL);
    site_.must({"restore", "t", "--into", "back"});
    std::vector<std::string> expected;
    for (const auto& [id, version] : versions_) expected.push_back(fmt::format("{}|{}", id, version));
    CHECK(site_.count("back") == std::ssize(expected));
    CHECK(bool(site_.text("SELECT id, version FROM back ORDER BY 1") == join(expected, "\n")));
  }

 private:
  static constexpr std::int64_t rows_per_turn = 600;

  [[nodiscard]] std::string staged_files() const {
    return site_.mysql() ? "ebbkeep_staged_files" : "ebbkeep.staged_files";
  }

  void add_rows() {
    const std::int64_t last = std::ssize(versions_);
    site_.sql(fmt::format("INSERT INTO t SELECT {0} + n, {1}, 0, {2} FROM {3}", last,
                          ago(site_, fmt::format("{} + n * 400", 40 * day)),
                          site_.mysql() ? "sha2(n, 256)" : "md5(n::text)", series(site_, rows_per_turn)));
    for (std::int64_t id = last + 1; id <= last + rows_per_turn; ++id) versions_[id] = 0;
  }

  void update_rows(const std::stop_token& stop, std::mt19937::result_type seed) {
    std::mt19937 random(seed);
    const auto db = site_.connect();
    for (int left = 25; left > 0 && !stop.stop_requested(); --left, std::this_thread::sleep_for(8ms)) {
      const std::int64_t id =
          std::ssize(versions_) - std::uniform_int_distribution<std::int64_t>(0, rows_per_turn - 1)(random);
      // An update that meets a chunk as it is dropped can fail, and then changes nothing.
      failure_of([&] {
        versions_.at(id) += db->run(fmt::format("UPDATE t SET version = version + 1 WHERE id = {}", id)).affected;
      });
    }
  }

  void suffer(const std::string& fault) {
    if (fault == "full") {
      // Writes to any file fail beyond its first 1,024 bytes.
      const Outcome outcome = run_program(
          {{"sh", "-c", R"(trap "" XFSZ; ulimit -f 2; exec "$0" -c "$1" purge --all)", binary(), site_.config_file()}});
      CHECK(outcome.status == 1);
      CHECK(outcome.says("File too large"));
    } else if (fault == "cut" && proxy_ != nullptr) {
      proxy_->cut_after(std::uniform_int_distribution(1000, 16000)(random_));
      CHECK(site_.ebbkeep({"purge", "--all"}).status == 1);
      proxy_->mend();
    } else if (fault == "none" || fault == "cut") {
      Process rival = site_.start({"purge"});
      site_.ebbkeep({"purge"});
      rival.wait();
    } else {
      const std::string earlier = site_.text("SELECT coalesce(max(id), '') FROM " + staged_files());
      Process purge = site_.start({"purge", "--all"});
      while (purge.running() &&
             site_.count(fmt::format("{} WHERE id <> '{}' AND {}", staged_files(), earlier, fault)) == 0)
        std::this_thread::sleep_for(500us);
      purge.end(SIGKILL);
    }
  }

  Site site_;
  CuttingProxy* proxy_;
  std::mt19937 random_;
  std::map<std::int64_t, std::int64_t> versions_;
};

unsigned first_seed() {
  const char* const chosen = std::getenv("EBBKEEP_SEED");
  return chosen != nullptr ? static_cast<unsigned>(std::stoul(chosen)) : 1;
}

TEST_CASE("archive: a folder ends with the last version of every row, once") {
  unsigned seed = first_seed();
  for (const Backend backend : backends({Backend::postgres, Backend::timescale, Backend::mysql})) {
    INFO(to_string(backend), ", seed ", seed);
    Story(backend, nullptr, "", seed++).play();
  }
}

TEST_CASE("archive: a bucket ends with the last version of every row, once") {
  const S3Server* const s3 = S3Server::shared();
  if (s3 == nullptr) return;
  CuttingProxy proxy(s3->port());
  unsigned seed = first_seed();
  for (const Backend backend : engines()) {
    INFO(to_string(backend), ", seed ", seed);
    Story(backend, &proxy, s3->section(proxy.port()), seed++).play();
  }
}

}  // namespace
}  // namespace ebbkeep::test
