// Members of zip archives. Nothing is unpacked to the disk, so their names can do no harm.
#include <zip.h>

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "datasets/read/byte_source.h"

namespace kvstress {
namespace {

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
  const auto holds = [&](std::string_view name) {
    return std::find(members.begin(), members.end(), name) != members.end();
  };
  const std::string archive = file.path.string();
  if (holds(file.member)) return file.member;
  if (holds("[Content_Types].xml") || holds("META-INF/manifest.xml")) {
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

std::vector<std::string> zip_members(const std::filesystem::path& archive) {
  return members_of(open_archive(archive).get());
}

std::unique_ptr<ByteSource> open_zip_member(const DataFile& file) {
  return std::make_unique<ZipSource>(file);
}

}  // namespace kvstress
