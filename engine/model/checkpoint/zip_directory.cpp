// Where the members of a zip archive lie.
#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "engine/model/checkpoint/checkpoint.h"

namespace kvstress {
namespace {

// The zip records are those of PKWARE's APPNOTE.TXT, sections 4.3 and 4.5.3.
constexpr uint64_t kEndRecordBytes = 22;
constexpr uint64_t kMaxCommentBytes = 0xFFFF;
constexpr uint64_t kLocatorBytes = 20;
constexpr uint64_t kZip64EndRecordBytes = 56;
constexpr uint64_t kEntryBytes = 46;
constexpr uint64_t kLocalHeaderBytes = 30;
constexpr uint64_t kInZip64Field = 0xFFFFFFFF;
constexpr uint64_t kZip64FieldId = 1;

struct Record {
  std::string bytes;

  uint64_t number(size_t offset, size_t width) const {
    return little_endian(std::string_view(bytes).substr(offset, width));
  }
};

Record read_record(const WeightsFile& file, uint64_t offset, uint64_t bytes,
                   std::string_view signature) {
  Record record{file.read(offset, bytes)};
  if (!record.bytes.starts_with(signature)) {
    file.refuse_as_damaged(fmt::format("it lacks a zip record at byte {}", offset));
  }
  return record;
}

FileRange find_directory(const WeightsFile& file) {
  const uint64_t tail_bytes =
      std::min(file.size(), kLocatorBytes + kEndRecordBytes + kMaxCommentBytes);
  const Record tail{file.read(file.size() - tail_bytes, tail_bytes)};
  const size_t end = tail.bytes.rfind("PK\5\6");
  if (end == std::string::npos || end + kEndRecordBytes > tail_bytes) {
    throw Error("{} is cut off: its zip directory is missing. Download it again.",
                file.path().string());
  }
  if (end < kLocatorBytes || tail.bytes.compare(end - kLocatorBytes, 4, "PK\6\7") != 0) {
    return {.offset = tail.number(end + 16, 4), .bytes = tail.number(end + 12, 4)};
  }
  const Record end64 =
      read_record(file, tail.number(end - kLocatorBytes + 8, 8), kZip64EndRecordBytes, "PK\6\6");
  return {.offset = end64.number(48, 8), .bytes = end64.number(40, 8)};
}

// Numbers too large for their fields stand in an extra field, in this order.
void widen_from_extras(const Record& extras, std::initializer_list<uint64_t*> numbers) {
  for (size_t at = 0; at + 4 <= extras.bytes.size(); at += 4 + extras.number(at + 2, 2)) {
    if (extras.number(at, 2) != kZip64FieldId) continue;
    size_t next = at + 4;
    for (uint64_t* number : numbers) {
      if (*number != kInZip64Field || next + 8 > extras.bytes.size()) continue;
      *number = extras.number(next, 8);
      next += 8;
    }
  }
}

}  // namespace

std::map<std::string, FileRange> read_zip_directory(const WeightsFile& file) {
  const FileRange directory = find_directory(file);
  file.require(directory.offset, directory.bytes);
  std::map<std::string, FileRange> members;
  size_t entries = 0;
  for (uint64_t at = directory.offset; at < directory.offset + directory.bytes;) {
    check_tensor_count(file, ++entries);  // All but a few hold a tensor each.
    const Record entry = read_record(file, at, kEntryBytes, "PK\1\2");
    const std::string name = file.read(at + kEntryBytes, entry.number(28, 2));
    const Record extras{file.read(at + kEntryBytes + name.size(), entry.number(30, 2))};
    at += kEntryBytes + name.size() + extras.bytes.size() + entry.number(32, 2);
    if (entry.number(10, 2) != 0) {
      throw Error("{} has been repacked: {} in it is compressed. Save the model again.",
                  file.path().string(), replace_invalid_utf8(name));
    }
    uint64_t bytes = entry.number(24, 4);
    uint64_t packed_bytes = entry.number(20, 4);
    uint64_t header_offset = entry.number(42, 4);
    widen_from_extras(extras, {&bytes, &packed_bytes, &header_offset});

    const Record header = read_record(file, header_offset, kLocalHeaderBytes, "PK\3\4");
    const uint64_t offset =
        header_offset + kLocalHeaderBytes + header.number(26, 2) + header.number(28, 2);
    file.require(offset, bytes);
    members[name] = {offset, bytes};
  }
  return members;
}

}  // namespace kvstress
