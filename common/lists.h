// Short vectors used as sets that keep their order.
#pragma once

#include <algorithm>
#include <vector>

namespace kvstress {

template <typename Item, typename Wanted>
bool holds(const std::vector<Item>& list, const Wanted& item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

template <typename Item>
void add_new(std::vector<Item>& list, const Item& item) {
  if (!holds(list, item)) list.push_back(item);
}

template <typename Item>
void add_all_new(std::vector<Item>& list, const std::vector<Item>& items) {
  for (const Item& item : items) add_new(list, item);
}

}  // namespace kvstress
