#include "core/purge/predicate.h"

#include <string>

#include <doctest/doctest.h>

namespace ebbkeep {

TEST_CASE("SQL mentions a name as whole words, in any case or quoting") {
  const Words words(R"(EXISTS (SELECT FROM "Legal Holds" h WHERE to_jsonb(h) ->> 'job_id' = $1))");
  for (const char* name : {"legal holds", "JOB_ID", "h"}) CHECK(words.mention(name));
  for (const char* name : {"job", "hold", "legal aid"}) CHECK_FALSE(words.mention(name));
}

TEST_CASE("SQL compares the session's wall clock unless each clock or each column is given a zone") {
  const Relation table{.columns = {{.name = "at", .time_kind = TimeKind::local},
                                   {.name = "until", .time_kind = TimeKind::local},
                                   {.name = "expires", .time_kind = TimeKind::instant},
                                   {.name = "zone"},
                                   {.name = "age"}}};
  for (const std::string sql :
       {"until > now()", "until > now() OR zone = 'eu'", "until > statement_timestamp()", "until > clock_timestamp()",
        "until > transaction_timestamp()", "until > 'now'", "age(until) < interval '1 day'",
        "unix_timestamp(until) > unix_timestamp()", "until > now()::timestamp without time zone",
        "until > now() AT TIME ZONE 'UTC' OR at > now()", "EXISTS (SELECT FROM h WHERE ends > current_date)"}) {
    INFO(sql);
    CHECK(compares_wall_clock(sql, table));
  }
  for (const std::string sql :
       {"expires > now()", "until > at AND age > 3", "until > now() AT TIME ZONE 'UTC'", "until > utc_timestamp()",
        "at AT TIME ZONE 'UTC' BETWEEN now() AND now() + interval '1 day'",
        "EXISTS (SELECT 1 FROM h WHERE ends > unix_timestamp())"}) {
    INFO(sql);
    CHECK_FALSE(compares_wall_clock(sql, table));
  }
}

}  // namespace ebbkeep
