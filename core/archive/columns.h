#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The columns of archived files, and the types to restore them as.
namespace ebbkeep::archive {

struct ArchivedColumn {
  std::string name;
  std::string type;     ///< As the source's dialect writes it.
  std::string charset;  ///< On MySQL, that of a text column, unless it is utf8mb4.

  bool operator==(const ArchivedColumn&) const = default;
};

/// Whether a type's name from a manifest can stand in a column definition without adding anything else to it.
bool is_plain_type(std::string_view type);

/// Of the types that one column has had, oldest first, the newest that holds every value of the others.
std::optional<std::string> widest_type(const std::vector<std::string>& types);

}  // namespace ebbkeep::archive
