#include <fmt/core.h>

#include <cmath>

#include "core/text/text.h"
#include "tests/bench/bench.h"
#include "tests/support/layout_shapes.h"

namespace ebbkeep::bench {
namespace {

using namespace test;

/// Compresses the whole table under each layout that `advise` measured, and compares.
Outcome check_advice(Shape shape, double density = 1, double span = 1) {
  Site site(server(Backend::timescale), Backend::timescale);
  site.configure(create_shape(site, shape, density * static_cast<double>(scaled(1000)) / 1000, span));
  site.admin("CHECKPOINT");
  Outcome advice = site.must({"advise", "log", "--json"});
  site.must({"ensure", "--online"});
  double whole_seconds = 0;
  double worst = 0;
  for (std::size_t i = 0; i < advice.size("/layouts"); ++i) {
    const auto field = [&](const char* key) { return advice.at(fmt::format("/layouts/{}/{}", i, key)); };
    const WholeCompression whole = compress_whole(site, field("segmentby"), field("orderby"));
    const double error = std::stod(field("ratio")) / whole.ratio - 1;
    whole_seconds += whole.seconds;
    worst = std::max(worst, std::abs(error));
    note(field("segmentby") + " / " + field("orderby"),
         fmt::format("{}: ratio {:.2f}, predicted {} ({:+.0f}%); {}; {:.1f} s; lookups {}", field("verdict"),
                     whole.ratio, field("ratio"), 100 * error, format_bytes(whole.bytes), whole.seconds,
                     field("lookup_seconds")));
  }
  compare("advise", advice.seconds, "compressing under each layout", whole_seconds);
  require(worst <= 0.25, "a predicted ratio is more than 25% off");
  return advice;
}

void check_verdict(Shape shape, const std::string& column, bool accepted) {
  if (!available(Backend::timescale)) return;
  const bool chosen = check_advice(shape).at("/layouts/0/segmentby").find(column) != std::string::npos;
  require(chosen == accepted, "the verdict on " + column + " is wrong");
}

const Workload change_log{"advise/change-log", [] { check_verdict(Shape::change_log, "itemid", false); }};
const Workload few{"advise/few-callers", [] { check_verdict(Shape::few_callers, "tokenid", true); }};
const Workload many{"advise/many-callers", [] { check_verdict(Shape::many_callers, "tokenid", false); }};
const Workload sensors{"advise/sensors", [] { check_verdict(Shape::sensors, "device", true); }};
const Workload tenants{"advise/tenants", [] { check_verdict(Shape::tenants, "trace", false); }};
const Workload large{"advise/large-chunk", [] {
                       if (available(Backend::timescale)) check_advice(Shape::sensors, 30, 0.05);
                     }};

}  // namespace
}  // namespace ebbkeep::bench
