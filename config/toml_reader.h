#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/settings.h"

namespace ebbkeep::conf {

/// The sections of a TOML text, with `[tables.a.b]` read as `[tables."a.b"]`. Empty, with an error that never repeats
/// a value, when the text is not TOML.
std::optional<std::vector<Section>> read_toml(std::string_view text, const std::string& source, Remarks& remarks);

}  // namespace ebbkeep::conf
