#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "core/model/catalog.h"
#include "drivers/db/session.h"

// The record of the keys about partitions.
namespace ebbkeep::partition {

struct Settings {
  Interval interval;
  std::optional<std::string> by;
  std::int64_t ahead = 0;

  bool operator==(const Settings&) const = default;
};

std::optional<Settings> declared_settings(const TableDeclaration& declared);

/// Those last applied to each recorded table that has any.
std::map<QualifiedName, Settings> recorded_settings(Session& session, const Server& server);

/// The statement that records a table's declared settings, or that it has none.
std::string record_settings_sql(const Session& session, const Table& table);

}  // namespace ebbkeep::partition
