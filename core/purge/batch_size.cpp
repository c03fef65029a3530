#include "core/purge/batch_size.h"

#include <algorithm>

namespace ebbkeep {
namespace {

constexpr std::int64_t small_start = 16;
constexpr std::int64_t step = 4;

}  // namespace

void BatchSize::start_small() {
  if (!last_) rows_ = std::min(rows_, small_start);
}

void BatchSize::too_heavy(std::int64_t rows) {
  light_ = std::min(light_, std::max<std::int64_t>(rows / 2, 1));
  rows_ = std::min(rows_, light_);
}

void BatchSize::finished(std::int64_t rows, Duration took) {
  took = std::max(took, Duration{1});
  // When far fewer rows took as long, the cost is not in the rows, and shrinking would only multiply it.
  if (last_ && last_->took > aim_ && took > aim_ && rows * 2 <= std::max<std::int64_t>(last_->rows, 2) &&
      took * 4 >= last_->took * 3) {
    aim_ = std::min(ceiling_, took * 2);
  }
  last_ = Timing{rows, took};
  const std::int64_t fitting = rows * aim_.count() / took.count();
  if (took > aim_) {
    rows_ = std::clamp<std::int64_t>(fitting, 1, std::max<std::int64_t>(rows_ / 2, 1));
  } else {
    if (light_ < most_) light_ += light_ / 16 + 1;
    rows_ = std::clamp(fitting, rows_, std::min({most_, light_, rows_ * step}));
  }
}

bool BatchSize::timed_out(Duration took) {
  ceiling_ = took / 2;
  aim_ = std::min(aim_, ceiling_);
  if (rows_ == 1) return false;
  rows_ = std::max<std::int64_t>(rows_ / step, 1);
  return true;
}

}  // namespace ebbkeep
