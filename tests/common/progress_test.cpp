#include "common/progress.h"

#include <cstdlib>

#include "common/files.h"
#include "tests/support/support.h"
#include "tests/support/terminal.h"

namespace kvstress::test {
namespace {

void show_a_job(std::FILE* stream) {
  {
    ProgressLine line(stream);
    line.update("Job", 0.5, "a detail that is too long for a terminal of sixty columns");
    line.message("Note");
    line.update("Job", 1, "");
  }
  std::fclose(stream);
}

std::string as_seen_on_a_terminal() {
  const Terminal terminal(60);
  show_a_job(fdopen(terminal.open_line(), "w"));
  return terminal.read_screen();
}

TEST_CASE("progress in a log is plain lines") {
  const TempDir dir;
  show_a_job(std::fopen((dir.path() / "log").c_str(), "w"));
  CHECK(read_file(dir.path() / "log") ==
        "Job 50%  a detail that is too long for a terminal of sixty columns\nNote\nJob 100%\n");
}

TEST_CASE("progress on a terminal is a bar that fits, and is erased; but not under NO_COLOR") {
  if (!has_terminals()) return;
  setenv("TERM", "xterm", 1);
  setenv("NO_COLOR", "1", 1);
  CHECK(as_seen_on_a_terminal().find('\033') == std::string::npos);
  unsetenv("NO_COLOR");
  const std::string seen = as_seen_on_a_terminal();
  CHECK(contains(
      seen, "Job [\033[36m########\033[0m--------] 50%  a detail that is too long for a\033[J"));
  CHECK(contains(seen, "\r\033[JNote\r\n"));
  CHECK(seen.ends_with("\r\033[J"));
}

TEST_CASE("durations are rounded to what people read") {
  CHECK(format_duration(-1) == "0s");
  CHECK(format_duration(59.6) == "1m 00s");
  CHECK(format_duration(7800) == "2h 10m");
}

}  // namespace
}  // namespace kvstress::test
