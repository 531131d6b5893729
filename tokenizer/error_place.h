#pragma once

#include <string_view>

#include "common/error.h"

namespace kvstress {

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
