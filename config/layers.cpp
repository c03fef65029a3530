#include "config/layers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <stdexcept>

#include "config/toml_reader.h"
#include "config/values.h"
#include "core/text/ascii.h"
#include "core/text/embedded.h"
#include "core/text/text.h"

namespace ebbkeep {
const EmbeddedFiles& preset_files();
}

namespace ebbkeep::conf {
namespace {

namespace fs = std::filesystem;

void add_text(Layers& layers, std::string_view text, const std::string& source, Remarks& remarks) {
  if (auto sections = read_toml(text, source, remarks)) {
    std::ranges::move(*sections, std::back_inserter(layers.sections));
  } else {
    layers.complete = false;
  }
}

void add_file(Layers& layers, const fs::path& file, Remarks& remarks) {
  try {
    add_text(layers, read_file(file), file.string(), remarks);
  } catch (const std::invalid_argument& error) {
    remarks.error(Origin{file.string()}, error.what());
    layers.complete = false;
  }
}

void add_folder(Layers& layers, const fs::path& folder, Remarks& remarks) {
  std::error_code error;
  std::vector<fs::path> files{fs::directory_iterator{folder, error}, fs::directory_iterator{}};
  if (error && error != std::errc::no_such_file_or_directory) {
    remarks.error(Origin{folder.string()}, "cannot read the folder: " + error.message());
    layers.complete = false;
  }
  std::ranges::sort(files);
  for (const auto& file : files) {
    const auto name = lower_case(file.filename().string());
    if (name.starts_with('.')) continue;
    if (file.extension() == ".toml") {
      add_file(layers, file, remarks);
    } else if (name.ends_with(".toml") || name.ends_with(".toml.txt") || name.ends_with(".conf")) {
      remarks.warn(Origin{file.string()}, "not read, because its name does not end in .toml");
    }
  }
}

void add_preset(Layers& layers, const std::string& name, Remarks& remarks) {
  Strings known;
  for (const auto& [path, text] : preset_files()) {
    if (known.emplace_back(fs::path{path}.stem()) == lower_case(name)) {
      add_text(layers, text, "preset " + known.back(), remarks);
      return;
    }
  }
  throw std::invalid_argument("no such preset; use " + join(known, " or "));
}

/// Those that the last `presets` key names.
Layers read_presets(const Layers& files, Remarks& remarks) {
  Layers presets;
  for (const auto& section : files.sections) {
    const auto* const setting = section.kind.empty() ? section.find("presets") : nullptr;
    if (setting == nullptr) continue;
    presets = {};
    try {
      for (const auto& name : as_strings(setting->value)) add_preset(presets, name, remarks);
    } catch (const std::invalid_argument& error) {
      remarks.error(section, setting->key, error.what());
      presets.complete = false;
    }
  }
  return presets;
}

}  // namespace

std::string too_many(std::string_view kind) {
  return fmt::format("more than {} {} are declared, which is the limit", format_count(max_declarations), kind);
}

std::string read_file(const fs::path& path) {
  std::ifstream file{path, std::ios::binary};
  std::string text;
  std::array<char, 16384> block{};
  while (file && text.size() <= max_file_bytes) {
    text.append(block.data(), static_cast<std::size_t>(file.read(block.data(), block.size()).gcount()));
  }
  if (text.size() > max_file_bytes) throw std::invalid_argument("the file is larger than 16 MiB, which is the limit");
  if (!file.eof()) throw std::invalid_argument("cannot read the file: " + std::generic_category().message(errno));
  if (text.find('\0') != std::string::npos) throw std::invalid_argument("the file is not UTF-8 text; save it as UTF-8");
  return text;
}

Layers read_layers(const fs::path& file, Remarks& remarks) {
  Layers files;
  add_file(files, file, remarks);
  add_folder(files, fs::path{file}.replace_extension(".d"), remarks);
  auto layers = read_presets(files, remarks);
  std::ranges::move(files.sections, std::back_inserter(layers.sections));
  layers.complete = layers.complete && files.complete;
  return layers;
}

}  // namespace ebbkeep::conf
