// A data file's bytes after decompression, read piece by piece.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "datasets/data_file.h"

namespace kvstress {

class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // Appends the next piece to `out`. False, with nothing appended, only at the end.
  bool read_into(std::string& out);
  // The next `count` bytes, or all that are left, without consuming them.
  std::string_view peek(size_t count);

 private:
  // Returns how many bytes it wrote: 0 only at the end.
  virtual size_t produce(std::span<char> out) = 0;
  bool append_piece(std::string& out);

  std::string peeked_;
};

// Pipes work too, and "-" is standard input; a zip archive has to be a real file.
std::unique_ptr<ByteSource> open_bytes(const DataFile& file);

// What is known of a file's size without reading it: nothing, so 0, for a pipe or an archive's
// member.
uint64_t least_bytes(const DataFile& file);

// A string that doubles is held twice while it is copied. So a long one is given all the room that
// a line may need, which takes no memory until it is filled. True if that happened in this call.
bool reserve_for_longest_line(std::string& text);

}  // namespace kvstress
