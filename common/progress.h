// The progress of long work, for people to watch.
#pragma once

#include <chrono>
#include <cstdio>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

// Whether the stream is a terminal that may get colour and redrawn lines: NO_COLOR is unset or
// empty, and TERM is not "dumb".
bool is_rich_terminal(std::FILE* stream);

// "45s", "3m 05s", "2h 10m".
std::string format_duration(double seconds);

// Erases from the cursor's line to the end of the screen, and so all that a ProgressLine has drawn.
constexpr std::string_view kEraseProgress = "\r\033[J";

// One line with a bar, redrawn in place. Anywhere but on a rich terminal it is a plain line now and
// then, with no bar and no control characters, so that logs stay readable. Not thread-safe.
class ProgressLine {
 public:
  // Gives lines to stand below the bar. What exceeds the room is cut off.
  using Below = std::function<std::vector<std::string>(int columns, int rows)>;

  explicit ProgressLine(std::FILE* stream = stderr);
  // Erases the bar, so that an error or a table starts on a clean line.
  ~ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  // Shows "label [bar] 42% detail". `fraction` is in 0..1, or nothing when the total is unknown.
  // Cheap to call often: updates that come too fast are skipped, but never one that reaches 1.
  void update(std::string_view label, std::optional<double> fraction, std::string_view detail,
              const Below& below = {});
  // A line that stays. The next update draws the bar below it.
  void message(std::string_view text);
  // Erases the bar. The next update is shown at once.
  void clear();

 private:
  void draw(std::string_view text);

  std::FILE* stream_;
  bool rich_;
  bool is_on_screen_ = false;
  std::optional<std::chrono::steady_clock::time_point> shown_at_;
};

}  // namespace kvstress
