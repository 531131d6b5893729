// Reads what `--filler` names, so that the same words give the same text however they were saved.
#include "datasets/filler.h"

#include <algorithm>

#include "common/error.h"
#include "common/files.h"
#include "common/text.h"
#include "datasets/hub.h"
#include "datasets/read/formats.h"
#include "datasets/records.h"
#include "datasets/splits.h"

namespace kvstress {
namespace {

void check_filler_size(uint64_t bytes, std::string_view source) {
  if (bytes <= kMaxDataTextBytes) return;
  throw Error("{}: more than {} of filler; a part of the file is enough", source,
              format_bytes(kMaxDataTextBytes));
}

// Gathers words into paragraphs.
class Paragraphs {
 public:
  explicit Paragraphs(std::string source) : source_(std::move(source)) {}

  void add_words(std::string_view line) {
    for (const char c : line) {
      if (static_cast<unsigned char>(c) <= ' ') {
        end_word();
        continue;
      }
      if (!gap_.empty() && !text_.empty()) text_ += gap_;
      gap_ = {};
      text_ += c;
    }
    end_word();
    check_filler_size(text_.size(), source_);
  }
  void end_paragraph() { gap_ = "\n\n"; }
  void clear() { text_.clear(); }
  std::string take() { return std::move(text_); }

 private:
  void end_word() {
    if (gap_.empty()) gap_ = " ";
  }

  std::string source_;
  std::string text_;
  std::string_view gap_;  // What goes before the next word.
};

enum class GutenbergMark { kNone, kStart, kEnd };

// "*** START OF THE PROJECT GUTENBERG EBOOK ... ***", and the like. Older books put a plain
// "End of Project Gutenberg's ..." line before the starred one.
GutenbergMark gutenberg_mark(std::string_view line) {
  constexpr size_t kOpeningBytes = 48;
  const size_t first = std::min(line.find_first_not_of("* "), line.size());
  const std::string opening = ascii_lower(line.substr(first, kOpeningBytes));
  if (opening.find("project gutenberg") == std::string::npos) return GutenbergMark::kNone;
  if (opening.starts_with("start of")) return GutenbergMark::kStart;
  return opening.starts_with("end of") ? GutenbergMark::kEnd : GutenbergMark::kNone;
}

// A file may hold several books, so text after a footer counts again from the next header.
void add_lines(std::string_view first_line, LineReader& lines, Paragraphs& paragraphs) {
  // Hard-wrapped lines are shorter than this. A longer line is a paragraph of its own.
  constexpr size_t kLongestWrappedLine = 160;
  bool in_footer = false;
  bool seen_header = false;
  bool in_start_mark = false;  // A long title runs on to the line with the closing stars.
  for (std::optional<std::string_view> next = first_line; next; next = lines.next()) {
    const std::string_view line = trim(*next);
    const GutenbergMark mark = gutenberg_mark(line);
    if (mark == GutenbergMark::kStart) {
      if (!seen_header) paragraphs.clear();
      seen_header = in_start_mark = true;
      in_footer = false;
    }
    in_footer |= mark == GutenbergMark::kEnd;
    if (in_start_mark) {
      in_start_mark = !line.empty() && !line.ends_with('*');
      paragraphs.end_paragraph();
    } else if (!in_footer) {
      paragraphs.add_words(line);
      if (line.empty() || line.size() > kLongestWrappedLine) paragraphs.end_paragraph();
    }
  }
}

// Web text is not hard-wrapped: each of its lines is a paragraph.
void add_records(const DataFile& file, Paragraphs& paragraphs) {
  const auto add_document = [&](const Record& record) {
    for (const std::string& line : split(record.text("text"), '\n')) {
      paragraphs.add_words(line);
      paragraphs.end_paragraph();
    }
    return true;
  };
  for_each_record(file, add_document, {.columns = {"text"}});
}

bool opens_json_records(std::string_view line) {
  if (line == "[" || line == "{") return true;
  if (line.starts_with('[')) line = trim(line.substr(1));
  return line.starts_with('{') && trim(line.substr(1)).starts_with('"');
}

void add_text_or_records(const DataFile& file, Paragraphs& paragraphs) {
  LineReader lines(file);
  const std::optional<std::string_view> first = lines.next_filled();
  if (!first) return;
  refuse_git_lfs_pointer(*first, file.name());
  if (!opens_json_records(trim(*first))) return add_lines(*first, lines, paragraphs);
  if (!is_file(file.path)) {
    throw Error("{}: JSON filler cannot come through a pipe; name the file, gzipped or not",
                file.name());
  }
  add_records(file, paragraphs);
}

std::unique_ptr<Filler> open_filler(const std::string& name) {
  if (name == FillerSource::kBuiltIn) return make_prose_filler();
  return make_text_filler(read_named_filler_text(name));
}

}  // namespace

std::string read_filler_text(const DataFile& file) {
  check_filler_size(least_bytes(file), file.name());
  Paragraphs paragraphs(file.name());
  if (file.is_named_as_records()) {
    add_records(file, paragraphs);
  } else {
    add_text_or_records(file, paragraphs);
  }
  std::string text = paragraphs.take();
  if (text.empty()) {
    throw Error(
        "{}: the filler is empty; give a file with text in it, or leave out --filler to use the "
        "built-in prose",
        file.name());
  }
  return text;
}

std::string read_named_filler_text(const std::string& name) {
  if (name != "c4") return read_filler_text(DataFile::parse(name));
  return read_filler_text({HubRepo(RepoKind::kDataset, kC4HubId).file(kC4FirstShard)});
}

FillerSource::FillerSource(std::string_view name) : name_(name.empty() ? kBuiltIn : name) {}

const Filler& FillerSource::get() {
  const std::scoped_lock lock(mutex_);
  if (!filler_) filler_ = open_filler(name_);
  return *filler_;
}

}  // namespace kvstress
