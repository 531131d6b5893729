// Reads what `--filler` names, so that the same words give the same text however they were saved.
#include "datasets/filler.h"

#include <algorithm>
#include <array>
#include <cassert>

#include "common/digest.h"
#include "common/error.h"
#include "common/files.h"
#include "common/lists.h"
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

// Text without full stops, such as a list or code, still needs places for needles.
constexpr size_t kLongestSentenceBytes = 600;

constexpr std::array<std::string_view, 3> kUnspacedStops = {"。", "！", "？"};
constexpr std::array<std::string_view, 9> kClosers = {"\"", "'", ")", "]", "_",
                                                      "”",  "’", "»", "」"};
constexpr std::array<std::string_view, 13> kAbbreviations = {
    "Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Mt", "Capt", "Gen", "Rev", "No", "Fig", "vs"};

// The size of the one of `marks` that opens the text, or 0.
template <typename List>
size_t opening_mark(std::string_view text, const List& marks) {
  for (const std::string_view mark : marks) {
    if (text.starts_with(mark)) return mark.size();
  }
  return 0;
}

size_t past_closers(std::string_view text, size_t at) {
  while (const size_t size = opening_mark(text.substr(at), kClosers)) at += size;
  return at;
}

// Whether the word before the full stop at `stop` is a title or an initial.
bool is_abbreviation(std::string_view text, size_t stop) {
  constexpr size_t kLookBehind = 8;  // More than any of them takes.
  const size_t from = stop - std::min(stop, kLookBehind);
  std::string_view word = text.substr(from, stop - from);
  const size_t gap = word.find_last_of(" \n.(\"");
  if (gap != std::string_view::npos) word.remove_prefix(gap + 1);
  if (word.size() == 1 && is_ascii_upper(word[0])) return true;
  return holds(kAbbreviations, word);
}

// The first end of a sentence after `from`. `text` ends in a word.
size_t sentence_end(std::string_view text, size_t from) {
  const size_t begin = text.find_first_not_of(" \n", from);
  const size_t limit = std::min(text.size(), begin + kLongestSentenceBytes);
  for (size_t at = begin; at < limit; ++at) {
    if (text[at] == '\n') return at;
    if (const size_t size = opening_mark(text.substr(at), kUnspacedStops)) {
      return past_closers(text, at + size);
    }
    if (text[at] != '.' && text[at] != '!' && text[at] != '?') continue;
    const size_t end = past_closers(text, at + 1);
    if (end == text.size() || text[end] != ' ') continue;
    const bool runs_on = is_ascii_lower(text[end + 1]);
    if (!runs_on && !(text[at] == '.' && is_abbreviation(text, at))) return end;
  }
  if (limit == text.size()) return limit;
  const size_t space = text.substr(begin, limit + 1 - begin).rfind(' ');
  if (space != std::string_view::npos) return begin + space;
  return floor_character(text, limit);
}

class TextStream final : public SentenceStream {
 public:
  TextStream(std::string_view text, Rng rng)
      : text_(text), next_(sentence_end(text, floor_character(text, rng.below(text.size())))) {}

  std::string next() override {
    if (next_ == text_.size()) next_ = 0;
    const std::string_view separator = next_ == 0 ? "\n\n" : "";
    std::string sentence(text_.substr(next_, sentence_end(text_, next_) - next_));
    next_ += sentence.size();
    given_bytes_ += sentence.size();
    return sentence.insert(0, separator);
  }

  bool has_repeated() const override { return given_bytes_ > text_.size(); }

 private:
  std::string_view text_;
  size_t next_;
  size_t given_bytes_ = 0;
};

class TextFiller final : public Filler {
 public:
  explicit TextFiller(std::string text) : text_(std::move(text)), digest_(sha256(text_)) {
    assert(!text_.empty() && text_.back() != ' ' && text_.back() != '\n');
  }

  std::unique_ptr<SentenceStream> stream(Rng rng) const override {
    return std::make_unique<TextStream>(text_, rng);
  }
  std::string digest() const override { return digest_; }

 private:
  std::string text_;
  std::string digest_;
};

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

// Cutting a text into sentences as they are asked for, so that a large file needs no index.

std::unique_ptr<Filler> make_text_filler(std::string text) {
  return std::make_unique<TextFiller>(std::move(text));
}

}  // namespace kvstress
