// The trigger that notes the application's changes.
#include <array>

#include <fmt/format.h>

#include "drivers/online/table_copy.h"

namespace ebbkeep::online {
namespace {

/// The settings that change what an immutable expression means, or how a value is printed.
constexpr std::array expression_settings{"array_nulls",
                                         "bytea_output",
                                         "DateStyle",
                                         "extra_float_digits",
                                         "IntervalStyle",
                                         "lc_monetary",
                                         "quote_all_identifiers",
                                         "standard_conforming_strings",
                                         "transform_null_equals",
                                         "xmlbinary",
                                         "xmloption"};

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
  const std::string same_generated =
      copy.definition.stored.empty() ? "true" : copy.hash("c.", false) + " = " + copy.hash("NEW.", false);
  return fmt::format(fmt::runtime(sql_file("online/capture_mirror.sql")), fmt::arg("copy", copy.destination()),
                     fmt::arg("log", copy.log()), fmt::arg("same_row", same_row), fmt::arg("only_one", only_one),
                     fmt::arg("search_path", copy.search_path), fmt::arg("columns", copy.columns()),
                     fmt::arg("new_columns", copy.columns("NEW.")), fmt::arg("same_generated", same_generated));
}

}  // namespace

void define_capture(Connection& db, const TableCopy& copy, Capture mode) {
  const bool mirroring = mode == Capture::mirroring;
  const std::string body =
      fmt::format(fmt::runtime(sql_file("online/capture.sql")), fmt::arg("log", copy.log()),
                  fmt::arg("filter", filter_block(copy)), fmt::arg("mirror", mirroring ? mirror_block(copy) : ""));
  // The function must read its body, judge a row and print it as this transaction would, whatever the application has
  // set. A custom plan visits only the row's own chunk.
  std::string settings;
  for (const std::string_view name : expression_settings) settings += fmt::format("SET {} FROM CURRENT ", name);
  db.run(fmt::format(
      "CREATE OR REPLACE FUNCTION {}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER "
      "SET search_path = pg_catalog, pg_temp {} {} AS {}",
      copy.part("capture"), settings,
      mirroring ? "SET lock_timeout = 50 SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_custom_plan"
                : "",
      db.literal(body)));
}

std::int64_t take_left_behind(Connection& db, const TableCopy& copy) {
  if (copy.left_behind.empty()) return 0;
  // Reading a row's image evaluates the checks of its domains.
  const Row judged = OwnerRights(db, copy.server, copy.relation, Access::write)
                         .rows(fmt::format(fmt::runtime(sql_file("online/judge_left.sql")),
                                           fmt::arg("left", copy.part("ebbkeep_left")),
                                           fmt::arg("row", copy.part("ebbkeep_row")), fmt::arg("stays", copy.stays())))
                         .at(0);
  if (judged["staying"].integer() > 0) throw CopyOutdated();
  return judged["rows"].integer();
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
