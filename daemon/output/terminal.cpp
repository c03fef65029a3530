#include "daemon/output/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include <fmt/core.h>

#include "core/text/text.h"
#include "core/time/format.h"

namespace ebbkeep {
namespace {

constexpr std::string_view erase_line = "\r\033[K";

std::size_t width_of(std::string_view text) {
  // UTF-8 continuation bytes take no room.
  return static_cast<std::size_t>(
      std::count_if(text.begin(), text.end(), [](unsigned char c) { return (c & 0xc0) != 0x80; }));
}

void clear_progress() {
  if (ProgressBar::shown()) fmt::print(stderr, "{}", erase_line);
}

}  // namespace

void print_raw(std::string_view text) {
  clear_progress();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
  }
}

void print_line(std::string_view line, Colour colour) {
  static const bool coloured = isatty(STDOUT_FILENO) != 0 && std::getenv("NO_COLOR") == nullptr;
  constexpr std::array codes{0, 1, 32, 33, 31, 2};
  if (!coloured || colour == Colour::none) return print_raw(printable(line) + "\n");
  print_raw(fmt::format("\033[{}m{}\033[0m\n", codes.at(static_cast<std::size_t>(colour)), printable(line)));
}

void print_diagnostic(std::string_view line) {
  clear_progress();
  std::fputs((printable(line) + "\n").c_str(), stderr);
}

void print_table(const std::vector<TableLine>& lines, std::string_view alignment) {
  std::vector<std::size_t> widths(alignment.size());
  for (const TableLine& line : lines) {
    for (std::size_t i = 0; i < line.cells.size(); ++i) {
      if (i + 1 < line.cells.size() || alignment.at(i) == 'r')
        widths.at(i) = std::max(widths.at(i), width_of(printable(line.cells[i])));
    }
  }
  for (const TableLine& line : lines) {
    std::string text;
    for (std::size_t i = 0; i < line.cells.size(); ++i) {
      const std::string cell = printable(line.cells[i]);
      const std::string padding(widths[i] - std::min(widths[i], width_of(cell)), ' ');
      text.append(alignment[i] == 'r' ? padding + cell : cell + padding).append("  ");
    }
    print_line(text.substr(0, text.find_last_not_of(' ') + 1), line.colour);
  }
}

bool ProgressBar::shown() {
  static const bool terminal = isatty(STDERR_FILENO) != 0;
  return terminal;
}

ProgressBar::~ProgressBar() {
  if (shown()) std::fputs(erase_line.data(), stderr);
}

void ProgressBar::update(std::string_view stage, std::int64_t done, std::int64_t total) {
  if (!shown()) return;
  const std::lock_guard guard(mutex_);
  const auto now = std::chrono::steady_clock::now();
  if (stage != stage_ || done < first_) {
    stage_ = stage;
    first_ = done;
    started_ = now;
  } else if (now - drawn_ < std::chrono::milliseconds{100}) {
    return;
  }
  drawn_ = now;
  std::string line = printable(stage);
  if (total > 0) {
    const auto filled = static_cast<std::size_t>(std::clamp<std::int64_t>(20 * done / total, 0, 20));
    line += fmt::format(" [{:<20}] {} of {}", std::string(filled, '#'), format_count(done),
                        format_count(std::max(done, total)));
  } else if (done > 0) {
    line += " " + format_count(done);
  }
  if (done > first_) {
    const double rate = static_cast<double>(done - first_) / std::chrono::duration<double>(now - started_).count();
    line += rate < 10 ? fmt::format(", {:.1f}/s", rate)
                      : fmt::format(", {}/s", format_count(static_cast<std::int64_t>(rate)));
    const std::chrono::duration<double> left{static_cast<double>(total - done) / rate};
    if (total > done) line += fmt::format(", {} left", format_duration(std::chrono::duration_cast<Duration>(left)));
  }
  // Wrapping is off meanwhile, so that a long line is still one that can be erased.
  fmt::print(stderr, "{}\033[?7l{}\033[?7h", erase_line, line);
}

OnProgress ProgressBar::callback() {
  return [this](std::string_view stage, std::int64_t done, std::int64_t total) { update(stage, done, total); };
}

}  // namespace ebbkeep
