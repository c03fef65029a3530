#include "daemon/output/json.h"

#include "core/text/text.h"
#include "core/time/format.h"
#include "daemon/output/terminal.h"

namespace ebbkeep {

void print_json(const Json& document) {
  print_raw(document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

void to_json(Json& json, const Problem& problem) {
  json = {{"fact", problem.fact}, {"remedy", problem.remedy}};
}

void to_json(Json& json, const Plan& plan) {
  Json steps = Json::array();
  for (const Step& step : plan.steps) {
    Json consequences = Json::array();
    for (const Consequence& each : step.consequences)
      consequences.push_back({{"what", each.what}, {"rows", or_null(each.rows)}});
    steps.push_back({{"kind", to_string(step.kind)},
                     {"risk", to_string(step.risk)},
                     {"summary", step.summary},
                     {"rows", or_null(step.rows)},
                     {"bytes", or_null(step.bytes)},
                     {"estimated", step.estimated},
                     {"consequences", consequences},
                     {"applied", step.applied},
                     {"command", step.applied ? Json() : Json(command_for(plan, step))},
                     {"sql", step.sql}});
  }
  json = {{"name", plan.name},
          {"form", plan.form},
          {"state", to_string(plan.state())},
          {"mechanism", to_string(plan.mechanism)},
          {"superseded", plan.superseded},
          {"problems", plan.problems},
          {"error", or_null(plan.error)},
          {"steps", steps},
          {"notes", plan.notes}};
}

Json or_null(const std::optional<Instant>& instant) {
  return instant ? Json(format_instant(*instant)) : Json();
}

Json or_null(const std::optional<Duration>& duration) {
  return duration ? Json(std::chrono::duration<double>(*duration).count()) : Json();
}

Json or_null(const std::optional<Interval>& interval) {
  return interval ? Json(to_string(*interval)) : Json();
}

}  // namespace ebbkeep
