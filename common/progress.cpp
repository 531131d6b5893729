#include "common/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "common/text.h"
#include "common/unicode.h"

namespace kvstress {
namespace {

constexpr std::chrono::milliseconds kRedrawEvery{100};
constexpr std::chrono::milliseconds kLogEvery{15'000};
constexpr int kBarCells = 16;

winsize terminal_size(std::FILE* stream) {
  winsize size{};
  ioctl(fileno(stream), TIOCGWINSZ, &size);
  if (size.ws_col == 0) size.ws_col = 80;
  if (size.ws_row == 0) size.ws_row = 24;
  return size;
}

// The screen then belongs to the shell, or to another job.
bool is_in_background(std::FILE* stream) {
  const pid_t owner = tcgetpgrp(fileno(stream));
  return owner > 0 && owner != getpgrp();
}

// Takes as much of the text as fits in `columns`, and subtracts that. A line that wrapped could not
// be redrawn.
std::string take_columns(std::string_view text, int& columns) {
  std::string taken;
  while (!text.empty()) {
    const CodePoint next = decode_utf8(text);
    const int width = columns_of(next.value);
    if (width > columns) break;
    columns -= width;
    append_utf8(taken, next.value < ' ' ? ' ' : next.value);
    text.remove_prefix(next.bytes);
  }
  return taken;
}

// The cursor ends on an empty line above the block. So no count of lines has to survive a resize,
// and what the terminal echoes, such as ^C, lands on nothing.
std::string block_of(const std::string& bar, const std::vector<std::string>& lines, int columns) {
  std::string block = "\r\033[K\033[?7l\n" + bar;
  for (const std::string& line : lines) {
    int room = columns;
    block += "\033[K\n" + take_columns(line, room);
  }
  return fmt::format("{}\033[J\033[?7h\033[{}A\r", block, lines.size() + 1);
}

}  // namespace

bool is_rich_terminal(std::FILE* stream) {
  const char* no_color = std::getenv("NO_COLOR");
  const char* term = std::getenv("TERM");
  return isatty(fileno(stream)) != 0 && (no_color == nullptr || *no_color == '\0') &&
         (term == nullptr || std::string_view(term) != "dumb");
}

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(seconds > 0 ? std::min(seconds + 0.5, 1e12) : 0);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
}

ProgressLine::ProgressLine(std::FILE* stream) : stream_(stream), rich_(is_rich_terminal(stream)) {}

ProgressLine::~ProgressLine() { clear(); }

void ProgressLine::update(std::string_view label, std::optional<double> fraction,
                          std::string_view detail, const Below& below) {
  const double share = fraction && *fraction > 0 ? std::min(*fraction, 1.0) : 0;
  const auto now = std::chrono::steady_clock::now();
  if (shown_at_ && share < 1 && now - *shown_at_ < (rich_ ? kRedrawEvery : kLogEvery)) return;
  shown_at_ = now;

  std::string tail = fraction ? fmt::format(" {}%", static_cast<int>(share * 100)) : "";
  if (!detail.empty()) tail += fmt::format("  {}", detail);
  const winsize size = terminal_size(stream_);
  if (!rich_) {
    int columns = isatty(fileno(stream_)) != 0 ? size.ws_col : INT_MAX;
    draw(take_columns(fmt::format("{}{}", label, tail), columns) + '\n');
    return;
  }
  is_on_screen_ = !is_in_background(stream_);
  if (!is_on_screen_) return;
  int columns = size.ws_col - 1;
  std::string bar = take_columns(label, columns);
  // Beside a table, the detail says more than the bar.
  if (fraction && columns > (below ? kBarCells + 3 + std::ssize(tail) : 2 * kBarCells)) {
    const auto filled = static_cast<size_t>(share * kBarCells);
    bar += fmt::format(" [\033[36m{}\033[0m{}]", std::string(filled, '#'),
                       std::string(kBarCells - filled, '-'));
    columns -= kBarCells + 3;
  }
  bar += take_columns(tail, columns);
  if (const int rows = size.ws_row - 2; below && rows > 0) {
    std::vector<std::string> lines = below(size.ws_col - 1, rows);
    lines.resize(std::min<size_t>(lines.size(), rows));
    draw(block_of(bar, lines, size.ws_col - 1));
  } else {
    draw("\r" + bar + "\033[J");
  }
}

void ProgressLine::message(std::string_view text) {
  if (rich_) clear();
  draw(fmt::format("{}\n", text));
}

void ProgressLine::clear() {
  if (is_on_screen_ && !is_in_background(stream_)) draw(kEraseProgress);
  is_on_screen_ = false;
  shown_at_.reset();
}

// A closed stream must not end the work that it reports on, so failures are ignored.
void ProgressLine::draw(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stream_);
  std::fflush(stream_);
}

}  // namespace kvstress
