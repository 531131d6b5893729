#include "records/json_field.h"

#include <cmath>
#include <limits>

#include "common/error.h"
#include "common/json.h"
#include "common/text.h"

namespace kvstress {

struct JsonField::Document {
  Json root;
  std::string place;
};

JsonField::JsonField(std::shared_ptr<const Document> document, const Json* value, std::string path)
    : document_(std::move(document)), value_(value), path_(std::move(path)) {}

JsonField JsonField::parse(std::string_view text, std::string_view source,
                           std::optional<size_t> line) {
  auto document = std::make_shared<Document>();
  document->root = parse_json(text, source, line.value_or(1));
  document->place = line ? fmt::format("{}, line {}", source, *line) : std::string(source);
  return {document, &document->root, ""};
}

const Json& JsonField::object() const {
  if (!present() || !value_->is_object()) refuse_type("an object");
  return *value_;
}

JsonField JsonField::operator[](std::string_view key) const {
  const std::string name(key);
  const auto found = object().find(name);
  return {document_, found == value_->end() ? nullptr : &*found,
          path_.empty() ? name : path_ + "." + name};
}

bool JsonField::present() const { return value_ != nullptr && !value_->is_null(); }
bool JsonField::is_list() const { return present() && value_->is_array(); }
bool JsonField::is_text() const { return present() && value_->is_string(); }

std::string JsonField::text() const {
  if (!is_text()) refuse_type("a string");
  return value_->get<std::string>();
}

double JsonField::number() const {
  if (present() && value_->is_number()) return value_->get<double>();
  const std::optional<double> quoted = is_text() ? parse_real(trim(text())) : std::nullopt;
  if (!quoted) refuse_type("a number");
  return *quoted;
}

double JsonField::share() const {
  const double value = number();
  if (value < 0 || value > 1) refuse("should lie in 0..1");
  return value;
}

int64_t JsonField::count() const {
  constexpr double kLargestExact = 0x1p53;
  const double value = number();
  if (value < 0 || value > kLargestExact || value != std::floor(value)) {
    refuse_type("a whole number, 0 or more");
  }
  return static_cast<int64_t>(value);
}

int JsonField::small_count() const {
  const int64_t value = count();
  if (value > std::numeric_limits<int>::max()) refuse_type("a whole number below 2^31");
  return static_cast<int>(value);
}

bool JsonField::boolean() const {
  if (present() && value_->is_boolean()) return value_->get<bool>();
  const std::string word = is_text() ? ascii_lower(trim(text())) : "";
  if (word != "true" && word != "false") refuse_type("true or false");
  return word == "true";
}

std::vector<std::string> JsonField::keys() const {
  constexpr size_t kMaxKeys = 4096;  // Finding one is linear.
  if (object().size() > kMaxKeys)
    refuse(fmt::format("has more than the limit of {} keys", kMaxKeys));
  std::vector<std::string> names;
  for (const auto& member : object().items()) names.push_back(member.key());
  return names;
}

std::vector<JsonField> JsonField::items() const {
  if (!is_list()) refuse_type("a list");
  std::vector<JsonField> fields;
  fields.reserve(value_->size());
  for (const Json& item : *value_) {
    fields.push_back({document_, &item, path_ + "[" + std::to_string(fields.size()) + "]"});
  }
  return fields;
}

std::string JsonField::object_text() const { return dump_json(object()); }

void JsonField::refuse(std::string_view problem) const {
  throw Error("{}: {} {}", document_->place, path_.empty() ? "the content" : path_, problem);
}

void JsonField::refuse_type(std::string_view expected) const {
  constexpr size_t kShownBytes = 60;
  if (value_ == nullptr) refuse(fmt::format("is missing; it should be {}", expected));
  const std::string found = dump_json(*value_);
  refuse(fmt::format("should be {}, not {}{}", expected,
                     replace_invalid_utf8(found.substr(0, kShownBytes)),
                     found.size() > kShownBytes ? "..." : ""));
}

}  // namespace kvstress
