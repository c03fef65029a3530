#include "core/text/sql_words.h"

#include <doctest/doctest.h>

#include "core/text/text.h"

using namespace ebbkeep;

TEST_CASE("only bare calls of the given functions are qualified") {
  // `@` marks each place where the schema belongs.
  for (const char* marked : {
           "SELECT @count(x), @LENGTH(@length(y)), other(z), s.count(x), \"count\"(x), t.length, recount(x)",
           "SELECT 'count(x)', 'it''s count(x)', @count('--'), @count(\"a\"\"count(\"), @count($1)",
           R"(SELECT E'\' count(x) \\', @count(x), e'''count(x)', @count(y))",
           "SELECT $$count(x)$$, $a$ $$ count(x) $a$, a$b$, @count(x), $1,$2,@count(y)",
           "SELECT 1 -- it's count(x)\n, @count(x) /* /* ' */ count(x) */, @count(y)",
           "WITH count(a) AS (SELECT 1) INSERT INTO length(a) SELECT @count(a) FROM t AS count(a), u count (b)",
           R"(SELECT @count(x), 'a\', count(x), ' count(x)')",
           "SELECT FROM unnest(a, b), @unnest(ARRAY[a, f(b, c)]), d",
           "SELECT @count(x), 'never closed count(x)",
       }) {
    CHECK(qualify_calls(replace_all(marked, "@", ""), {"count", "length", "unnest"}) ==
          replace_all(marked, "@", "pg_catalog."));
  }
}

TEST_CASE("possible calls include those in strings, and leave out those in pg_catalog") {
  CHECK(possible_calls(R"((pg_catalog.a(1), B (2), 'c(3)', s."d"(4), (5)))") == FunctionNames{"b", "c", "d"});
}

TEST_CASE("a user's name is a quoted one outside ebbkeep's schema") {
  CHECK(names_users_table(R"(SELECT FROM "ebbkeep"."runs", "public"."t")"));
  CHECK(names_users_table(R"(SELECT "ebbkeep" FROM t)"));
  CHECK_FALSE(names_users_table(R"(SELECT '"t"' FROM "ebbkeep"."runs" -- "t")"));
}

TEST_CASE("a table that a statement changes is a user's even without quotes") {
  CHECK(names_users_table("WITH q AS (TABLE ebbkeep.runs) INSERT INTO public.t AS t TABLE q"));
  CHECK(names_users_table("update only app.t set n = 1"));
  CHECK(names_users_table("DELETE FROM ONLY app.t"));
  CHECK_FALSE(names_users_table("DELETE FROM ebbkeep.runs WHERE EXISTS (SELECT FROM pg_catalog.pg_class FOR UPDATE)"));
}
