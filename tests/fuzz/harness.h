// A harness feeds one family of parsers. Bad input may throw Error and nothing else, and what is
// accepted must have the properties that the harness expects.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "common/error.h"
#include "tests/fuzz/files.h"

namespace kvstress::fuzz {

struct Harness {
  // Returns whether the parsers accepted the input.
  bool (*run)(const Files& files);
  // Sound inputs, made from the fixtures. Each must be accepted.
  std::vector<Files> (*seeds)();
};

inline void expect(bool holds, const char* property) {
  if (!holds) throw std::logic_error(std::string("broken property: ") + property);
}

template <typename Action>
bool accepts(const Action& action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    expect(*error.what() != '\0', "a refusal gives its cause");
    return false;
  }
}

}  // namespace kvstress::fuzz
