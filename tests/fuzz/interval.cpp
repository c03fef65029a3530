#include "core/time/interval.h"

#include <cstdlib>
#include <stdexcept>

using namespace ebbkeep;

/// Any text is refused, or gives an interval that prints back to itself and can be calculated with.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  Interval interval;
  try {
    interval = parse_interval({data, size});
  } catch (const std::invalid_argument&) {
    return 0;
  }
  const Instant now{std::chrono::sys_days{std::chrono::year{2024} / 3 / 31}};
  const Duration span = now - (now - interval);
  const bool sound = parse_interval(to_string(interval)) == interval && never_shorter(interval, interval) &&
                     nominal(interval) >= Duration{} && span >= Duration{} && span <= longest(interval);
  if (!sound) std::abort();
  return 0;
}
