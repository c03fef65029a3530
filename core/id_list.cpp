#include "core/id_list.h"

#include <algorithm>
#include <random>

namespace ebbkeep {
namespace {

constexpr std::uint8_t continued = 0x80;

}  // namespace

void IdList::push_back(std::int64_t id) {
  std::uint64_t gap = static_cast<std::uint64_t>(id) - last_;
  for (; gap >= continued; gap >>= 7) gaps_.push_back(static_cast<std::uint8_t>(gap | continued));
  gaps_.push_back(static_cast<std::uint8_t>(gap));
  last_ = static_cast<std::uint64_t>(id);
  ++size_;
}

std::int64_t IdList::next(Cursor& cursor) const {
  for (int shift = 0;; shift += 7) {
    const std::uint64_t byte = gaps_.at(cursor.byte++);
    cursor.id += (byte % continued) << shift;
    if (byte < continued) return static_cast<std::int64_t>(cursor.id);
  }
}

std::int64_t IdList::front() const {
  Cursor cursor = first_;
  return next(cursor);
}

std::vector<std::int64_t> IdList::take(std::size_t count) {
  std::vector<std::int64_t> ids(std::min(count, size_));
  for (std::int64_t& id : ids) id = next(first_);
  size_ -= ids.size();
  return ids;
}

std::vector<std::int64_t> IdList::sample(std::size_t count) const {
  std::vector<std::int64_t> chosen;
  std::minstd_rand random{size_};
  Cursor cursor = first_;
  for (std::size_t left = size_; left > 0 && chosen.size() < count; --left) {
    const std::int64_t id = next(cursor);
    if (random() % left < count - chosen.size()) chosen.push_back(id);
  }
  return chosen;
}

}  // namespace ebbkeep
