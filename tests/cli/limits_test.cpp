#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/support/site.h"

// Input past each stated limit, including input without end, in a process whose memory is capped.
namespace ebbkeep::test {
namespace {

constexpr const char* cap = sanitized ? "" : "ulimit -d 200000; ";

/// Runs a shell command in which `"$0"` is the binary and `"$1"` a file.
Outcome capped(const std::string& script, const std::filesystem::path& file) {
  return run_program({.command = {"sh", "-c", cap + script, binary(), file}});
}

void check_refused(const Outcome& outcome, int status, const std::string& limit) {
  INFO(outcome.out.substr(0, 1000), outcome.err.substr(0, 1000));
  CHECK(outcome.status == status);
  CHECK(outcome.says(limit));
  CHECK(outcome.err.size() < 10000);
}

std::string declaring(int tables) {
  std::string text = "[database]\nurl = \"postgresql:///app\"\n";
  for (int table = 0; table < tables; ++table) text += fmt::format("[tables.t{}]\ntime_column = \"ts\"\n", table);
  return text;
}

TEST_CASE("limits: configuration past a limit is refused under a memory cap") {
  const Folder folder;
  const std::string check = R"("$0" check -c "$1")";
  CHECK(capped(check, folder.write("most.toml", declaring(10000))).status == 0);
  check_refused(capped(check, folder.write("more.toml", declaring(10001))), 78, "10,000");
  check_refused(capped(check, folder.write("far_more.toml", declaring(400000))), 78, "10,000");

  const auto huge = folder.write("huge.toml", declaring(1));
  std::filesystem::resize_file(huge, std::uintmax_t{8} << 30U);
  check_refused(capped(check, huge), 78, "16 MiB");
  check_refused(capped(R"(yes '# more' | "$0" check -c /dev/stdin)", ""), 78, "16 MiB");
  check_refused(capped(check, folder.write("deep.toml", "presets = " + std::string(1000000, '['))), 78, "deep.toml");
}

TEST_CASE("limits: a row past a limit is refused by its line under a memory cap, and earlier ones are kept") {
  for (const Backend backend : {Backend::postgres, Backend::mysql}) {
    CAPTURE(to_string(backend));
    Site site{backend};
    site.sql("CREATE TABLE notes (ts timestamp NULL, body json)");
    site.configure("[tables.notes]\ntime_column = \"ts\"\ndeferred_writes = true");
    const auto write = [&](const std::string& second_line) {
      return capped(R"({ echo '{"ts": "2026-01-01 00:00:00"}'; printf '{"ts": "2026-01-01 00:00:00", "body": '; )" +
                        second_line + R"(; } | "$0" -c "$1" write notes)",
                    site.config_file());
    };

    const Outcome endless = write(R"(printf '"'; yes x | tr -d '\n')");
    check_refused(endless, 1, "16 MiB");
    CHECK(endless.says("line 2"));
    CHECK(site.count("notes") == 1);

    const Outcome deep = write(R"(yes [ | head -n 4000000 | tr -d '\n'; yes ] | head -n 4000000 | tr -d '\n'; echo })");
    check_refused(deep, 1, "64");
    CHECK(deep.says("line 2"));
    CHECK(site.count("notes") == 2);
  }
}

}  // namespace
}  // namespace ebbkeep::test
