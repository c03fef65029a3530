#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/archive/columns.h"
#include "core/archive/layout.h"
#include "core/model/endpoint.h"
#include "core/time/interval.h"

namespace ebbkeep::archive {

/// What a file holds: enough to check it and to restore it without the original database.
struct Manifest {
  FileName name;
  std::string database;
  std::string table;
  Dialect dialect = Dialect::postgres;
  std::string time_column;
  std::vector<ArchivedColumn> columns;
  std::int64_t rows = 0;
  Instant oldest;  ///< No row's time lies outside these two.
  Instant newest;
  std::int64_t bytes = 0;
  std::string sha256;
};

std::string to_json(const Manifest& manifest);
/// Throws std::runtime_error, naming the cause, for a damaged manifest or one of a later format.
Manifest parse_manifest(const std::string& json);

}  // namespace ebbkeep::archive
