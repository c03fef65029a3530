#pragma once

#include <vector>

namespace ebbkeep {

template <class Item>
void append(std::vector<Item>& items, const std::vector<Item>& more) {
  items.insert(items.end(), more.begin(), more.end());
}

}  // namespace ebbkeep
