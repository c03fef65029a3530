#include "core/model/declaration.h"

#include <algorithm>
#include <utility>

namespace ebbkeep {
void Expiry::set_rules(std::vector<RetentionRule> given) {
  rules = std::move(given);
  if (rules.empty()) return;
  unmatched = retention;
  for (const RetentionRule& rule : rules) {
    if (rule.retention && (!retention || nominal(*rule.retention) < nominal(*retention))) retention = rule.retention;
  }
}

bool Expiry::archives_to_table() const {
  return archive_to && !is_file_archive(*archive_to);
}

bool is_file_archive(std::string_view archive_to) {
  return archive_to.starts_with("file://") || archive_to.starts_with("s3://");
}

bool DailyWindow::contains(std::chrono::minutes time_of_day) const {
  return opens <= closes ? opens <= time_of_day && time_of_day < closes : opens <= time_of_day || time_of_day < closes;
}

const TableDeclaration* Config::table(std::string_view name) const {
  const auto found = std::ranges::lower_bound(tables, name, std::less<>{}, &TableDeclaration::name);
  return found != tables.end() && found->name == name ? &*found : nullptr;
}

const AggregateDeclaration* Config::aggregate(std::string_view name) const {
  const auto found = std::ranges::find(aggregates, name, &AggregateDeclaration::name);
  return found == aggregates.end() ? nullptr : &*found;
}

}  // namespace ebbkeep
