#include "core/purge/predicate.h"

#include <cstdlib>

using namespace ebbkeep;

/// Any text can be judged, and what follows a sound beginning cannot narrow its reach.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const Relation table{.columns = {{"id", "int", TimeKind::integer}, {"at", "datetime", TimeKind::local}}};
  const std::string sql(data, size);
  const PredicateReach reach = predicate_reach(sql, table);
  compares_wall_clock(sql, table);
  predicate_traits(sql, table);
  const bool sound = predicate_reach("id > 0 AND " + sql, table) >= reach &&
                     predicate_reach("EXISTS (SELECT 1) AND " + sql, table) >= PredicateReach::other_rows &&
                     predicate_reach("held(id) OR " + sql, table) == PredicateReach::anything &&
                     names_column("ID + " + sql, "id");
  if (!sound) std::abort();
  return 0;
}
