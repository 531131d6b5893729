// Typed access to a record.
#include "datasets/records.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/error.h"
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

}  // namespace kvstress
