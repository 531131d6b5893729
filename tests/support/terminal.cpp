#include "tests/support/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "tests/support/support.h"

namespace kvstress::test {

bool has_terminals() {
  const int screen = posix_openpt(O_RDWR | O_NOCTTY);
  if (screen < 0) {
    skip("there are no pseudo-terminals; is /dev/pts mounted?");
    return false;
  }
  close(screen);
  return true;
}

Terminal::Terminal(int columns) : screen_(posix_openpt(O_RDWR | O_NOCTTY)) {
  REQUIRE((screen_ >= 0 && grantpt(screen_) == 0 && unlockpt(screen_) == 0));
  const winsize size{.ws_col = static_cast<unsigned short>(columns)};
  ioctl(screen_, TIOCSWINSZ, &size);
}

Terminal::~Terminal() { close(screen_); }

int Terminal::open_line() const { return open(ptsname(screen_), O_WRONLY | O_NOCTTY); }

std::string Terminal::read_screen() const {
  std::string seen;
  std::array<char, 4096> piece;
  for (ssize_t count = 0; (count = read(screen_, piece.data(), piece.size())) > 0;) {
    seen.append(piece.data(), count);
  }
  return seen;
}

}  // namespace kvstress::test
