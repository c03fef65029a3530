#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

// Where an archive's files lie. A key is a path below the table's folder.
namespace ebbkeep::archive {

/// A table's folder in an archive.
struct Location {
  std::optional<std::string> bucket;  ///< Empty for a folder on this host.
  std::string folder;                 ///< Ends in a slash. Absolute on this host.

  /// For messages, and as the location's stored form.
  [[nodiscard]] std::string url(std::string_view key = "") const;
};

/// `archive_to` with the table's own folder added. Throws std::invalid_argument, naming the cause, for a bad URL.
Location locate_archive(std::string_view archive_to, std::string_view table);

/// Percent-encodes all but letters, digits, `-._~` and the characters in `kept`.
std::string percent_encode(std::string_view text, std::string_view kept = "");

using Day = std::chrono::sys_days;

/// `2025-01-31`, and back.
std::string format_day(Day day);
std::optional<Day> parse_day(std::string_view text);

/// One file of rows.
struct FileName {
  Day day;
  std::string id;  ///< Letters, digits and dashes; never used twice.

  /// `date=2025-01-31/<id>.csv.zst`
  [[nodiscard]] std::string data_key() const;
  /// Query engines skip the next two, as their folders start with an underscore and their names end differently.
  [[nodiscard]] std::string manifest_key() const;
  [[nodiscard]] std::string staged_key() const;
  /// An empty file, which says that none of the staged file's rows has left the table or ever will.
  [[nodiscard]] std::string void_key() const;

  /// What a copy of the database publishes in this file's place. It counts only while this file is not published.
  [[nodiscard]] FileName stand_in() const { return {day, id + "-copy"}; }

  auto operator<=>(const FileName&) const = default;
};

/// `20250131T120000`: how the id of a file that is written at that time starts.
std::string id_prefix(std::chrono::system_clock::time_point time);

inline constexpr std::string_view manifest_folder = "_manifest/";
inline constexpr std::string_view staging_folder = "_staging/";

/// The file that a key of any of these kinds belongs to.
std::optional<FileName> file_of(std::string_view key);

/// What lets the packaged service write to a folder, if its sandbox can be the cause of a failure. Otherwise empty.
std::string sandbox_advice(const Location& location, std::error_code cause);

}  // namespace ebbkeep::archive
