#include "core/model/pattern_matches.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include <fmt/core.h>

#include "core/model/pattern.h"
#include "core/text/ascii.h"
#include "core/text/text.h"

namespace ebbkeep {
namespace {

/// What each `*` of a pattern stands for in a name that matches it.
std::vector<std::string_view> captures(std::string_view pattern, std::string_view name) {
  const std::vector<std::string_view> pieces = split_at(pattern, '*');
  std::vector<std::string_view> captured;
  name.remove_prefix(pieces.front().size());
  for (std::size_t i = 1; i < pieces.size(); ++i) {
    const std::size_t end = i + 1 == pieces.size() ? name.size() - pieces[i].size() : name.find(pieces[i]);
    captured.push_back(name.substr(0, end));
    name.remove_prefix(end + pieces[i].size());
  }
  return captured;
}

void fill_stars(std::string& name, const std::vector<std::string_view>& captured) {
  std::size_t at = 0;
  for (const std::string_view text : captured) {
    at = name.find('*', at);
    if (at == std::string::npos) return;
    name.replace(at, 1, text);
    at += text.size();
  }
}

void fill_stars(Expiry& expiry, const std::vector<std::string_view>& captured) {
  if (expiry.archive_to) fill_stars(*expiry.archive_to, captured);
  for (std::string& column : expiry.unlink) fill_stars(column, captured);
  for (Dependent& dependent : expiry.delete_with) {
    fill_stars(dependent.table, captured);
    if (dependent.parent) fill_stars(*dependent.parent, captured);
    if (dependent.archive_to) fill_stars(*dependent.archive_to, captured);
  }
}

std::vector<std::string> archives_of(const Expiry& expiry) {
  std::vector<std::string> names;
  if (expiry.archive_to) names.push_back(*expiry.archive_to);
  for (const Dependent& dependent : expiry.delete_with) {
    if (dependent.archive_to) names.push_back(*dependent.archive_to);
  }
  return names;
}

/// Compares declared names with the server's.
class Naming {
 public:
  Naming(const Config& config, bool folds)
      : dialect_(config.database.dialect), folds_(folds), prefix_(folded(config.table_prefix)) {}

  [[nodiscard]] std::string folded(std::string_view name) const {
    return folds_ ? lower_case(name) : std::string{name};
  }

  [[nodiscard]] QualifiedName place(std::string_view declared) const {
    return locate(folded(declared), dialect_, prefix_);
  }

  /// Every declared name that leads to the table. On MySQL, any underscore can stand for a dot.
  [[nodiscard]] std::vector<std::string> names_of(const ListedTable& table) const {
    std::vector<std::string> names;
    std::string_view bare = table.name.name;
    if (consume(bare, prefix_) && table.visible && bare.find('.') == std::string_view::npos) {
      names.emplace_back(bare);
      for (std::size_t at = 1; dialect_ == Dialect::mysql && at + 1 < bare.size(); ++at) {
        if (bare[at] == '_') names.emplace_back(bare)[at] = '.';
      }
    }
    if (!table.name.schema.empty() && place(to_string(table.name)) == table.name)
      names.push_back(to_string(table.name));
    return names;
  }

  /// The first of a table's names that matches, or null.
  [[nodiscard]] const std::string* match(std::string_view pattern, const std::vector<std::string>& names) const {
    const std::string wanted = folded(pattern);
    const auto found =
        std::ranges::find_if(names, [&](const std::string& name) { return matches_pattern(wanted, name); });
    return found == names.end() ? nullptr : &*found;
  }

 private:
  Dialect dialect_;
  bool folds_;
  std::string prefix_;
};

/// The tables that no pattern may claim.
class Exclusions {
 public:
  Exclusions(const Config& config, const TableListing& listing, const Naming& naming)
      : naming_(naming), places_(listing.aggregates.begin(), listing.aggregates.end()) {
    add({config.queue.table});
    add(config.disabled_tables);
    for (const AggregateDeclaration& aggregate : config.aggregates) add({aggregate.name});
    for (const Expiry& expiry : listing.in_force) add(archives_of(expiry));
    for (const TableDeclaration& pattern : config.patterns) add(archives_of(pattern.expiry));
    for (const TableDeclaration& table : config.tables) {
      places_.insert(naming.place(table.name));
      add(archives_of(table.expiry));
    }
  }

  [[nodiscard]] bool contain(const ListedTable& table, const std::vector<std::string>& names) const {
    return is_reserved(table.name) || places_.contains(table.name) ||
           (table.visible && places_.contains({"", table.name.name})) ||
           std::ranges::any_of(patterns_,
                               [&](const std::string& each) { return naming_.match(each, names) != nullptr; });
  }

 private:
  void add(const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      places_.insert(naming_.place(name));
      if (name.find('*') != std::string::npos) patterns_.insert(name);
    }
  }

  const Naming& naming_;
  std::set<QualifiedName> places_;
  std::set<std::string> patterns_;
};

}  // namespace

bool is_reserved(const QualifiedName& name) {
  return name.schema == "ebbkeep" || name.schema.starts_with("ebbkeep_") ||
         name.name.find("ebbkeep_") != std::string::npos || name.name.ends_with("deferredwrites");
}

MatchedConfig add_pattern_matches(Config config, const TableListing& listing) {
  for (TableDeclaration& table : config.tables) {
    if (!table.pattern.empty() && matches_pattern(table.pattern, table.name))
      fill_stars(table.expiry, captures(table.pattern, table.name));
  }
  const Naming naming{config, listing.folds_names};
  const Exclusions exclusions{config, listing, naming};
  std::vector<AmbiguousTable> ambiguous;
  for (const ListedTable& table : listing.tables) {
    const std::vector<std::string> names = naming.names_of(table);
    std::vector<TableDeclaration> matches;
    for (const TableDeclaration& pattern : config.patterns) {
      if (const std::string* const name = naming.match(pattern.name, names)) matches.emplace_back(pattern).name = *name;
    }
    if (matches.empty() || exclusions.contain(table, names)) continue;
    TableDeclaration& match = matches.front();
    if (matches.size() > 1) {
      ambiguous.push_back({match.name,
                           {fmt::format("the patterns {} and {} both match it", match.pattern, matches[1].pattern),
                            "narrow one of them"}});
    } else {
      fill_stars(match.expiry, captures(naming.folded(match.pattern), match.name));
      config.tables.push_back(std::move(match));
    }
  }
  std::ranges::sort(config.tables, {}, &TableDeclaration::name);
  return {std::move(config), std::move(ambiguous)};
}

std::vector<TableGroup> group_by_pattern(const Config& config, const std::vector<TableOutput>& outputs) {
  std::vector<TableGroup> groups;
  std::map<std::pair<std::string_view, std::string_view>, std::size_t> positions;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TableDeclaration* const table = config.table(outputs[i].name);
    const std::size_t position =
        table == nullptr || table->pattern.empty()
            ? groups.size()
            : positions.try_emplace({table->pattern, outputs[i].text}, groups.size()).first->second;
    if (position == groups.size()) {
      groups.push_back({outputs[i].name, {i}});
    } else {
      TableGroup& group = groups[position];
      group.members.push_back(i);
      group.heading = fmt::format("{} ({})", table->pattern, counted(std::ssize(group.members), "table"));
    }
  }
  return groups;
}

}  // namespace ebbkeep
