#include "core/archive/layout.h"

#include <algorithm>
#include <filesystem>
#include <stdexcept>

#include <cctz/time_zone.h>
#include <fmt/core.h>

#include "core/text/text.h"

namespace ebbkeep::archive {
namespace {

constexpr std::size_t day_length = 10;

bool is_alphanumeric(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/// One segment of a path, whatever the name holds, and never `.` or `..`.
std::string folder_name(std::string_view table) {
  return table.starts_with('.') ? "%2E" + percent_encode(table.substr(1)) : percent_encode(table);
}

}  // namespace

std::string Location::url(std::string_view key) const {
  return bucket ? fmt::format("s3://{}/{}{}", *bucket, folder, key) : fmt::format("file://{}{}", folder, key);
}

Location locate_archive(std::string_view archive_to, std::string_view table) {
  std::string rest(archive_to.substr(archive_to.find("://") + 3));
  while (rest.ends_with('/')) rest.pop_back();
  rest += '/';
  if (!archive_to.starts_with("s3://")) return {.folder = rest + folder_name(table) + "/"};
  const std::string bucket = rest.substr(0, rest.find('/'));
  if (bucket.empty() || percent_encode(bucket) != bucket) {
    throw std::invalid_argument(
        "archive_to names no valid bucket; write s3://bucket/prefix, and keep credentials out of it");
  }
  for (const char* segment : {"//", "/./", "/../"}) {
    if (rest.find(segment) != std::string::npos)
      throw std::invalid_argument(fmt::format("archive_to must not contain {}", segment));
  }
  return {bucket, rest.substr(bucket.size() + 1) + folder_name(table) + "/"};
}

std::string percent_encode(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char c : text) {
    if (is_alphanumeric(c) || c == '-' || c == '.' || c == '_' || c == '~' || kept.find(c) != std::string_view::npos) {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

std::string format_day(Day day) {
  const std::chrono::year_month_day date{day};
  return fmt::format("{:04}-{:02}-{:02}", static_cast<int>(date.year()), static_cast<unsigned>(date.month()),
                     static_cast<unsigned>(date.day()));
}

std::optional<Day> parse_day(std::string_view text) {
  std::chrono::sys_seconds time;
  if (!cctz::parse("%E4Y-%m-%d", std::string(text), cctz::utc_time_zone(), &time)) return std::nullopt;
  return std::chrono::floor<std::chrono::days>(time);
}

std::string FileName::data_key() const {
  return fmt::format("date={}/{}.csv.zst", format_day(day), id);
}

std::string FileName::manifest_key() const {
  return fmt::format("{}{}_{}.json", manifest_folder, format_day(day), id);
}

std::string FileName::staged_key() const {
  return fmt::format("{}{}_{}.staged", staging_folder, format_day(day), id);
}

std::string FileName::void_key() const {
  return fmt::format("{}{}_{}.void", staging_folder, format_day(day), id);
}

std::string id_prefix(std::chrono::system_clock::time_point time) {
  return cctz::format("%Y%m%dT%H%M%S", time, cctz::utc_time_zone());
}

std::optional<FileName> file_of(std::string_view key) {
  const std::string_view rest = key.substr(key.find_first_of("=/") + 1);
  const std::optional<Day> day = parse_day(rest.substr(0, day_length));
  if (!day || rest.size() <= day_length) return std::nullopt;
  const std::string_view tail = rest.substr(day_length + 1);
  const FileName name{*day, std::string(tail.substr(0, tail.find('.')))};
  const bool plain = std::ranges::all_of(name.id, [](char c) { return is_alphanumeric(c) || c == '-'; });
  const bool known =
      key == name.data_key() || key == name.manifest_key() || key == name.staged_key() || key == name.void_key();
  return plain && known ? std::optional(name) : std::nullopt;
}

std::string sandbox_advice(const Location& location, std::error_code cause) {
  const std::string& folder = location.folder;
  const bool refused = cause == std::errc::read_only_file_system || cause == std::errc::permission_denied;
  if (location.bucket || !refused || folder.starts_with("/var/lib/ebbkeep/")) return "";
  const bool hidden = folder.starts_with("/home/") || folder.starts_with("/root/") || folder.starts_with("/run/user/");
  return fmt::format(
      "the packaged service may write only below /var/lib/ebbkeep: give the folder to the user ebbkeep, and add "
      "{}ReadWritePaths={} with systemctl edit",
      hidden ? "ProtectHome=read-only and " : "",
      shell_word(std::filesystem::path(folder).parent_path().parent_path().string()));
}

}  // namespace ebbkeep::archive
