#pragma once

#include <string>
#include <string_view>

namespace kvstress {

// An error or a notice as it goes to standard error, without a last line end. It may quote a
// stranger's file, so escape sequences are spelt out and megabytes are cut short. On a terminal its
// lines are wrapped; in a log they stay whole, so that they can be searched.
std::string shown_message(std::string_view message);

}  // namespace kvstress
