#include "daemon/output/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include <fmt/core.h>

#include "core/text/text.h"
#include "core/time/format.h"
#include "daemon/output/layout.h"

namespace ebbkeep {
namespace {

constexpr std::string_view erase_line = "\r\033[K";

/// The terminal's columns. Output that goes to a file or a pipe is never wrapped, so that it can be searched by line.
std::size_t columns_of(int descriptor) {
  winsize size{};
  return ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : unlimited_width;
}

std::string wrapped(std::string_view line, int descriptor) {
  const std::string text = printable(line);
  const std::size_t indent = std::min(text.find_first_not_of(' '), text.size());
  return join(wrap_words(text, columns_of(descriptor), indent + 2), "\n");
}

void print_coloured(const std::string& text, Colour colour) {
  static const bool coloured = isatty(STDOUT_FILENO) != 0 && std::getenv("NO_COLOR") == nullptr;
  constexpr std::array codes{0, 1, 32, 33, 31, 2};
  if (!coloured || colour == Colour::none) return print_raw(text + "\n");
  print_raw(fmt::format("\033[{}m{}\033[0m\n", codes.at(static_cast<std::size_t>(colour)), text));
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
  print_coloured(wrapped(line, STDOUT_FILENO), colour);
}

void print_diagnostic(std::string_view line) {
  clear_progress();
  std::fputs((wrapped(line, STDERR_FILENO) + "\n").c_str(), stderr);
}

void print_table(const std::vector<TableLine>& lines, std::string_view alignment) {
  std::vector<std::vector<std::string>> rows;
  for (const TableLine& line : lines) {
    std::ranges::transform(line.cells, std::back_inserter(rows.emplace_back()), printable);
  }
  const std::vector<std::string> texts = lay_out_table(rows, alignment, columns_of(STDOUT_FILENO));
  for (std::size_t i = 0; i < lines.size(); ++i) print_coloured(texts[i], lines[i].colour);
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
