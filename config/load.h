#pragma once

#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "config/settings.h"
#include "core/model/declaration.h"

namespace ebbkeep {

/// Every error in a configuration, each starting with its file and line.
class ConfigError : public std::runtime_error {
 public:
  explicit ConfigError(std::vector<std::string> errors);
  [[nodiscard]] const std::vector<std::string>& errors() const { return errors_; }

 private:
  std::vector<std::string> errors_;
};

/// What the command line says about where the configuration is.
struct ConfigSource {
  std::optional<std::filesystem::path> file;  ///< Else $EBBKEEP_CONFIG; else the default file, unless there is a URL.
  std::optional<std::string> url;             ///< Replaces `database.url`.
  bool connects = true;                       ///< False when it is only validated.
};

struct LoadedConfig {
  Config config;
  std::vector<std::string> warnings;
  std::vector<conf::Section> sections;  ///< The merged result with its defaults, fit to show: it holds no password.
};

/// Reads, merges and validates all layers, and reads the password file. Throws ConfigError.
LoadedConfig load_config(const ConfigSource& source);

}  // namespace ebbkeep
