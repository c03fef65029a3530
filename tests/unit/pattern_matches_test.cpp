#include <doctest/doctest.h>

#include "core/model/pattern_matches.h"

using namespace ebbkeep;

namespace {

using Names = std::vector<std::string>;

Config with_patterns(Dialect dialect, const Names& patterns) {
  Config config;
  config.database.dialect = dialect;
  for (const std::string& pattern : patterns) config.patterns.push_back({.name = pattern, .pattern = pattern});
  return config;
}

Names matches(const Config& config, const TableListing& listing) {
  Names names;
  for (const TableDeclaration& table : add_pattern_matches(config, listing).config.tables) {
    if (!table.pattern.empty()) names.push_back(table.name);
  }
  return names;
}

}  // namespace

TEST_CASE("a pattern without a schema matches on the search path, after the table prefix") {
  Config config = with_patterns(Dialect::postgres, {"log_*", "t*.events"});
  config.table_prefix = "p_";
  CHECK(matches(config, {{{{"public", "p_log_a"}},
                          {{"public", "log_b"}},
                          {{"hidden", "p_log_c"}, false},
                          {{"public", "p_log_d.e"}},
                          {{"t1", "events"}, false},
                          {{"t2", "p_events"}, false},
                          {{"t.3", "events"}, false}}}) == Names{"log_a", "t1.events"});
}

TEST_CASE("on MySQL a pattern matches flattened names, and gives them their dot back") {
  Config config = with_patterns(Dialect::mysql, {"Tenant_*.events"});
  config.table_prefix = "p_";
  TableListing listing{{{{"", "p_Tenant_a_b_events"}}, {{"", "p_tenant_c_events"}}, {{"", "Tenant_d_events"}}}};
  CHECK(matches(config, listing) == Names{"Tenant_a_b.events"});
  listing.folds_names = true;
  CHECK(matches(config, listing) == Names{"tenant_c.events"});
}

TEST_CASE("a pattern leaves out what is declared, disabled, an archive, an aggregate, a queue or ebbkeep's own") {
  Config config = with_patterns(Dialect::postgres, {"*.*"});
  config.patterns[0].expiry.archive_to = "cold_*.*";
  config.tables.push_back({.name = "declared", .expiry = {.delete_with = {{.archive_to = "public.child_archive"}}}});
  config.disabled_tables = {"disabled", "test_*.*"};
  config.aggregates.push_back({"hourly"});
  config.queue.table = "public.late";
  TableListing listing{.aggregates = {{"public", "former_rollup"}}, .in_force = {{.archive_to = "former_archive"}}};
  for (const char* name : {"declared", "child_archive", "disabled", "hourly", "late", "deferredwrites", "former_rollup",
                           "former_archive", "events_ebbkeep_old", "events"}) {
    listing.tables.push_back({{"public", name}});
  }
  for (const char* schema : {"cold_public", "test_1", "ebbkeep"}) listing.tables.push_back({{schema, "events"}, false});
  listing.tables.push_back({{"other", "disabled"}, false});
  CHECK(matches(config, listing) == Names{"other.disabled", "public.events"});
}

TEST_CASE("a table that two patterns match stays undeclared") {
  const auto matched = add_pattern_matches(with_patterns(Dialect::postgres, {"a*", "public.*b"}),
                                           {{{{"public", "ab"}}, {{"public", "ac"}}}});
  REQUIRE(matched.config.tables.size() == 1);
  CHECK(matched.config.tables[0].name == "ac");
  REQUIRE(matched.ambiguous.size() == 1);
  CHECK(matched.ambiguous[0].name == "ab");
}

TEST_CASE("the names in a pattern's keys take what its stars matched") {
  Config config = with_patterns(Dialect::postgres, {"t_*.jobs_*"});
  config.patterns[0].expiry = {
      .archive_to = "cold.jobs_*_*", .delete_with = {{"t_*.steps_*"}, {"shared"}}, .unlink = {"t_*.jobs_*.previous"}};
  config.tables.emplace_back(config.patterns[0]).name = "t_own.jobs_";
  const Config matched = add_pattern_matches(config, {{{{"t_a_b", "jobs_2"}, false}}}).config;
  CHECK(matched.table("t_a_b.jobs_2")->expiry == Expiry{.archive_to = "cold.jobs_a_b_2",
                                                        .delete_with = {{"t_a_b.steps_2"}, {"shared"}},
                                                        .unlink = {"t_a_b.jobs_2.previous"}});
  CHECK(matched.table("t_own.jobs_")->expiry.delete_with[0].table == "t_own.steps_");
}

TEST_CASE("output groups only the tables of one pattern that are alike") {
  Config config;
  config.tables = {
      {"a"}, {"b"}, {.name = "t1", .pattern = "t*"}, {.name = "t2", .pattern = "t*"}, {.name = "t3", .pattern = "t*"}};
  Names headings;
  for (const TableGroup& group :
       group_by_pattern(config, {{"a", "ok"}, {"b", "ok"}, {"t1", "ok"}, {"t2", "blocked"}, {"t3", "ok"}})) {
    headings.push_back(group.heading);
  }
  CHECK(headings == Names{"a", "b", "t* (2 tables)", "t2"});
}
