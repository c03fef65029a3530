#include "drivers/diagnosis/pramnos.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "core/text/ascii.h"
#include "drivers/catalog/inspect.h"

namespace ebbkeep {
namespace {

void convert(FrameworkPolicy& policy) {
  if (policy.type != "retention" && !policy.refreshes()) return;
  const auto config = nlohmann::json::parse(policy.config, nullptr, false);
  if (!config.is_object()) return;
  for (const auto key : split_at(
           policy.refreshes() ? "start_offset end_offset schedule_interval" : "time_column interval batch max_batches",
           ' ')) {
    const auto value = config.value(std::string{key}, nlohmann::json{});
    const std::string ours{key == "interval" ? "retention" : key};
    if (value.is_number_integer()) {
      policy.settings.emplace_back(ours, value.get<std::int64_t>());
    } else if (value.is_string()) {
      policy.settings.emplace_back(ours, value.get<std::string>());
    }
  }
}

/// The declarable name and the relation of one of Pramnos's own tables. Older installations have no schema for them.
std::optional<std::pair<std::string, Relation>> find_pramnos_table(Session& session, const Server& server,
                                                                   const std::string& table) {
  const std::vector names{"pramnos." + table, table};
  const auto place = [&](const std::string& name) { return session.locate(name); };
  auto relations = observe(session, server, {place(names[0]), place(names[1])});
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (relations[i].exists()) return std::pair{names[i], std::move(relations[i])};
  }
  return std::nullopt;
}

}  // namespace

std::vector<FrameworkPolicy> read_framework_policies(Session& session, const Server& server) {
  const auto table = find_pramnos_table(session, server, "framework_policies");
  if (!table) return {};
  std::vector<FrameworkPolicy> policies;
  for (const Row& row : session.db.rows(
           fmt::format("SELECT policy_type, target, enabled, config FROM {} ORDER BY target, enabled DESC, policy_type",
                       session.db.quote(table->second.name)))) {
    const auto text = [&](std::string_view column) { return row[column].maybe_text().value_or(""); };
    convert(policies.emplace_back(
        FrameworkPolicy{text("policy_type"), text("target"), row["enabled"].flag(), text("config")}));
  }
  return policies;
}

std::optional<std::string> find_pramnos_queue(Session& session, const Server& server) {
  const auto table = find_pramnos_table(session, server, "deferredwrites");
  if (!table || table->second.name.schema == "ebbkeep" || table->second.column("targetdate") == nullptr)
    return std::nullopt;
  return table->first;
}

}  // namespace ebbkeep
