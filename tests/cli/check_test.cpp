#include <doctest/doctest.h>

#include <fstream>
#include <sstream>

#include "core/text/text.h"
#include "tests/support/process.h"

using namespace ebbkeep;
using namespace ebbkeep::test;
using doctest::Contains;

namespace {

const std::string overridden = R"toml(presets = ["pramnos"]
[database]
url = "postgresql:///app"
[tables.tokenactions]
retention = "10 years"
[tables.'a "b"']
time_column = "at"
keep_where = """held OR
  note ~ '\\d'"""
[aggregates.sums]
source = "tokenactions"
bucket = "1 hour"
columns = { "z z" = "count(*)", a = "sum(v)" }
)toml";

struct Check : Folder {
  [[nodiscard]] Outcome check(const std::string& text, std::vector<std::string> command = {}) const {
    command.insert(command.begin(), {binary().string(), "check", "-c", write("ebbkeep.toml", text).string()});
    return run_program({command});
  }
};

std::string without_origins(const std::string& printed) {
  std::string text;
  std::istringstream lines{printed};
  for (std::string line; std::getline(lines, line);) text += line.substr(0, line.rfind(" # ")) + "\n";
  return text;
}

}  // namespace

TEST_CASE_FIXTURE(Check, "check prints the merged configuration with each value's origin") {
  const auto extra = write("ebbkeep.d/busy.toml", "\n[daemon]\nworkers = 4\n");
  const auto printed = check(overridden, {"--print"});
  REQUIRE(printed.status == 0);
  const auto origin_of = [&](const std::string& setting) {
    const auto start = printed.out.find("# ", printed.out.find(setting)) + 2;
    return printed.out.substr(start, printed.out.find('\n', start) - start);
  };
  CHECK(origin_of("retention = \"10 years\"") == (path() / "ebbkeep.toml:5").string());
  CHECK(origin_of("workers = 4") == extra.string() + ":3");
  CHECK(origin_of("time_column = \"action_time\"").starts_with("preset pramnos:"));
  CHECK(origin_of("lock_timeout = \"500 milliseconds\"") == "default");
  CHECK(without_origins(check(printed.out, {"--print"}).out) == without_origins(printed.out));

  const auto json = check(overridden, {"--print", "--json"});
  CHECK(json.number("/tables") == 8);
  CHECK(json.number("/aggregates") == 6);
  CHECK(json.at("/settings/1/key") == "url");
  CHECK(json.at("/settings/1/value") == "postgresql:///app");
  CHECK(json.at("/settings/1/origin") == (path() / "ebbkeep.toml:3").string());
}

TEST_CASE_FIXTURE(Check, "check reads a file with a BOM, CRLF or indentation like a clean one") {
  const auto clean = check(overridden, {"--print"}).out;
  CHECK(check("\xEF\xBB\xBF" + replace_all(overridden, "\n", "\r\n"), {"--print"}).out == clean);
  CHECK(check(replace_all(replace_all(overridden, "\n[", " \n\t["), " = ", "="), {"--print"}).out == clean);
}

TEST_CASE_FIXTURE(Check, "check exits 78 with every error") {
  const std::string bad = "[database]\nurl = 5\n[tables.t]\nretension = '1 day'\n";
  const auto text = check(bad);
  CHECK(text.status == 78);
  CHECK(text.out.empty());
  CHECK(text.err.c_str() == Contains("ebbkeep.toml:2: database.url"));
  CHECK(text.err.c_str() == Contains("ebbkeep.toml:4: tables.t.retension"));
  const auto json = check(bad, {"--json"});
  CHECK(json.status == 78);
  CHECK(json.out.c_str() == Contains("did you mean retention?"));
}

