#include <zip.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cstdio>

#include "common/error.h"
#include "common/files.h"
#include "common/lists.h"
#include "common/text.h"
#include "datasets/read/formats.h"

namespace kvstress {
namespace {

constexpr size_t kPieceBytes = size_t{1} << 16;
constexpr uint64_t kUncheckedBytes = uint64_t{64} << 20;

void check_expansion(uint64_t packed, uint64_t unpacked, std::string_view name) {
  if (unpacked <= kUncheckedBytes || unpacked / kMaxExpansion <= packed) return;
  throw Error("{} expands to over {} times its size, the limit; if it is sound, unpack it first",
              name, kMaxExpansion);
}

class FileSource final : public ByteSource {
 public:
  explicit FileSource(const std::filesystem::path& path)
      : name_(path.string()),
        file_(path == "-" ? stdin : std::fopen(path.c_str(), "rb"),
              [](std::FILE* file) { return file == stdin ? 0 : std::fclose(file); }) {
    if (!file_) fail();
  }

 private:
  size_t produce(std::span<char> out) override {
    const size_t count = std::fread(out.data(), 1, out.size(), file_.get());
    if (std::ferror(file_.get()) != 0) fail();
    return count;
  }

  [[noreturn]] void fail() const { throw Error("cannot read {}: {}", name_, last_system_error()); }

  std::string name_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

// What gzip and zstd share: a file is one or more frames, and must not end inside one. libarchive
// will not do here: it ignores gzip's checksum, and stops in silence at a frame that is damaged.
class Decompressor : public ByteSource {
 public:
  Decompressor(std::unique_ptr<ByteSource> packed, const DataFile& file)
      : packed_(std::move(packed)), name_(file.name()) {
    std::error_code not_regular;  // The size is then the largest number.
    disk_bytes_ = std::filesystem::file_size(file.path, not_regular);
  }

 protected:
  struct Step {
    size_t taken;
    size_t written;
    bool frame_ended;
  };

  [[noreturn]] void refuse(std::string_view cause) const {
    throw Error("{}: the compressed data is damaged ({}); download the file again", name_, cause);
  }

 private:
  virtual Step step(std::string_view in, std::span<char> out) = 0;

  size_t produce(std::span<char> out) override {
    while (true) {
      if (unread_.empty()) {
        piece_.clear();
        if (!packed_->read_into(piece_) && between_frames_) return 0;
        unread_ = piece_;
      }
      if (between_frames_ && unread_.front() == '\0') {  // Padding, as from a tape's blocks.
        unread_.remove_prefix(1);
        continue;
      }
      const Step done = step(unread_, out);
      if (piece_.empty() && done.written == 0 && !done.frame_ended) refuse("it is cut off");
      unread_.remove_prefix(done.taken);
      between_frames_ = done.frame_ended;
      // Inside a zip archive, what is taken has grown once already.
      check_expansion(std::min(taken_ += done.taken, disk_bytes_), written_ += done.written, name_);
      if (done.written > 0) return done.written;
    }
  }

  std::unique_ptr<ByteSource> packed_;
  std::string name_;
  std::string piece_;
  std::string_view unread_;
  bool between_frames_ = false;
  uint64_t disk_bytes_ = 0;
  uint64_t taken_ = 0;
  uint64_t written_ = 0;
};

class GzipSource final : public Decompressor {
 public:
  GzipSource(std::unique_ptr<ByteSource> packed, const DataFile& file)
      : Decompressor(std::move(packed), file) {
    if (inflateInit2(&stream_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  }
  ~GzipSource() override { inflateEnd(&stream_); }

 private:
  Step step(std::string_view in, std::span<char> out) override {
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(in.data()));
    stream_.avail_in = static_cast<uInt>(in.size());
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      refuse(stream_.msg != nullptr ? stream_.msg : zError(status));
    }
    if (status == Z_STREAM_END) inflateReset(&stream_);
    return {in.size() - stream_.avail_in, out.size() - stream_.avail_out, status == Z_STREAM_END};
  }

  z_stream stream_{};
};

class ZstdSource final : public Decompressor {
 public:
  using Decompressor::Decompressor;

 private:
  Step step(std::string_view in, std::span<char> out) override {
    ZSTD_inBuffer input{in.data(), in.size(), 0};
    ZSTD_outBuffer output{out.data(), out.size(), 0};
    const size_t status = ZSTD_decompressStream(stream_.get(), &output, &input);
    if (ZSTD_isError(status) != 0) refuse(ZSTD_getErrorName(status));
    return {input.pos, output.pos, status == 0};
  }

  std::unique_ptr<ZSTD_DStream, size_t (*)(ZSTD_DStream*)> stream_{ZSTD_createDStream(),
                                                                   ZSTD_freeDStream};
};

bool is_zip(std::string_view start) { return start == "PK\3\4" || start == "PK\5\6"; }

using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

Archive open_archive(const std::filesystem::path& path) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), ZIP_RDONLY, &code), zip_discard);
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  throw Error("cannot read {} as a zip archive: {}; is the file complete?", path.string(), cause);
}

