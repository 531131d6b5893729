#include "records/bounded_line.h"

#include <array>

#include "common/error.h"
#include "common/text.h"

namespace kvstress {

bool read_record_line(std::istream& stream, std::string& line, const std::filesystem::path& file,
                      size_t line_number) {
  constexpr size_t kMaxLineBytes = size_t{64} << 20;  // A reply of a million tokens takes 12 MiB.
  std::array<char, 4096> piece;
  line.clear();
  while (true) {
    stream.getline(piece.data(), piece.size());
    const bool took_line_end = stream.good();
    const size_t count = stream.gcount() - (took_line_end ? 1 : 0);
    if (line.size() + count > kMaxLineBytes) {
      throw Error("{}, line {}: longer than the limit of {}, so it is no record; delete that line",
                  file.string(), line_number, format_bytes(kMaxLineBytes));
    }
    line.append(piece.data(), count);
    if (took_line_end) return true;
    if (stream.bad() || stream.eof()) return !stream.bad() && !line.empty();
    stream.clear();  // The piece was full.
  }
}

}  // namespace kvstress
