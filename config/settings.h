#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/model/declaration.h"

// A configuration as it is written: sections of keys and values, each with the place that it came from.
namespace ebbkeep::conf {

/// A TOML value of a type that no key takes.
struct OtherValue {
  std::string type;
};

using Strings = std::vector<std::string>;
/// An inline table of strings, in the order written.
using StringTable = std::vector<AggregateColumn>;

/// One item of an array that holds tables: a string, or a table of strings and of tables of strings.
struct Item {
  std::optional<std::string> text;
  StringTable strings;
  std::vector<std::pair<std::string, StringTable>> tables;
};
using Items = std::vector<Item>;

using Value = std::variant<std::string, std::int64_t, bool, Strings, StringTable, Items, OtherValue>;

struct Origin {
  std::string source;      ///< A file's path, `preset NAME`, `--url` or `default`.
  std::uint32_t line = 0;  ///< Zero when there is none.
};

/// `path:12`
std::string to_string(const Origin& origin);

struct Setting {
  std::string key;
  Value value;
  Origin origin;
};

struct Section {
  std::string kind;  ///< `database`, `daemon`, `limits`, `tables` and so on; empty above all sections.
  std::string name;  ///< Of the table or aggregate.
  std::vector<Setting> settings;
  Origin origin;

  [[nodiscard]] const Setting* find(std::string_view key) const;
  /// Adds the setting, or replaces the one with its key.
  void set(Setting setting);
};

/// `tables."iot.readings"`
std::string heading(const Section& section);
/// `retention = "2 years"`
std::string to_toml(const Setting& setting);

/// What is wrong with a configuration, gathered so that all of it can be shown at once.
class Remarks {
 public:
  /// Messages by source and line.
  using ByPlace = std::multimap<std::pair<std::string, std::uint32_t>, std::string>;

  void error(const Origin& origin, std::string_view message);
  /// About a key, at the line that set it; about the section, if the key is not set.
  void error(const Section& section, std::string_view key, std::string_view message);
  void warn(const Origin& origin, std::string_view message);
  void warn(const Section& section, std::string_view key, std::string_view message);

  /// In order of file and line.
  [[nodiscard]] Strings errors() const { return lines(errors_); }
  [[nodiscard]] Strings warnings() const { return lines(warnings_); }
  [[nodiscard]] const ByPlace& errors_by_place() const { return errors_; }

 private:
  static Strings lines(const ByPlace& remarks);

  ByPlace errors_;
  ByPlace warnings_;
};

struct Resemblance {
  std::string_view word;
  bool close = false;  ///< Near enough to be a slip of the hand.
};

/// The candidate that takes the fewest edits to reach.
Resemblance nearest(std::string_view word, const std::vector<std::string_view>& candidates);

}  // namespace ebbkeep::conf
