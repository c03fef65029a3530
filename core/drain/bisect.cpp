#include "core/drain/bisect.h"

#include <algorithm>

namespace ebbkeep {

std::size_t bisect_failures(std::size_t count, std::size_t largest, const Attempt& attempt,
                            const std::function<bool()>& proceed) {
  std::size_t done = 0;
  std::size_t suspect_end = 0;  // While above `done`, a bad item lies before it.
  std::size_t stride = largest;
  std::size_t last_bad = 0;
  while (done < count && proceed()) {
    const bool searching = suspect_end > done;
    const std::size_t last = searching ? done + (suspect_end - done + 1) / 2 : std::min(count, done + stride);
    if (attempt(done, last)) {
      done = last;
      if (!searching) stride = std::min(largest, stride * 2);
    } else if (last - done > 1) {
      suspect_end = last;
    } else {
      // The next bad item is likely about as far off as this one was.
      stride = std::clamp<std::size_t>((last - last_bad) / 2, 1, largest);
      done = suspect_end = last_bad = last;
    }
  }
  return done;
}

}  // namespace ebbkeep