TEST_CASE_FIXTURE(Check, "check finds the file by flag, then by environment, and needs none with a URL") {
  const auto one = write("one.toml", "database.url = 'postgresql:///one'").string();
  const auto two = "EBBKEEP_CONFIG=" + write("two.toml", "database.url = 'postgresql:///two'").string();
  const auto ebbkeep = binary().string();
  CHECK(run_program({{ebbkeep, "-c", one, "check"}, "", {two}}).says("postgresql:///one"));
  CHECK(run_program({{ebbkeep, "check"}, "", {two}}).says("postgresql:///two"));
  CHECK(run_program({{ebbkeep, "check", "-c", one, "--url", "dbname=three"}}).says("postgresql:///three"));
  CHECK(run_program({{ebbkeep, "--url", "dbname=three", "check"}, "", {"EBBKEEP_CONFIG="}}).status == 0);
}

TEST_CASE_FIXTURE(Check, "check never shows a password") {
  write("secret", "8675309\n");
  const std::vector<std::pair<std::string, int>> files{
      {"url = 'postgresql://u:8675309@h/app?sslpassword=8675309'", 0},
      {"url = 'host=h password=8675309'", 0},
      {"url = 'postgresql:///app'\npassword_file = 'secret'", 0},
      {"url = 'mysql://h/app'\n[limits]\nreplicas = ['mysql://u:8675309@replica']", 0},
      {"url = 'postgresql:///app'\n[limits]\nreplicas = ['password=8675309']", 78},
      {"url = 'postgresql:///app'\npassword_file = '8675309'", 78},
      {"url = 'postgresql:///app'\npassword = '8675309'", 78},
      {"url = 'postgresql://u:8675309/x@h/app'", 78},
      {"url = ['postgresql://u:8675309@h/app']", 78},
      {"url = postgresql://u:8675309@h/app", 78},
      {"url = \"postgresql://u:8675309@h/app\n", 78},
      {R"(url = "postgresql://u:8675309\q@h/app")", 78},
      {"password = 8675309e99999", 78},
      {"password = 86753098675309867530986", 78},
      {"postgresql://u:8675309@h/app", 78},
  };
  for (const auto& file : files) {
    for (const auto& flags : {std::vector<std::string>{"--print"}, {"--print", "--json"}}) {
      const auto outcome = check("[database]\n" + file.first, flags);
      CAPTURE(outcome.err);
      CHECK(outcome.status == file.second);
      CHECK_FALSE(outcome.says("8675309"));
      CHECK_FALSE(outcome.says("\\q"));
    }
  }
  const auto on_command_line = check("", {"--print", "--url", "postgresql://u:8675309@h/app"});
  CHECK(on_command_line.says("use a password_file"));
  CHECK_FALSE(on_command_line.says("8675309"));
}

TEST_CASE_FIXTURE(Check, "check accepts the example file, which declares nothing until it is uncommented") {
  std::ifstream example{source_folder() / "config/ebbkeep.toml"};
  std::string shipped;
  std::string uncommented;
  for (std::string line; std::getline(example, line);) {
    shipped += line + "\n";
    const bool setting = line.starts_with("# [") || (line.starts_with("# ") && line.find(" = ") != std::string::npos);
    if (line.find("password_file") == std::string::npos) uncommented += line.substr(setting ? 2 : 0) + "\n";
  }
  const auto outcome = check(shipped, {"--json"});
  CHECK(outcome.status == 0);
  CHECK(outcome.number("/tables") == 0);
  CHECK(outcome.number("/aggregates") == 0);
  CHECK(check(uncommented, {"--json"}).number("/tables") == 8);
}

TEST_CASE("check: a systemd credential that is out of sight stops only a command that would connect") {
  const Folder folder;
  const std::string file = folder.write(
      "ebbkeep.toml",
      "[database]\nurl = 'postgresql://127.0.0.1:1/app'\npassword_file = '/run/credentials/none.service/password'");
  const Outcome checked = run_program({{binary(), "-c", file, "check"}});
  CHECK((checked.status == 0 && checked.says("warning: ")));
  CHECK(run_program({{binary(), "-c", file, "status"}}).status == 78);
}
