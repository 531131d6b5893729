// When the reader of standard output has gone, as `head` does, print_result() drops its text.
#pragma once

#include <string_view>

namespace kvstress {

bool is_output_closed();
// For a result that took work and is kept nowhere else. `advice` says how to keep it next time.
void refuse_closed_output(std::string_view advice);

}  // namespace kvstress
