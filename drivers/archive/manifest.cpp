#include "drivers/archive/manifest.h"

#include <stdexcept>

#include <cctz/time_zone.h>
#include <nlohmann/json.hpp>

#include "core/time/format.h"

namespace ebbkeep::archive {
namespace {

using Json = nlohmann::ordered_json;

constexpr int manifest_format = 1;

Instant read_time(const Json& value) {
  Instant time;
  if (!cctz::parse("%Y-%m-%dT%H:%M:%E*SZ", value.get<std::string>(), cctz::utc_time_zone(), &time)) {
    throw std::runtime_error("it holds a time that cannot be read");
  }
  return time;
}

}  // namespace

std::string to_json(const Manifest& manifest) {
  Json columns = Json::array();
  for (const ArchivedColumn& column : manifest.columns) {
    columns.push_back({{"name", column.name}, {"type", column.type}});
    if (!column.charset.empty()) columns.back()["charset"] = column.charset;
  }
  const Json document{{"format", manifest_format},
                      {"file", manifest.name.data_key()},
                      {"database", manifest.database},
                      {"table", manifest.table},
                      {"engine", manifest.dialect == Dialect::mysql ? "mysql" : "postgres"},
                      {"time_column", manifest.time_column},
                      {"columns", columns},
                      {"rows", manifest.rows},
                      {"oldest", format_instant(manifest.oldest)},
                      {"newest", format_instant(manifest.newest)},
                      {"bytes", manifest.bytes},
                      {"sha256", manifest.sha256}};
  return document.dump(2) + "\n";
}

Manifest parse_manifest(const std::string& json) {
  try {
    const Json document = Json::parse(json);
    if (document.at("format") != manifest_format) throw std::runtime_error("it has a later format; upgrade ebbkeep");
    const std::optional<FileName> name = file_of(document.at("file").get<std::string>());
    if (!name) throw std::runtime_error("it names no file of this archive");
    const bool mysql = document.at("engine").get<std::string>() == "mysql";
    Manifest manifest{.name = *name,
                      .database = document.at("database"),
                      .table = document.at("table"),
                      .dialect = mysql ? Dialect::mysql : Dialect::postgres,
                      .time_column = document.at("time_column"),
                      .rows = document.at("rows"),
                      .oldest = read_time(document.at("oldest")),
                      .newest = read_time(document.at("newest")),
                      .bytes = document.at("bytes"),
                      .sha256 = document.at("sha256")};
    for (const Json& column : document.at("columns"))
      manifest.columns.push_back({column.at("name"), column.at("type"), column.value("charset", "")});
    if (manifest.columns.empty() || manifest.rows < 0) throw std::runtime_error("it describes no rows");
    return manifest;
  } catch (const Json::exception& error) {
    throw std::runtime_error(error.what());
  }
}

}  // namespace ebbkeep::archive
