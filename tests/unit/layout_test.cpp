#include "core/model/layout.h"

#include <doctest/doctest.h>
#include <rapidcheck.h>

#include <stdexcept>

using namespace ebbkeep;

namespace {

using Names = std::vector<std::string>;
using Order = std::vector<OrderColumn>;

}  // namespace

TEST_CASE("the columns of a layout are exact names") {
  CHECK(parse_columns(R"( DeviceId,"a, ""b""" , two words)") == Names{"DeviceId", R"(a, "b")", "two words"});
  CHECK(parse_columns(" ").empty());
  CHECK(parse_order(R"(a desc, "b DESC", c ASC NULLS FIRST, "d" DESC nulls last, last)") ==
        Order{{"a", true, true}, {"b DESC"}, {"c", false, true}, {"d", true, false}, {"last"}});
  for (const std::string text : {"a,", ",a", "a,,b", "\"a", "\"a\" b", "a, a", "\"\"", "DESC"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(parse_order(text), std::invalid_argument);
  }
  CHECK(format_columns({"device_id", "Mixed", "order"}) == R"(device_id, "Mixed", "order")");
}

TEST_CASE("a printed layout reads back unchanged") {
  CHECK(rc::check([] {
    const auto name =
        rc::gen::oneOf(rc::gen::nonEmpty<std::string>(),
                       rc::gen::element<std::string>("desc", "nulls", "first", "a desc", "\"", " a", "a,b"));
    const auto names = *rc::gen::resize(8, rc::gen::unique<Names>(name));
    Order order;
    for (const auto& column : names)
      order.push_back({column, *rc::gen::arbitrary<bool>(), *rc::gen::arbitrary<bool>()});
    RC_ASSERT(parse_columns(format_columns(names)) == names);
    RC_ASSERT(parse_order(format_order(order)) == order);
  }));
}

TEST_CASE("a live layout satisfies what the server would make of the declared one") {
  const Layout live{Names{"device"}, parse_order("kind, at DESC")};
  CHECK(satisfies(live, {}, "at"));
  CHECK(satisfies(live, live, "at"));
  CHECK(satisfies(live, {.orderby = parse_order("kind")}, "at"));
  CHECK_FALSE(satisfies(live, {.orderby = parse_order("kind")}, "other"));
  CHECK_FALSE(satisfies(live, {.orderby = parse_order("kind, at")}, "at"));
  CHECK_FALSE(satisfies(live, {.segmentby = Names{}}, "at"));
  CHECK(satisfies({}, {.segmentby = Names{}}, "at"));
}
