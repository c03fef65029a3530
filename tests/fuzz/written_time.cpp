#include "core/time/written_time.h"

#include <cstdlib>

#include "core/time/format.h"

using namespace ebbkeep;

/// Any text is no time, or one that prints back to itself.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string_view text(data, size);
  const auto check = [](Instant time) {
    // Rounding can carry the last moment of the year 9999 into the next.
    if (time >= std::chrono::sys_days{std::chrono::year{10000} / 1 / 1}) return;
    const std::optional<WrittenTime> again = read_iso_time(format_instant(time));
    if (!again || again->wall != time || again->offset != Duration{}) std::abort();
  };
  const bool ambiguous = has_ambiguous_date(text);
  if (const std::optional<WrittenTime> written = read_iso_time(text)) {
    if (ambiguous || std::chrono::abs(written->offset.value_or(Duration{})) >= std::chrono::days{1}) std::abort();
    check(written->wall);
  }
  for (const std::int64_t ticks_per_second : {1, 1'000'000'000}) {
    if (const std::optional<Instant> time = read_unix_time(text, ticks_per_second)) check(*time);
  }
  return 0;
}
