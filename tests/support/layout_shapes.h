#pragma once

#include <string>

#include "tests/support/site.h"

// Tables whose best compression layouts differ. Each is called `log`, and is declared by the TOML returned.
namespace ebbkeep::test {

enum class Shape {
  change_log,    ///< 12 entities; each record changes a handful of times.
  few_callers,   ///< API requests by long-lived tokens.
  many_callers,  ///< API requests by short sessions.
  sensors,       ///< Devices that report steadily, on integer time.
  tenants,       ///< Events of tenants whose sizes differ by orders of magnitude, growing over time.
};

/// `density` scales the rows in a chunk, and `span` the number of chunks; at 1 and 1 there are two million rows.
std::string create_shape(Site& site, Shape shape, double density, double span);

/// What compressing every chunk of the hypertable `log` under a layout gives. Leaves it uncompressed.
struct WholeCompression {
  double ratio = 0;
  std::int64_t bytes = 0;
  double seconds = 0;
};
WholeCompression compress_whole(Site& site, const std::string& segmentby, const std::string& orderby);

/// The pointer to a layout in the output of `advise --json`, by its `segmentby` in any order. Throws if none has it.
std::string find_layout(const Outcome& advice, const std::string& segmentby);

}  // namespace ebbkeep::test
