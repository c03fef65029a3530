// The trigger that notes the application's changes.
#include <fmt/format.h>

#include "drivers/online/table_copy.h"

namespace ebbkeep::online {
namespace {

std::string filter_block(const TableCopy& copy) {
  if (copy.left_behind.empty()) return "";
  return fmt::format(fmt::runtime(sql_file("online/capture_filter.sql")), fmt::arg("left_behind", copy.left_behind),
                     fmt::arg("left", copy.part("ebbkeep_left")));
}

std::string mirror_block(const TableCopy& copy) {
  const std::string same_row = copy.same_row("OLD.");
  // Equal rows share a chunk, so a ctid picks one of them.
  const std::string only_one =
      copy.definition.key.empty()
          ? fmt::format("AND c.ctid = (SELECT c.ctid FROM {} c WHERE {} LIMIT 1)", copy.destination(), same_row)
          : "";
  return fmt::format(fmt::runtime(sql_file("online/capture_mirror.sql")), fmt::arg("copy", copy.destination()),
                     fmt::arg("log", copy.log()), fmt::arg("same_row", same_row), fmt::arg("only_one", only_one),
                     fmt::arg("search_path", copy.search_path), fmt::arg("columns", copy.columns()),
                     fmt::arg("new_columns", copy.columns("NEW.")));
}

}  // namespace

void define_capture(Connection& db, const TableCopy& copy, Capture mode) {
  const bool mirroring = mode == Capture::mirroring;
  const std::string body =
      fmt::format(fmt::runtime(sql_file("online/capture.sql")), fmt::arg("log", copy.log()),
                  fmt::arg("filter", filter_block(copy)), fmt::arg("mirror", mirroring ? mirror_block(copy) : ""));
  // The styles are those in which a row's text reads back exactly. A custom plan visits only the row's own chunk.
  db.run(fmt::format(
      "CREATE OR REPLACE FUNCTION {}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER "
      "SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres "
      "SET extra_float_digits = 3 SET lc_monetary = 'C' {} AS {}",
      copy.part("capture"),
      mirroring ? "SET lock_timeout = 50 SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_custom_plan"
                : "",
      db.literal(body)));
}

bool is_mirroring(Connection& db, const TableCopy& copy) {
  return db
      .value("SELECT 'enable_seqscan=off' = ANY (proconfig) FROM pg_proc WHERE oid = to_regprocedure($1)",
             {copy.part("capture") + "()"})
      .flag();
}

bool log_is_empty(Connection& db, const TableCopy& copy) {
  return db.rows("SELECT FROM " + copy.log() + " ORDER BY place LIMIT 1").empty();
}

}  // namespace ebbkeep::online
