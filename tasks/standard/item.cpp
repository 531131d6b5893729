#include "tasks/standard/item.h"

#include <algorithm>

#include "common/error.h"
#include "common/json.h"
#include "common/text.h"
#include "common/unicode.h"
#include "tasks/standard/python_text.h"

namespace kvstress {
namespace {

bool is_blank(const Record& value) {
  return value.json().is_string() &&
         python::strip(value.json().get_ref<const std::string&>()).empty();
}

}  // namespace

int numbered_label(const Record& label, int first, size_t count) {
  const int64_t number = label.integer();
  const int64_t last = first + static_cast<int64_t>(count) - 1;
  if (number < first || number > last) {
    label.refuse(
        fmt::format("the label {} is out of range: it must be from {} to {}", number, first, last));
  }
  return static_cast<int>(number - first);
}

int named_label(const Record& label, std::span<const std::string> names) {
  const std::string text = label.text();
  for (const bool ignore_case : {false, true}) {
    const auto plain = [&](std::string_view name) {
      return ignore_case ? to_lower(python::strip(name)) : std::string(python::strip(name));
    };
    const auto matches = [&](const std::string& name) { return plain(name) == plain(text); };
    const auto count = std::ranges::count_if(names, matches);
    if (count > 1) label.refuse(fmt::format("the label \"{}\" fits {} choices", text, count));
    if (count == 1) return std::find_if(names.begin(), names.end(), matches) - names.begin();
  }
  label.refuse(fmt::format("the label \"{}\" is out of range: it must be one of {}", text,
                           join(names, ", ")));
}

int one_of(const Record& value, const std::vector<std::string>& names) {
  const auto name = std::find(names.begin(), names.end(), ascii_lower(trim(value.text())));
  if (name == names.end()) {
    value.refuse(fmt::format("it must be one of {}, not \"{}\"", join(names, ", "), value.text()));
  }
  return static_cast<int>(name - names.begin());
}

int lettered_label(const Record& label, size_t count) {
  std::vector<std::string> letters;
  for (char letter = 'a'; letter <= 'z' && letters.size() < count; ++letter) {
    letters.emplace_back(1, letter);
  }
  return named_label(label, letters);
}

Item ai2_question(const Record& record, const Record& label, std::string_view stem_column) {
  const bool nested = !record.has("choices") && record.has("question.stem");
  const Record choices = record.at(nested ? "question.choices" : "choices");
  Item item{.context = record.text(nested ? "question.stem" : stem_column),
            .choices = choices.texts("text")};
  const std::vector<std::string> labels = choices.texts("label");
  if (labels.size() != item.choices.size()) {
    choices.refuse(
        fmt::format("there are {} texts but {} labels", item.choices.size(), labels.size()));
  }
  item.gold = named_label(label, labels);
  return item;
}

void EmptyColumns::note(const Record& record, const std::string& column) {
  const std::optional<Record> value = record.find(column);
  if (!value) return;
  Count& count = counts_[column];
  ++count.records;
  const std::vector<Record> texts = value->is_list() ? value->items() : std::vector{*value};
  if (std::ranges::none_of(texts, is_blank)) return;
  if (count.empty++ == 0) count.first_empty = record.place();
}

void EmptyColumns::refuse_if_always_empty() const {
  for (const auto& [column, count] : counts_) {
    if (count.empty < count.records) continue;
    throw Error("{}: \"{}\" has an empty text here and in every other record", count.first_empty,
                column);
  }
}

std::vector<std::string> EmptyColumns::warnings() const {
  std::vector<std::string> warnings;
  for (const auto& [column, count] : counts_) {
    if (count.empty == 0) continue;
    warnings.push_back(fmt::format("\"{}\" has an empty text in {} of {} records, first at {}.",
                                   column, count.empty, count.records, count.first_empty));
  }
  return warnings;
}

}  // namespace kvstress
