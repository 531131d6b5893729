// The whole command line, for main() and for the Python package.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

// `words` follow the program's name. Returns the exit code, and prints any error.
int run_program(const std::vector<std::string>& words);
// The same, but errors are thrown.
int run_words(const std::vector<std::string>& words);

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
