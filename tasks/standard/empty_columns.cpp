#include "tasks/standard/empty_columns.h"

#include <algorithm>

#include "common/error.h"
#include "common/json.h"
#include "tasks/standard/python_text.h"

namespace kvstress {
namespace {

bool is_blank(const Record& value) {
  return value.json().is_string() &&
         python::strip(value.json().get_ref<const std::string&>()).empty();
}

}  // namespace

void EmptyColumns::note(const Record& record, const std::string& column) {
  const std::optional<Record> value = record.find(column);
  if (!value) return;
  Count& count = counts_[column];
  ++count.records;
  const std::vector<Record> texts = value->is_list() ? value->items() : std::vector{*value};
  if (std::none_of(texts.begin(), texts.end(), is_blank)) return;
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
