// A task's warning that holds at one length only says so in its first words.
#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>
#include <string_view>

namespace kvstress {

constexpr std::string_view kAtLength = "at length ";

inline std::string warning_at_length(std::optional<int> length, std::string_view warning) {
  return length ? fmt::format("{}{}: {}", kAtLength, *length, warning) : std::string(warning);
}

inline bool holds_at_length(std::string_view warning, std::optional<int> length) {
  return !warning.starts_with(kAtLength) || warning.starts_with(warning_at_length(length, ""));
}

}  // namespace kvstress
