#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "config/settings.h"

// Files and presets, read into sections. Nothing here knows what a key means.
namespace ebbkeep::conf {

inline constexpr std::size_t max_file_bytes = std::size_t{16} << 20U;
/// Of tables, and again of aggregates.
inline constexpr std::size_t max_declarations = 10'000;
std::string too_many(std::string_view kind);

struct Layers {
  std::vector<Section> sections;  ///< Later ones win.
  bool complete = true;  ///< False when a file could not be read, so that the rest cannot be judged as a whole.
};

/// The presets that they name, the file, and the `*.toml` files in the folder beside it.
Layers read_layers(const std::filesystem::path& file, Remarks& remarks);

/// Throws std::invalid_argument, with a message that does not name the file.
std::string read_file(const std::filesystem::path& path);

}  // namespace ebbkeep::conf
