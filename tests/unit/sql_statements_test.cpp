#include "core/text/sql_statements.h"

#include <doctest/doctest.h>

using namespace ebbkeep;
using Statements = std::vector<std::string_view>;

TEST_CASE("MySQL text is cut only at semicolons outside quotes and comments") {
  CHECK(mysql_statements(" COMMIT; DO 1 ;\n", true) == Statements{"COMMIT", "DO 1"});
  for (const std::string_view whole : {R"(DO 'a;''b;', "c;", `d;\`)", "DO 1 -- it's; so\n+ 2", "DO 1 # it's; so\n+ 2",
                                       "DO /*/ it's; */ 1", R"(DO 'a\';b')", "DO 'open; ", "DO /* open;"}) {
    CHECK(mysql_statements(whole, true).size() == 1);
  }
  CHECK(mysql_statements("DO 1--1; DO 2", true) == Statements{"DO 1--1", "DO 2"});
  CHECK(mysql_statements(R"(DO 'a\'; DO 'b')", false) == Statements{R"(DO 'a\')", "DO 'b'"});
}
