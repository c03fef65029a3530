#include "core/model/type_fit.h"

#include <string>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

namespace ebbkeep {

TEST_CASE("a type is narrower than one whose values it could round, cut or refuse") {
  using Pairs = std::vector<std::pair<std::string, std::string>>;
  for (const auto& [narrow, wide] : Pairs{{"integer", "bigint"},
                                          {"int(11)", "decimal(14,2)"},
                                          {"integer", "double precision"},
                                          {"numeric(10,2)", "numeric"},
                                          {"decimal(10,2)", "decimal(20,6)"},
                                          {"real", "double precision"},
                                          {"character varying(5)", "character varying(20)"},
                                          {"varchar(200)", "text"},
                                          {"date", "timestamp with time zone"},
                                          {"datetime", "datetime(6)"},
                                          {"timestamp(0) with time zone", "timestamp with time zone"},
                                          {"time", "time(6)"},
                                          {"time(0) without time zone", "time without time zone"},
                                          {"enum('a')", "enum('a','b')"},
                                          {"bigint", "text"}}) {
    const std::string shown = narrow;
    INFO(shown);
    CHECK(narrower(narrow, wide));
    CHECK((wide == "text" || !narrower(wide, narrow)));
    CHECK_FALSE(narrower(narrow, narrow));
  }
  for (const auto& [one, other] : Pairs{{"numeric(10,2)", "numeric(10,5)"},
                                        {"bigint", "double precision"},
                                        {"double(10,2)", "double"},
                                        {"money", "numeric"},
                                        {"timestamp without time zone", "timestamp with time zone"}}) {
    CHECK((narrower(one, other) && narrower(other, one)));
  }
  CHECK_FALSE(narrower("datetime(3)", "timestamp(3)"));
  CHECK_FALSE(narrower("varchar(50)", "int"));
  CHECK_FALSE(narrower("jsonb", "json"));
  CHECK_FALSE(narrower("text", "uuid"));
}

}  // namespace ebbkeep
