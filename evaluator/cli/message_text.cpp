#include "evaluator/cli/message_text.h"

#include <unistd.h>

#include "common/text.h"
#include "reports/escape.h"

namespace kvstress {

std::string shown_message(std::string_view message) {
  constexpr size_t kKeptAtEachEnd = 2000;
  std::string shown(message);
  if (shown.size() > 2 * kKeptAtEachEnd) {
    shown.replace(kKeptAtEachEnd, shown.size() - 2 * kKeptAtEachEnd, " [...] ");
  }
  const bool wraps = isatty(STDERR_FILENO) != 0;
  std::vector<std::string> lines;
  for (const std::string& line : split(shown, '\n')) {
    const std::string safe = printable(line);
    lines.push_back(wraps ? join(wrap_text(safe, kTerminalColumns), "\n") : safe);
  }
  return join(lines, "\n");
}

}  // namespace kvstress
