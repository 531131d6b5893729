// A pseudo-terminal, for tests of what people see.
#pragma once

#include <string>

namespace kvstress::test {

// False, with a note of the skip, where there are none: a chroot often lacks /dev/pts.
bool has_terminals();

class Terminal {
 public:
  explicit Terminal(int columns);
  ~Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;

  // A descriptor that writes to it. The caller closes it.
  int open_line() const;
  // All that was written, once every line is closed.
  std::string read_screen() const;

 private:
  int screen_;
};

}  // namespace kvstress::test
