#include <cerrno>
#include <cstdio>
#include <utility>

#include "common/error.h"
#include "common/files.h"
#include "evaluator/cli/closed_output.h"
#include "evaluator/cli/command.h"
#include "evaluator/cli/message_text.h"
#include "evaluator/cli/program.h"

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

void refuse_closed_output(std::string_view advice) {
  if (!is_output_closed()) return;
  throw Error("standard output was closed before the whole result was written; {}", advice);
}

void print_notice(std::string_view text) {
  if (capture != nullptr) return capture->notice(text);
  std::fprintf(stderr, "%s\n", shown_message(text).c_str());
}

}  // namespace kvstress
