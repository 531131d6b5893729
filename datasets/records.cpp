// Typed access to a record, and the choice of a data file's reader.
#include "datasets/records.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/error.h"
#include "common/files.h"
#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"
#include "datasets/read/formats.h"

namespace kvstress {
namespace {

std::string excerpt(const Json& value) {
  const std::string text = dump_json(value);
  return text.size() <= 60 ? text : replace_invalid_utf8(text.substr(0, 60)) + "...";
}

[[noreturn]] void refuse_type(const Record& value, std::string_view expected) {
  value.refuse(fmt::format("expected {}, but found {}", expected, excerpt(value.json())));
}

// A number or a text, as from_chars wants it.
std::string numeral(const Json& value) {
  if (!value.is_string()) return value.is_number() ? dump_json(value) : "";
  const std::string_view text = trim(value.get_ref<const std::string&>());
  return std::string(text.substr(text.starts_with('+') && !text.starts_with("+-") ? 1 : 0));
}

// `endings[0]` is `endings.0`.
std::string with_dots(std::string_view path) {
  std::string dotted;
  for (const char c : path) {
    if (c != ']' && (c != '[' || !dotted.empty())) dotted += c == '[' ? '.' : c;
  }
  return dotted;
}

// A pipe can be read only once, and these formats need a real file anyway.
std::optional<ColumnarFormat> columnar_format_of(const DataFile& file) {
  if (!is_file(file.path)) return std::nullopt;
  return file.member.empty() ? columnar_format(open_bytes(file)->peek(10)) : std::nullopt;
}

RecordFormat detect_format(const DataFile& file, std::string_view first_line,
                           const ReadOptions& options) {
  const std::string extension = file.extension();
  const std::string_view start = trim(first_line);
  if (extension == ".csv" || extension == ".tsv") {
    const bool is_json = start.starts_with("{\"") || start.starts_with("[{") || start == "[";
    return is_json ? RecordFormat::kJson : RecordFormat::kTable;
  }
  if (extension == ".lst") return RecordFormat::kList;
  if (start.starts_with('{') || start.starts_with('[') || extension == ".json" ||
      extension == ".jsonl" || extension == ".ndjson") {
    return RecordFormat::kJson;
  }
  const bool is_table = !options.columns.empty() || start.find_first_of(",\t;|") != start.npos;
  return is_table ? RecordFormat::kTable : RecordFormat::kList;
}

void read_list(LineReader& lines, std::string_view first, const RecordVisitor& visit) {
  for (std::optional<std::string_view> line = first; line; line = lines.next_filled()) {
    if (!visit(Record(trim(*line), {.file = lines.name(), .line = lines.line()}))) return;
  }
}

// The records inside `{"data": [...]}` or `{"id1": {...}, "id2": {...}}`. Only the wanted columns
// can tell such a wrapper from a record, so without them, or if it is unclear, it is one record.
std::vector<Record> unwrap(const Record& outer, const std::vector<std::string>& columns) {
  const auto is_record = [&](const Record& value) {
    return value.json().is_object() && std::ranges::any_of(columns, [&](const std::string& column) {
             return value.has(column);
           });
  };
  if (columns.empty() || !outer.json().is_object() || is_record(outer)) return {outer};
  std::vector<Record> values = outer.values();
  if (values.size() > 1 && std::ranges::all_of(values, is_record)) return values;
  std::vector<std::vector<Record>> lists;
  for (const Record& value : values) {
    if (!value.is_list()) continue;
    std::vector<Record> items = value.items();
    if (std::ranges::any_of(items, is_record)) lists.push_back(std::move(items));
  }
  return lists.size() == 1 ? lists[0] : std::vector{outer};
}

// Only a file's sole value can be a wrapper, so a possible one waits until that is known.
void read_json_unwrapped(LineReader& lines, std::string_view first,
                         const std::vector<std::string>& columns, const RecordVisitor& visit) {
  std::optional<Record> held;
  bool is_first = !columns.empty();
  read_json_records(lines, first, [&](const Record& record) {
    if (std::exchange(is_first, false)) {
      held = record;
      return true;
    }
    return (!held || visit(*std::exchange(held, std::nullopt))) && visit(record);
  });
  if (!held) return;
  for (const Record& record : unwrap(*held, columns)) {
    if (!visit(record)) return;
  }
}

void read_text_records(const DataFile& file, const ReadOptions& options,
                       const RecordVisitor& visit) {
  LineReader lines(file);
  const std::optional<std::string_view> first = lines.next_filled();
  if (!first) return;
  const std::string opening = ascii_lower(trim(*first).substr(0, 14));
  if (opening == "<!doctype html" || opening.starts_with("<html")) {
    throw Error("{} is a web page, not data; download the raw file", file.name());
  }
  const RecordFormat format =
      options.format == RecordFormat::kAuto ? detect_format(file, *first, options) : options.format;
  if (format == RecordFormat::kJson) {
    read_json_unwrapped(lines, *first, options.columns, visit);
  } else if (format == RecordFormat::kTable) {
    check_data_text_size(least_bytes(file), file.name());
    read_table_records(lines, *first, options.columns, visit);
  } else {
    read_list(lines, *first, visit);
  }
}

}  // namespace

std::string fold_name(std::string_view name) {
  std::string folded = ascii_lower(trim(name));
  std::erase_if(folded, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return folded;
}

Record::Record(Json value, RecordOrigin origin)
    : value_(std::make_shared<const Json>(std::move(value))),
      origin_(std::make_shared<const RecordOrigin>(std::move(origin))) {}

Record Record::inner(std::shared_ptr<const Json> value, std::string_view name) const {
  Record record = *this;
  record.value_ = std::move(value);
  if (!path_.empty() && !name.empty() && !name.starts_with('[')) record.path_ += '.';
  record.path_ += name;
  return record;
}

// The list or object that a text spells out, or else the value itself.
Record Record::opened() const {
  if (!value_->is_string()) return *this;
  std::optional<Json> value = parse_printed_value(value_->get_ref<const std::string&>());
  return value ? inner(std::make_shared<const Json>(std::move(*value)), "") : *this;
}

std::optional<Record> Record::member(std::string_view name) const {
  if (value_->is_array()) {
    const std::optional<int64_t> index = parse_integer(name);
    if (!index || static_cast<uint64_t>(*index) >= value_->size()) return std::nullopt;
    return inner({value_, &(*value_)[*index]}, fmt::format("[{}]", *index));
  }
  if (!value_->is_object()) return std::nullopt;
  const auto& entries = value_->get_ref<const Json::object_t&>();
  for (const auto& [key, value] : entries) {
    if (key == name) return inner({value_, &value}, key);
  }
  const std::string folded = fold_name(name);
  std::optional<Record> found;
  for (const auto& [key, value] : entries) {
    if (fold_name(key) != folded) continue;
    if (found) refuse(fmt::format("\"{}\" could be \"{}\" or \"{}\"", name, found->path_, key));
    found = inner({value_, &value}, key);
  }
  return found;
}

std::optional<Record> Record::find(std::string_view path) const {
  if (value_->is_null()) return std::nullopt;
  if (path.empty()) return *this;
  if (path.size() > kMaxColumnNameBytes) {
    refuse(
        fmt::format("a column's name is longer than the limit of {} bytes", kMaxColumnNameBytes));
  }
  const Record self = opened();
  // A flattened table has dots in its columns' own names, so longer names are tried first.
  if (const std::optional<Record> whole = self.member(path)) return whole->find("");
  const std::string dotted = with_dots(path);
  for (size_t end = dotted.size(); end != std::string::npos && end > 0;
       end = dotted.rfind('.', end - 1)) {
    if (const std::optional<Record> head = self.member(dotted.substr(0, end))) {
      return head->find(dotted.substr(std::min(end + 1, dotted.size())));
    }
  }
  if (!self.value_->is_array() || parse_integer(dotted.substr(0, dotted.find('.')))) {
    return std::nullopt;
  }
  // Each item is searched once: twice would double the work at every level of a nested list.
  Json picked = Json::array();
  std::optional<Record> lacking;
  for (const Record& item : self.items()) {
    if (const std::optional<Record> found = item.find(path)) {
      picked.push_back(found->json());
    } else if (!lacking) {
      lacking = item;
    }
  }
  if (picked.empty()) return std::nullopt;
  if (lacking) lacking->at(path);  // Throws, and names the item.
  return inner(std::make_shared<const Json>(std::move(picked)), path);
}

Record Record::at(std::string_view path) const {
  if (std::optional<Record> found = find(path)) return std::move(*found);
  if (path.empty()) refuse("the value is null");
  if (member(path)) refuse(fmt::format("the column \"{}\" is null", path));
  std::vector<std::string> names = columns();
  if (names.size() > 30) {
    names.resize(30);
    names.emplace_back("...");
  }
  refuse(fmt::format(
      "no column \"{}\"{}", path,
      names.empty() ? " in " + excerpt(*value_) : "; the columns are " + join(names, ", ")));
}

std::string Record::text(std::string_view path) const {
  const Record value = at(path);
  if (value.json().is_string()) return value.json().get<std::string>();
  if (value.json().is_structured()) refuse_type(value, "text");
  return dump_json(value.json());
}

int64_t Record::integer(std::string_view path) const {
  const Record value = at(path);
  const std::string digits = numeral(value.json());
  if (const std::optional<int64_t> whole = parse_integer(digits)) return *whole;
  // Where thousands are set off with a point, "1.000" is a thousand.
  const bool is_ambiguous = digits.ends_with(".000") && digits != "0.000";
  const std::optional<double> number = parse_real(digits);
  if (!number || is_ambiguous || *number != std::floor(*number) || std::abs(*number) >= 0x1p53) {
    refuse_type(value, "a whole number");
  }
  return static_cast<int64_t>(*number);
}

double Record::real(std::string_view path) const {
  const Record value = at(path);
  const std::optional<double> number = parse_real(numeral(value.json()));
  if (!number) refuse_type(value, "a number such as 1234.5");
  return *number;
}

bool Record::flag(std::string_view path) const {
  const std::string word = ascii_lower(trim(text(path)));
  if (word == "true" || word == "yes" || word == "1") return true;
  if (word == "false" || word == "no" || word == "0") return false;
  refuse_type(at(path), "true or false");
}

std::vector<Record> Record::items(std::string_view path) const {
  const Record list = at(path).opened();
  if (!list.json().is_array()) refuse_type(list, R"(a list such as ["a", "b"])");
  std::vector<Record> all;
  all.reserve(list.json().size());
  for (const Json& item : list.json()) {
    all.push_back(list.inner({list.value_, &item}, fmt::format("[{}]", all.size())));
  }
  return all;
}

std::vector<std::string> Record::texts(std::string_view path) const {
  return list_of(items(path), [](const Record& item) { return item.text(); });
}

bool Record::is_cell() const { return origin_->is_table && path_.find('[') == std::string::npos; }

bool Record::is_list(std::string_view path) const {
  const std::optional<Record> value = find(path);
  return value && (value->is_cell() ? value->opened() : *value).json().is_array();
}

std::vector<std::string> Record::one_or_more_texts(std::string_view path) const {
  const Record value = at(path);
  if (value.is_list()) return value.texts();
  if (value.is_cell() && looks_printed(value.text())) {
    value.refuse(fmt::format(
        R"(cannot tell whether {} is one text or several; write a list, as in ["a", "b"] or ["a"])",
        excerpt(value.json())));
  }
  return {value.text()};
}

std::vector<std::string> Record::columns() const {
  const Record self = opened();
  std::vector<std::string> names;
  if (!self.json().is_object()) return names;
  for (const auto& entry : self.json().get_ref<const Json::object_t&>())
    names.push_back(entry.first);
  return names;
}

std::vector<Record> Record::values() const {
  const Record self = opened();
  std::vector<Record> all;
  if (!self.json().is_object()) return all;
  for (const auto& [key, value] : self.json().get_ref<const Json::object_t&>()) {
    all.push_back(self.inner({self.value_, &value}, key));
  }
  return all;
}

std::string Record::place() const {
  return fmt::format("{}, {} {}{}", origin_->file, origin_->counts_rows ? "row" : "line",
                     origin_->line, path_.empty() ? "" : fmt::format(", column \"{}\"", path_));
}

void Record::refuse(std::string_view reason) const { throw Error("{}: {}", place(), reason); }

void for_each_record(const DataFile& file, const std::function<bool(const Record&)>& visit,
                     const ReadOptions& options) {
  bool found = false;
  const RecordVisitor noting = [&](const Record& record) {
    found = true;
    return visit(record);
  };
  if (const std::optional<ColumnarFormat> format = columnar_format_of(file)) {
    read_columnar(file.path, *format, noting);
  } else {
    read_text_records(file, options, noting);
  }
  if (!found) throw Error("{} holds no records", file.name());
}

std::vector<Record> read_records(const DataFile& file, const ReadOptions& options) {
  std::vector<Record> records;
  for_each_record(
      file,
      [&](const Record& record) {
        records.push_back(record);
        return true;
      },
      options);
  return records;
}

[[gnu::weak]] bool has_arrow_support() { return false; }

[[gnu::weak]] void read_columnar(const std::filesystem::path& path, ColumnarFormat format,
                                 const RecordVisitor& /*visit*/) {
  const bool is_parquet = format == ColumnarFormat::kParquet;
  throw Error(
      "{} is {} file, and this build has no Apache Arrow to read it. Convert it to JSON Lines (in "
      "Python: datasets.Dataset.{}(FILE).to_json(\"data.jsonl\")), or use the pip package "
      "kvstress[parquet], or build with Arrow as docs/installing.md shows",
      path.string(), is_parquet ? "a Parquet" : "an Arrow",
      is_parquet ? "from_parquet" : "from_file");
}

}  // namespace kvstress
