#include "config/load.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "config/declarations.h"
#include "config/layers.h"
#include "config/values.h"
#include "core/text/ascii.h"
#include "core/text/text.h"

namespace ebbkeep {
namespace {

using namespace conf;
namespace fs = std::filesystem;

constexpr auto url_flag = "--url";

std::optional<fs::path> file_to_read(const ConfigSource& source) {
  if (source.file) return source.file;
  if (const char* const named = std::getenv("EBBKEEP_CONFIG"); named != nullptr && *named != '\0') return named;
  if (source.url) return std::nullopt;
  return "/etc/ebbkeep/ebbkeep.toml";
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string read_password(const fs::path& file) {
  const auto contents = read_file(file);
  std::string_view text = contents;
  consume(text, "\xEF\xBB\xBF");
  const auto password = consume_while(text, [](char c) { return c != '\r' && c != '\n'; });
  if (password.empty() || !trimmed(text).empty()) {
    throw std::invalid_argument("the file must hold the password alone, on its first line");
  }
  return std::string{password};
}

/// A relative path starts at the folder of the file that has the setting.
fs::path path_in(const Setting& setting) {
  return fs::absolute(fs::path{setting.origin.source}.parent_path() / as_text(setting.value));
}

void settle_password(Section& written, const Origin& url, std::string& password, bool connects, Remarks& remarks) {
  const bool on_command_line = url.source == url_flag && !password.empty();
  if (on_command_line) remarks.warn(url, "other users can read a password on the command line; use a password_file");
  const auto* const setting = written.find("password_file");
  if (setting == nullptr || on_command_line) return;
  if (!password.empty()) remarks.warn(written, setting->key, "replaces the password in url");
  const auto file = path_in(*setting);
  try {
    password = read_password(file);
    written.set({setting->key, file.string(), setting->origin});
  } catch (const std::invalid_argument& error) {
    // systemd shows a credential only to the service itself: not even to the check that a reload runs.
    const bool hidden = !connects && file.string().starts_with("/run/credentials/");
    hidden ? remarks.warn(written, setting->key, error.what()) : remarks.error(written, setting->key, error.what());
  }
}

void settle_database(Merged& merged, const Origin& file, bool connects, Remarks& remarks) {
  auto& written = merged.database.written;
  auto& endpoint = merged.config.database;
  const auto* const url = written.find("url");
  if (url == nullptr) {
    if (merged.database.sound)
      remarks.error(file, R"(no database is named; add url = "postgresql:///NAME" under [database])");
    return;
  }
  if (endpoint.dialect == Dialect::mysql && !endpoint.settings.contains("dbname")) {
    remarks.error(written, "url", "names no database; end it with /NAME");
  }
  const auto origin = url->origin;
  written.set({"url", to_string(endpoint), origin});
  settle_password(written, origin, endpoint.password, connects, remarks);
}

/// A replica as it may be shown.
std::string check_replica(const std::string& replica, Dialect dialect) {
  const bool is_url = replica.find("://") != std::string::npos;
  if (dialect == Dialect::postgres) {
    if (!is_url && replica.find('=') == std::string::npos) return replica;
    throw std::invalid_argument("on PostgreSQL, name each replica by its application_name in pg_stat_replication");
  }
  if (!is_url || parse_endpoint(replica).dialect != dialect) {
    throw std::invalid_argument("on MySQL, name each replica by a URL such as mysql://user@host:3306");
  }
  return to_string(parse_endpoint(replica));
}

void settle_replicas(Merged& merged, Remarks& remarks) {
  auto& written = merged.limits.written;
  const auto* const setting = written.find("replicas");
  if (setting == nullptr || !merged.database.sound) return;
  try {
    Strings shown;
    for (const auto& replica : merged.config.limits.replicas) {
      shown.push_back(check_replica(replica, merged.config.database.dialect));
    }
    written.set({setting->key, shown, setting->origin});
  } catch (const std::invalid_argument& error) {
    remarks.error(written, setting->key, error.what());
  }
}

std::vector<Section> take_sections(Merged& merged) {
  std::vector sections{merged.database.written, merged.daemon.written, merged.limits.written, merged.queue.written};
  if (!merged.s3.written.settings.empty()) sections.push_back(merged.s3.written);
  for (auto& [name, pattern] : merged.patterns) sections.push_back(std::move(pattern.written));
  for (auto& [name, table] : merged.tables) sections.push_back(std::move(table.written));
  for (auto& [name, aggregate] : merged.aggregates) sections.push_back(std::move(aggregate.written));
  return sections;
}

}  // namespace

ConfigError::ConfigError(std::vector<std::string> errors)
    : std::runtime_error(join(errors, "\n")), errors_(std::move(errors)) {}

LoadedConfig load_config(const ConfigSource& source) {
  Remarks remarks;
  const auto file = file_to_read(source);
  auto layers = file ? read_layers(*file, remarks) : Layers{};
  if (source.url) layers.sections.push_back({"database", "", {{"url", *source.url, {url_flag}}}, {url_flag}});
  auto merged = merge(layers.sections, remarks);
  if (layers.complete) {
    settle_database(merged, {file.value_or(url_flag).string(), 1}, source.connects, remarks);
    settle_replicas(merged, remarks);
    if (const auto* const credentials = merged.s3.written.find("credentials_file")) {
      merged.config.s3.credentials_file = path_in(*credentials).string();
    }
    settle_declarations(merged, remarks);
  }
  if (auto errors = remarks.errors(); !errors.empty()) throw ConfigError(std::move(errors));
  merged.config.origin =
      fmt::format("{}:{}", host_name(), file ? fs::absolute(*file).lexically_normal().string() : url_flag);
  if (source.file) merged.config.options = " -c " + shell_word(source.file->string());
  merged.config.loaded_at = std::chrono::steady_clock::now();
  return {std::move(merged.config), remarks.warnings(), take_sections(merged)};
}

}  // namespace ebbkeep
