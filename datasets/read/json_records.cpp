// Cuts JSON text into records without holding the file, so that each one knows its line. Only
// strings and brackets are tracked here; parse_json judges each record.
#include <utility>

#include "common/error.h"
#include "common/json.h"
#include "common/text.h"
#include "datasets/read/formats.h"

namespace kvstress {
namespace {

class JsonSplitter {
 public:
  JsonSplitter(const LineReader& lines, const RecordVisitor& visit)
      : lines_(lines), visit_(visit) {}

  // False once the visitor has had enough.
  bool take_line(std::string_view line) {
    // In JSON Lines, a record that lacks a closing brace must not swallow the rest of the file.
    if (depth_ > 0 && line.starts_with('{') && !awaits_value()) emit();
    for (size_t at = 0; at < line.size();) {
      if (depth_ == 0 && !starts_record(line[at], at)) {
        ++at;
        continue;
      }
      const size_t end = scan(line, at);
      append(line.substr(at, end - at));
      at = end;
      if (depth_ == 0 && !emit()) return false;
    }
    if (depth_ > 0) append("\n");
    return true;
  }

  void finish() {
    if (depth_ > 0) emit();
    if (layout_ == Layout::kInArray) refuse("the array is not closed; the file may be cut off");
  }

 private:
  enum class Layout { kUnknown, kSequence, kInArray, kAfterArray };

  void append(std::string_view text) {
    if (record_.size() + text.size() > kMaxDataLineBytes) {
      throw Error("{}, line {}: a record is larger than the limit of {}", lines_.name(),
                  first_line_, format_bytes(kMaxDataLineBytes));
    }
    reserve_for_longest_line(record_);
    record_ += text;
  }

  // Looks at a character between records.
  bool starts_record(char c, size_t column) {
    if (c == ' ' || c == '\t' || c == '\r') return false;
    if (c == '#' || c == '/' || c == '`') refuse("remove this comment or code fence");
    if (layout_ == Layout::kAfterArray) {
      refuse("text after the end of the array; a file holds one array, or one object a line");
    }
    if (layout_ == Layout::kUnknown) {
      layout_ = c == '[' ? Layout::kInArray : Layout::kSequence;
      if (c == '[') return false;
    }
    if (c == ']' && layout_ == Layout::kInArray) {
      layout_ = Layout::kAfterArray;
      return false;
    }
    const bool follows_record = std::exchange(follows_record_, false);
    if (c == ',' && follows_record) return false;
    if (layout_ == Layout::kInArray && follows_record) refuse("a comma is missing between records");
    first_line_ = lines_.line();
    first_column_ = column;
    return true;
  }

  // Where the record ends in this line, or the line's end if it goes on.
  size_t scan(std::string_view line, size_t at) {
    if (depth_ == 0 && line[at] != '{' && line[at] != '[' && line[at] != '"') {
      const char* ends = layout_ == Layout::kInArray ? ",]" : "";
      return std::min(line.find_first_of(ends, at + 1), line.size());
    }
    while (at < line.size()) {
      const char c = line[at++];
      if (c == '{' || c == '[') ++depth_;
      if (c == '}' || c == ']') --depth_;
      if (c == '"') {
        at = end_of_json_string(line, at);
        if (at > line.size()) depth_ = 0;  // A string cannot span lines: let the parser say so.
      }
      if (depth_ == 0) break;
    }
    return std::min(at, line.size());
  }

  bool awaits_value() const {
    const char last = record_[record_.find_last_not_of(" \t\r\n")];
    return last == '[' || last == ',' || last == ':';
  }

  bool emit() {
    while (record_.ends_with('\n')) record_.pop_back();
    record_ = replace_lone_surrogates(quote_non_finite(std::move(record_), NanIs::kNull));
    Json value;
    try {
      value = parse_json(record_, lines_.name(), first_line_);
    } catch (const Error&) {
      // Again at its place in the line, so that the message has the right column.
      parse_json(std::string(first_column_, ' ') + record_, lines_.name(), first_line_);
      throw;
    }
    record_.clear();
    follows_record_ = true;
    return visit_(Record(std::move(value), {.file = lines_.name(), .line = first_line_}));
  }

  [[noreturn]] void refuse(std::string_view reason) const {
    throw Error("{}, line {}: not valid JSON: {}", lines_.name(), lines_.line(), reason);
  }

  const LineReader& lines_;
  const RecordVisitor& visit_;
  Layout layout_ = Layout::kUnknown;
  bool follows_record_ = false;
  std::string record_;
  int64_t depth_ = 0;
  size_t first_line_ = 0;
  size_t first_column_ = 0;
};

}  // namespace

void read_json_records(LineReader& lines, std::string_view first, const RecordVisitor& visit) {
  JsonSplitter splitter(lines, visit);
  for (std::optional<std::string_view> line = first; line; line = lines.next()) {
    if (!splitter.take_line(*line)) return;
  }
  splitter.finish();
}

}  // namespace kvstress
