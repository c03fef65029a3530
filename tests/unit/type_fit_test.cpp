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

TEST_CASE("a copy keeps its values only between types that are known to") {
  using Pairs = std::vector<std::pair<std::string, std::string>>;
  for (const auto& pair : Pairs{{"real", "numeric"},
                                {"double precision", "numeric"},
                                {"float", "text"},
                                {"price", "rounded_price"},
                                {"interval", "interval(0)"},
                                {"text", "name"},
                                {"varchar(9)", "char(9)"},
                                {"character varying(9)", "character(9)"},
                                {"varchar(9)", "enum('a')"},
                                {"decimal(12,2)", "float(12,2)"},
                                {"int(11)", "float(11,0)"},
                                {"varbinary(8)", "binary(8)"},
                                {"bigint", "integer"}}) {
    INFO(pair.first, " to ", pair.second);
    CHECK_FALSE(keeps_values(pair.second, pair.first));
    CHECK(keeps_values(pair.first, pair.first));
  }
  for (const auto& pair : Pairs{{"integer", "bigint"},
                                {"integer", "double precision"},
                                {"real", "double precision"},
                                {"numeric(10,0)", "numeric(12,0)"},
                                {"char(3)", "char(9)"},
                                {"character(3)", "text"},
                                {"uuid", "text"},
                                {"enum('a')", "enum('a','b')"},
                                {"blob", "longblob"},
                                {"json", "jsonb"}}) {
    INFO(pair.first, " to ", pair.second);
    CHECK(keeps_values(pair.second, pair.first));
  }
}

}  // namespace ebbkeep
