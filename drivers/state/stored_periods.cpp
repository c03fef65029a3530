#include "drivers/state/stored_periods.h"

#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

namespace ebbkeep {
namespace {

using nlohmann::json;

json encode(const std::optional<std::string>& text) {
  return text ? json(*text) : json();
}

json encode(const std::optional<Interval>& period) {
  return period ? json(to_string(*period)) : json();
}

std::optional<std::string> text_of(const json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.get<std::string>());
}

std::optional<Interval> period_of(const json& value) {
  return value.is_null() ? std::nullopt : std::optional(parse_interval(value.get<std::string>()));
}

}  // namespace

std::optional<std::string> encode_periods(const Expiry& expiry) {
  if (expiry.rules.empty() && !expiry.retention_from && expiry.delete_with.empty() && expiry.unlink.empty()) {
    return text_of(encode(expiry.retention));
  }
  json rules = json::array();
  for (const auto& [where, retention] : expiry.rules)
    rules.push_back({{"where", where}, {"retention", encode(retention)}});
  json dependents = json::array();
  for (const auto& [table, on, parent, archive_to] : expiry.delete_with) {
    dependents.push_back(
        {{"table", table}, {"on", on}, {"parent", encode(parent)}, {"archive_to", encode(archive_to)}});
  }
  return json{{"retention", encode(expiry.written_retention())},
              {"rules", rules},
              {"retention_from", encode(expiry.retention_from)},
              {"delete_with", dependents},
              {"unlink", expiry.unlink}}
      .dump();
}

void decode_periods(const std::optional<std::string>& stored, Expiry& expiry) {
  if (!stored || !stored->starts_with('{')) {
    expiry.retention = period_of(encode(stored));
    return;
  }
  const json keys = json::parse(*stored);
  expiry.retention = period_of(keys.at("retention"));
  std::vector<RetentionRule> rules;
  for (const json& rule : keys.at("rules")) rules.push_back({rule.at("where"), period_of(rule.at("retention"))});
  expiry.set_rules(std::move(rules));
  expiry.retention_from = text_of(keys.at("retention_from"));
  for (const json& each : keys.at("delete_with")) {
    expiry.delete_with.push_back({each.at("table"), each.at("on").get<decltype(Dependent::on)>(),
                                  text_of(each.at("parent")), text_of(each.at("archive_to"))});
  }
  keys.at("unlink").get_to(expiry.unlink);
}

}  // namespace ebbkeep
