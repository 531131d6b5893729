// Which program this is. cmake/build_id.cmake writes the definitions.
#pragma once

#include <string_view>

namespace kvstress {

std::string_view program_version();

// A digest of the compiler and of the sources that compute records. It is the same in every clone
// of a commit, and any edit to those sources changes it.
std::string_view build_id();

}  // namespace kvstress
