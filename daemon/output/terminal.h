#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "drivers/db/session.h"

// What commands print. Results go to standard output and diagnostics to standard error.
namespace ebbkeep {

enum class Colour { none, bold, green, yellow, red, dim };

/// One line of results, made printable, and on a terminal coloured and wrapped at words.
void print_line(std::string_view line = "", Colour colour = Colour::none);
/// Results exactly as given: SQL, TOML or JSON Lines.
void print_raw(std::string_view text);
/// One line on standard error.
void print_diagnostic(std::string_view line);

struct TableLine {
  std::vector<std::string> cells;
  Colour colour = Colour::none;
};

/// Aligned columns, as lay_out_table() makes them. `alignment` has an `l` or an `r` for each.
void print_table(const std::vector<TableLine>& lines, std::string_view alignment);

/// A bar with rate and time left on standard error, when that is a terminal. Erased on destruction. Thread-safe.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// Whether bars are drawn at all, and so worth a count of the work ahead.
  static bool shown();
  void update(std::string_view stage, std::int64_t done, std::int64_t total);
  [[nodiscard]] OnProgress callback();

 private:
  std::mutex mutex_;
  std::string stage_;
  std::int64_t first_ = 0;
  std::chrono::steady_clock::time_point started_;
  std::chrono::steady_clock::time_point drawn_;
};

}  // namespace ebbkeep
