#include "tasks/sample.h"

#include <algorithm>

namespace kvstress {

std::optional<double> Sample::depth() const {
  if (needles.empty() || !text.earlier_answers.empty()) return std::nullopt;
  return needles[0].depth;
}

std::string_view cut_at_stop(std::string_view reply, std::span<const std::string> stop_strings) {
  size_t end = reply.size();
  for (const std::string& stop : stop_strings) {
    if (!stop.empty()) end = std::min(end, reply.find(stop));
  }
  return reply.substr(0, end);
}

}  // namespace kvstress
