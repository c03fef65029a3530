#pragma once

#include <map>
#include <string_view>

namespace ebbkeep {

/// Files compiled into the binary: text by path below the layer's folder.
using EmbeddedFiles = std::map<std::string_view, std::string_view>;

}  // namespace ebbkeep
