#include "evaluator/cli/terminal.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "common/error.h"
#include "common/files.h"
#include "common/text.h"
#include "reports/escape.h"

namespace kvstress {
namespace {

thread_local const OutputCapture* capture = nullptr;

}  // namespace

OutputCapture::OutputCapture(Sink on_result, Sink on_notice)
    : result(std::move(on_result)),
      notice(std::move(on_notice)),
      outer_(std::exchange(capture, this)) {}

OutputCapture::~OutputCapture() { capture = outer_; }

void print_result(std::string_view text) {
  if (capture != nullptr) return capture->result(text);
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    if (errno == EPIPE) return;
    throw Error("cannot write to standard output: {}", last_system_error());
  }
}

// Any other failure has been thrown.
bool is_output_closed() { return capture == nullptr && std::ferror(stdout) != 0; }

void print_notice(std::string_view text) {
  if (capture != nullptr) return capture->notice(text);
  std::fprintf(stderr, "%s\n", shown_message(text).c_str());
}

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

std::string labelled_paragraph(std::string_view label, std::string_view text, size_t indent) {
  std::string done;
  std::string prefix(label);
  if (!label.empty() && label.size() + 2 > indent) done = std::exchange(prefix, "") + '\n';
  prefix.resize(indent, ' ');
  done += terminal_paragraph(prefix, text);
  return done.substr(0, done.find_last_not_of(" \n") + 1) + '\n';
}

}  // namespace kvstress
