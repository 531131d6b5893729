#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string_view>
#include <utility>

namespace kvstress {

// Bad usage, bad input or a run that cannot finish: the program prints it and exits 2. The message
// names the file, the place and the cause, and says what to do. Our own bugs use assert instead.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Runs `action`, and puts `place` before the message of any Error that it throws.
template <typename Action>
auto within(std::string_view place, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    throw Error("{}: {}", place, error.what());
  }
}

}  // namespace kvstress
