#include "records/json_field.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "common/error.h"
#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"

namespace kvstress {
namespace {

void refuse_errors(const JsonField& field, const std::function<void()>& check) {
  try {
    check();
  } catch (const Error& error) {
    field.refuse(fmt::format("is wrong: {}", error.what()));
  }
}

}  // namespace

struct JsonField::Document {
  Json root;
  std::optional<std::string> source;  // None while it is written.
};

JsonField::JsonField(std::shared_ptr<Document> document, const Json* value, std::vector<Step> path)
    : document_(std::move(document)), value_(value), path_(std::move(path)) {}

JsonField JsonField::parse(std::string_view text, std::string_view source,
                           std::optional<size_t> line, std::string_view name) {
  auto document = std::make_shared<Document>();
  document->root = parse_json(text, source, line.value_or(1));
  document->source = line ? fmt::format("{}, line {}", source, *line) : std::string(source);
  const JsonField root(document, &document->root, {});
  return name.empty() ? root : root.child(root.value_, {std::string(name)});
}

JsonField JsonField::blank() { return {std::make_shared<Document>(), nullptr, {}}; }
const Json& JsonField::written() const { return document_->root; }
bool JsonField::is_read() const { return document_->source.has_value(); }

JsonField JsonField::child(const Json* value, Step step) const {
  JsonField field(document_, value, path_);
  field.path_.push_back(std::move(step));
  return field;
}

JsonField JsonField::operator[](std::string_view key) const {
  std::string name(key);
  if (!is_read()) return child(nullptr, {std::move(name)});
  const auto found = object().find(name);
  return child(found == value_->end() ? nullptr : &*found, {std::move(name)});
}

JsonField JsonField::at(size_t index) const {
  return child(is_read() ? &(*value_)[index] : nullptr, {.index = index});
}

Json& JsonField::slot() const {
  Json* place = &document_->root;
  for (const Step& step : path_) place = step.index ? &(*place)[*step.index] : &(*place)[step.key];
  return *place;
}

const Json& JsonField::object() const {
  if (!present() || !value_->is_object()) refuse_type("an object");
  return *value_;
}

std::vector<std::string> JsonField::open_object() const {
  if (is_read()) return keys();
  slot() = Json::object();
  return {};
}

size_t JsonField::open_list(size_t size_to_write) const {
  if (!is_read()) {
    slot() = Json::array();
    return size_to_write;
  }
  if (!is_list()) refuse_type("a list");
  return value_->size();
}

void JsonField::write_null() const { slot() = nullptr; }

void JsonField::null_unless(bool known, const std::function<void()>& declare) const {
  if (known) return declare();
  if (is_read()) return;
  const size_t earlier = slot().size();
  declare();
  for (auto member = std::next(slot().begin(), earlier); member != slot().end(); ++member) {
    *member = nullptr;
  }
}

void JsonField::require(bool condition, std::string_view key, std::string_view problem) const {
  if (is_read() && !condition) (*this)[key].refuse(problem);
}

void JsonField::verify(std::string_view key, const std::function<void()>& check) const {
  if (is_read()) refuse_errors((*this)[key], check);
}

void JsonField::bind(bool& value, int /*rules*/) const {
  if (is_read()) value = boolean();
  if (!is_read()) slot() = value;
}

void JsonField::bind(int& value, int /*rules*/) const {
  if (is_read()) value = small_count();
  if (!is_read()) slot() = value;
}

void JsonField::bind(int64_t& value, int /*rules*/) const {
  if (is_read()) value = count();
  if (!is_read()) slot() = value;
}

void JsonField::bind(double& value, int rules) const {
  if (!is_read()) {
    slot() = value;
    return;
  }
  value = number();
  if ((rules & kShare) != 0 && (value < 0 || value > 1)) refuse("should lie in 0..1");
}

void JsonField::bind(std::string& value, int rules) const {
  const bool is_object = (rules & kObjectText) != 0;
  if (is_read()) value = is_object ? dump_json(object()) : text();
  if (!is_read()) slot() = is_object ? parse_json(value, path_.back().key) : Json(value);
}

void JsonField::bind(Regime& value, int /*rules*/) const {
  std::string name = to_string(value);
  bind(name);
  if (is_read()) refuse_errors(*this, [&] { value = parse_regime(name); });
}

size_t JsonField::bind_name(size_t index, std::span<const char* const> names) const {
  std::string name = names[index];
  bind(name);
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return found - names.begin();
  refuse(fmt::format("is \"{}\", which this version does not know; it should be one of: {}", name,
                     join(std::vector<std::string>(names.begin(), names.end()), ", ")));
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
  return list_of(object().get_ref<const Json::object_t&>(),
                 [](const auto& one) { return one.first; });
}

std::vector<JsonField> JsonField::items() const {
  std::vector<JsonField> fields;
  for (const size_t size = open_list(0); fields.size() < size;) fields.push_back(at(fields.size()));
  return fields;
}

void JsonField::refuse(std::string_view problem) const {
  std::string path;
  for (const auto& [key, index] : path_) {
    path += index ? fmt::format("[{}]", *index) : path.empty() ? key : "." + key;
  }
  throw Error("{}: {} {}", *document_->source, path.empty() ? "the content" : path, problem);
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
