// Standard output, which takes results, and standard error, which takes all else.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace kvstress {

// Throws if writing fails, as on a full disk. When the reader has gone, as `head` does, the text is
// dropped.
void print_result(std::string_view text);
bool is_output_closed();
// Writes a line to standard error.
void print_notice(std::string_view text);

// An error or a notice as it goes to standard error, without a last line end. It may quote a
// stranger's file, so escape sequences are spelt out and megabytes are cut short. On a terminal its
// lines are wrapped; in a log they stay whole, so that they can be searched.
std::string shown_message(std::string_view message);

// `label`, then `text` from column `indent` on, broken between words to fit the terminal's line.
std::string labelled_paragraph(std::string_view label, std::string_view text, size_t indent);

// While it lives, what commands on this thread print goes to these in place of the streams.
class OutputCapture {
 public:
  using Sink = std::function<void(std::string_view)>;

  OutputCapture(Sink on_result, Sink on_notice);
  ~OutputCapture();
  OutputCapture(const OutputCapture&) = delete;
  OutputCapture& operator=(const OutputCapture&) = delete;

  const Sink result;
  const Sink notice;

 private:
  const OutputCapture* outer_;
};

}  // namespace kvstress
