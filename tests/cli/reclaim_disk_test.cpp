// `reclaim` on a file system that is nearly full.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include <filesystem>

#include "tests/cli/online_site.h"

using namespace ebbkeep;
using namespace ebbkeep::test;

namespace {

/// A small tmpfs. Mounting it in a user namespace takes no privilege, and others reach it through /proc.
class SmallDisk {
 public:
  SmallDisk()
      : holder_({unprivileged(
            {"unshare", "--map-root-user", "--mount", "sh", "-c",
             "mount -t tmpfs -o size=64m small /tmp && mkdir /tmp/data && echo mounted && exec sleep 1h"})}),
        root_(fmt::format("/proc/{}/root/tmp", holder_.pid())) {}

  /// False where the system allows no user namespaces.
  bool mounted() {
    return eventually([&] { return holder_.output() == "mounted\n" || !holder_.running(); }) && holder_.running();
  }
  [[nodiscard]] std::string folder() const { return root_ + "/data"; }
  [[nodiscard]] std::int64_t free_bytes() const {
    return static_cast<std::int64_t>(std::filesystem::space(root_).available);
  }

  void leave_free(std::int64_t bytes) const {
    const std::string filler = root_ + "/filler";
    std::filesystem::remove(filler);
    must_run({unprivileged({"fallocate", "--length", std::to_string(free_bytes() - bytes), filler})});
  }

 private:
  Process holder_;
  std::string root_;
};

}  // namespace

TEST_CASE("reclaim: it needs free space for the survivors only, and with less it leaves all as it was") {
  SmallDisk disk;
  if (!needs(disk.mounted(), "user namespaces")) return;
  DatabaseServer server(Backend::postgres, {.settings = {"autovacuum=off", "shared_preload_libraries="}});
  Site site(server, Backend::postgres);
  // The catalog, ebbkeep's own tables and the files of sorts are on the small disk too.
  const auto admin = server.connect();
  admin->run(fmt::format("CREATE TABLESPACE small LOCATION '{}'", disk.folder()));
  site.reconnect();
  admin->run(fmt::format("ALTER DATABASE {} SET TABLESPACE small", site.database()));
  create_readings(site, 100'000);
  site.sql("UPDATE app.readings SET at = now() WHERE id > 80000");
  site.configure("[tables.app.readings]\ntime_column = \"at\"\nretention = \"30 days\"\n");
  site.must({"ensure"});
  const std::vector<std::string> reclaim{"reclaim", "app.readings", "--json"};
  const Outcome plan = site.must({"reclaim", "app.readings", "--json", "--dry-run"});
  const std::int64_t needed = plan.number("/needed_bytes");
  REQUIRE(needed < plan.number("/bytes_before") / 4);
  const std::string schema = schema_of(site);
  const std::string rows = checksum(site, "app.readings");
  const std::string survivors = checksum(site, "(SELECT * FROM app.readings WHERE id > 80000)");

  // The space runs out before the copy exists, among its rows, and in its indexes.
  for (const std::int64_t percent : {0, 10, 40, 75}) {
    CAPTURE(percent);
    disk.leave_free(needed * percent / 100);
    const std::int64_t free_before = disk.free_bytes();
    const Outcome failed = site.ebbkeep(reclaim);
    CHECK(failed.status == 1);
    CHECK_MESSAGE(failed.says("could not extend file"), failed.out, failed.err);
    CHECK(disk.free_bytes() > free_before - 200'000);
    CHECK(traces(site) == 0);
    CHECK(checksum(site, "app.readings") == rows);
  }
  CHECK(schema_changes(site, schema) == "");

  disk.leave_free(needed);
  CHECK(site.must(reclaim).number("/deleted_rows") == 80'000);
  CHECK(checksum(site, "app.readings") == survivors);
  CHECK(disk.free_bytes() > plan.number("/bytes_before") * 8 / 10);
}