std::vector<std::string> members_of(zip_t* archive) {
  std::vector<std::string> members;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive, 0); ++index) {
    const char* name = zip_get_name(archive, index, 0);
    const std::string_view member = name != nullptr ? name : "/";
    if (member.ends_with('/') || member.starts_with("__MACOSX/") || member.ends_with(".DS_Store")) {
      continue;
    }
    members.emplace_back(member);
  }
  return members;
}

std::string some_of(const std::vector<std::string>& names) {
  const size_t shown = std::min<size_t>(names.size(), 20);
  return join(std::span(names).first(shown), ", ") + (shown < names.size() ? ", ..." : "");
}

std::string choose_member(const std::vector<std::string>& members, const DataFile& file) {
  const std::string archive = file.path.string();
  if (holds(members, file.member)) return file.member;
  if (holds(members, "[Content_Types].xml") || holds(members, "META-INF/manifest.xml")) {
    throw Error("{} is a spreadsheet or an office document; save it as CSV in UTF-8", archive);
  }
  if (members.empty()) throw Error("{}: the archive is empty", archive);
  std::vector<std::string> matches = members;
  if (!file.member.empty()) {
    const std::string ending = "/" + ascii_lower(file.member);
    std::erase_if(matches, [&](const std::string& name) {
      return !ascii_lower("/" + name).ends_with(ending);
    });
  }
  if (matches.size() == 1) return matches[0];
  if (matches.empty()) {
    throw Error("{} has no member {}; it holds {}", archive, file.member, some_of(members));
  }
  throw Error("{}: name one of its members, as in {}/{}; the choices are {}", archive, archive,
              matches[0], some_of(matches));
}

// Nothing is unpacked to the disk, so members' names can do no harm.
class ZipSource final : public ByteSource {
 public:
  explicit ZipSource(const DataFile& file) : name_(file.name()), archive_(open_archive(file.path)) {
    const std::string member = choose_member(members_of(archive_.get()), file);
    zip_stat_t facts;
    if (zip_stat(archive_.get(), member.c_str(), 0, &facts) == 0) {
      // The directory's sizes are only claims.
      packed_ = std::min<uint64_t>(facts.comp_size, std::filesystem::file_size(file.path));
      check_expansion(packed_, facts.size, name_);
      member_.reset(zip_fopen_index(archive_.get(), facts.index, 0));
    }
    if (!member_) throw Error("cannot read {}: {}", name_, zip_strerror(archive_.get()));
  }

 private:
  size_t produce(std::span<char> out) override {
    const zip_int64_t count = zip_fread(member_.get(), out.data(), out.size());
    if (count < 0) {
      throw Error("{}: the archive is damaged ({}); download it again", name_,
                  zip_file_strerror(member_.get()));
    }
    check_expansion(packed_, written_ += count, name_);
    return count;
  }

  std::string name_;
  Archive archive_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member_{nullptr, zip_fclose};
  uint64_t packed_ = 0;
  uint64_t written_ = 0;
};

}  // namespace

bool ByteSource::append_piece(std::string& out) {
  const size_t before = out.size();
  out.resize(before + kPieceBytes);
  out.resize(before + produce(std::span(out).subspan(before)));
  return out.size() > before;
}

bool ByteSource::read_into(std::string& out) {
  if (peeked_.empty()) return append_piece(out);
  out += peeked_;
  peeked_.clear();
  return true;
}

std::string_view ByteSource::peek(size_t count) {
  while (peeked_.size() < count && append_piece(peeked_)) {
  }
  return std::string_view(peeked_).substr(0, count);
}

std::unique_ptr<ByteSource> open_bytes(const DataFile& file) {
  std::unique_ptr<ByteSource> source = std::make_unique<FileSource>(file.path);
  refuse_git_lfs_pointer(source->peek(32), file.name());
  if (!file.member.empty() || is_zip(source->peek(4))) source = std::make_unique<ZipSource>(file);
  if (source->peek(2) == "\x1F\x8B") {
    return std::make_unique<GzipSource>(std::move(source), file);
  }
  if (source->peek(4) == "\x28\xB5\x2F\xFD") {
    return std::make_unique<ZstdSource>(std::move(source), file);
  }
  return source;
}

uint64_t least_bytes(const DataFile& file) {
  std::error_code not_regular;
  const uint64_t bytes = std::filesystem::file_size(file.path, not_regular);
  return not_regular || !file.member.empty() ? 0 : bytes;
}

bool reserve_for_longest_line(std::string& text) {
  constexpr size_t kLongBytes = size_t{16} << 20;
  constexpr size_t kRoom = kMaxDataLineBytes + 2 * kPieceBytes;
  if (text.size() < kLongBytes || text.capacity() >= kRoom) return false;
  text.reserve(kRoom);
  return true;
}

std::vector<std::string> zip_members(const std::filesystem::path& archive) {
  return members_of(open_archive(archive).get());
}

}  // namespace kvstress
