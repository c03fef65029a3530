#include <sstream>

#include "tests/cli/ensure_scene.h"

namespace ebbkeep::test {
namespace {

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line.substr(0, line.find('\r')));
  return lines;
}

std::vector<std::string> words_of(const std::string& text) {
  std::vector<std::string> words;
  std::istringstream stream(text);
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

TEST_CASE("terminal: every command's help fits 80 columns and has an example") {
  const std::string overview = must_run({{binary(), "help"}}).out;
  CHECK(overview == must_run({{binary(), "--help"}}).out);
  const std::size_t list = overview.find("Commands:\n");
  int commands = 0;
  for (const std::string& entry : lines_of(overview.substr(list, overview.find("  help ") - list))) {
    if (!entry.starts_with("  ") || entry[2] == ' ') continue;
    const std::string command = words_of(entry).at(0);
    CAPTURE(command);
    ++commands;
    const std::string help = must_run({{binary(), command, "--help"}}).out;
    CHECK(help == must_run({{binary(), "help", command}}).out);
    CHECK(help.find("Examples:\n  ebbkeep ") != std::string::npos);
    CHECK(help.find("Excludes") == std::string::npos);
    for (const std::string& line : lines_of(overview + help)) CHECK_MESSAGE(line.size() <= 80, line);
  }
  CHECK(commands >= 18);
}

TEST_CASE("terminal: a mistyped command or option gets a suggestion") {
  const Outcome mistyped = run_program({{binary(), "purg"}});
  CHECK(mistyped.status == 64);
  CHECK(mistyped.says("did you mean purge?"));
  CHECK(run_program({{binary(), "help", "purg"}}).says("did you mean purge?"));
  CHECK(run_program({{binary(), "purge", "--dryrun"}}).says("did you mean --dry-run?"));
  CHECK_FALSE(run_program({{binary(), "frobnicate"}}).says("did you mean"));
}

TEST_CASE("terminal: lines wrap at words on a terminal, and a long cell pads no other line") {
  Site site{Backend::postgres};
  create_days(site, "t", 40);
  create_days(site, "u", 40);
  std::string predicate = "v = 100";
  for (int value = 101; value < 130; ++value) predicate += fmt::format(" OR v = {}", value);
  site.configure(declare("t", "retention = \"30 days\"\nkeep_where = \"" + predicate + "\"") +
                 declare("u", "retention = \"30 days\""));

  const std::string piped = site.must({"ensure", "--dry-run"}).out;
  for (const std::string& line : lines_of(piped))
    CHECK_MESSAGE(line.find(std::string(60, ' ')) == std::string::npos, line);
  const std::string command = fmt::format("stty cols 80; '{}' -c '{}' ensure --dry-run 2>/dev/null", binary().string(),
                                          site.config_file().string());
  const std::string shown =
      must_run({.command = {"script", "-qec", command, "/dev/null"}, .environment = {"NO_COLOR=1"}}).out;
  CHECK(lines_of(shown).size() > lines_of(piped).size());
  for (const std::string& line : lines_of(shown))
    CHECK_MESSAGE((line.size() <= 80 || words_of(line).size() == 1), line);
  CHECK(words_of(shown) == words_of(piped));
}

}  // namespace
}  // namespace ebbkeep::test
