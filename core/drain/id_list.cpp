#include "core/drain/id_list.h"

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

std::int64_t IdRange::next() {
  --size_;
  for (int shift = 0;; shift += 7) {
    const std::uint64_t byte = *gaps_++;
    previous_ += (byte % continued) << shift;
    if (byte < continued) return static_cast<std::int64_t>(previous_);
  }
}

std::vector<std::int64_t> IdRange::take(std::size_t count) {
  std::vector<std::int64_t> ids(std::min(count, size_));
  for (std::int64_t& id : ids) id = next();
  return ids;
}

std::vector<std::int64_t> IdRange::sample(std::size_t count) const {
  std::vector<std::int64_t> chosen;
  std::minstd_rand random{size_};
  for (IdRange rest = *this; !rest.empty() && chosen.size() < count;) {
    const bool wanted = random() % rest.size() < count - chosen.size();
    const std::int64_t id = rest.next();
    if (wanted) chosen.push_back(id);
  }
  return chosen;
}

}  // namespace ebbkeep
