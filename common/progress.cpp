#include "common/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <utility>

#include "common/text.h"
#include "common/unicode.h"

namespace kvstress {
namespace {

constexpr std::chrono::milliseconds kRedrawEvery{100};
constexpr std::chrono::milliseconds kLogEvery{15'000};
constexpr int kBarCells = 16;

int terminal_columns(std::FILE* stream) {
  winsize size{};
  return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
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

// A check may have to wait for the host's own threads.
constexpr std::chrono::milliseconds kCheckEvery{100};

thread_local std::function<void()> current_check;
thread_local std::chrono::steady_clock::time_point next_check;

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
                          std::string_view detail) {
  const double share = fraction && *fraction > 0 ? std::min(*fraction, 1.0) : 0;
  const auto now = std::chrono::steady_clock::now();
  if (shown_at_ && share < 1 && now - *shown_at_ < (rich_ ? kRedrawEvery : kLogEvery)) return;
  shown_at_ = now;

  std::string tail = fraction ? fmt::format(" {}%", static_cast<int>(share * 100)) : "";
  if (!detail.empty()) tail += fmt::format("  {}", detail);
  if (!rich_) {
    int columns = isatty(fileno(stream_)) != 0 ? terminal_columns(stream_) : INT_MAX;
    draw(take_columns(fmt::format("{}{}", label, tail), columns) + '\n');
    return;
  }
  int columns = terminal_columns(stream_) - 1;
  on_screen_ = take_columns(label, columns);
  if (fraction && columns > 2 * kBarCells) {
    const auto filled = static_cast<size_t>(share * kBarCells);
    on_screen_ += fmt::format(" [\033[36m{}\033[0m{}]", std::string(filled, '#'),
                              std::string(kBarCells - filled, '-'));
    columns -= kBarCells + 3;
  }
  on_screen_ += take_columns(tail, columns);
  draw("\r" + on_screen_ + "\033[K");
}

void ProgressLine::message(std::string_view text) {
  draw(fmt::format("{}{}\n{}", on_screen_.empty() ? "" : "\r\033[K", text, on_screen_));
}

void ProgressLine::clear() {
  if (!on_screen_.empty()) draw("\r\033[K");
  on_screen_.clear();
  shown_at_.reset();
}

// A closed stream must not end the work that it reports on, so failures are ignored.
void ProgressLine::draw(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stream_);
  std::fflush(stream_);
}

InterruptionScope::InterruptionScope(std::function<void()> check)
    : outer_(std::exchange(current_check, std::move(check))) {}

InterruptionScope::~InterruptionScope() { current_check = std::move(outer_); }

void check_interruption() {
  if (!current_check || std::chrono::steady_clock::now() < next_check) return;
  // A copy, as the check may itself open a scope.
  const std::function<void()> check = current_check;
  check();
  next_check = std::chrono::steady_clock::now() + kCheckEvery;
}

}  // namespace kvstress
