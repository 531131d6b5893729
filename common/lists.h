// Short vectors: as sets that keep their order, and as tables whose rows have names.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

bool holds(const auto& list, const auto& item) {
  return std::find(std::begin(list), std::end(list), item) != std::end(list);
}

template <typename Item>
void add_new(std::vector<Item>& list, const Item& item) {
  if (!holds(list, item)) list.push_back(item);
}

template <typename Item>
void add_all_new(std::vector<Item>& list, const std::vector<Item>& items) {
  for (const Item& item : items) add_new(list, item);
}

// What `make` gives for each item.
auto list_of(const auto& items, const auto& make) {
  std::vector<decltype(make(*items.begin()))> list;
  list.reserve(items.size());
  for (const auto& item : items) list.push_back(make(item));
  return list;
}

std::vector<std::string> names_in(const auto& rows) {
  return list_of(rows, [](const auto& row) { return std::string(row.name); });
}

// Null if no row has that name.
auto* find_named(auto&& rows, std::string_view name) {
  const auto row = std::ranges::find_if(rows, [&](const auto& one) { return one.name == name; });
  return row == rows.end() ? nullptr : &*row;
}

}  // namespace kvstress
