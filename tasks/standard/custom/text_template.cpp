#include "tasks/standard/custom/text_template.h"

#include <fmt/core.h>

#include "common/text.h"

namespace kvstress {
namespace {

constexpr size_t kMaxColumnsNamed = 256;

// `{name}` is plain text, but where `name` is a column it is surely a slip.
void refuse_single_braces(std::string_view text, const Record& record) {
  if (text.find('{') == std::string_view::npos) return;
  for (const std::string& column : record.columns()) {
    if (text.find("{" + column + "}") == std::string_view::npos) continue;
    record.refuse(fmt::format(
        "the description writes {{{0}}}; for this column's value write {{{{{0}}}}}", column));
  }
}

}  // namespace

TextTemplate::TextTemplate(const Record& source) {
  const std::string text = source.text();
  std::string_view rest = text;
  if (rest.find("{%") != std::string_view::npos) {
    source.refuse("a template has no {% statements %}, only {{column}}");
  }
  for (size_t open = rest.find("{{"); open != std::string_view::npos; open = rest.find("{{")) {
    while (rest.substr(open).starts_with("{{{")) ++open;
    const size_t close = rest.find("}}", open);
    if (close == std::string_view::npos) source.refuse("a {{ has no }}");
    const std::string_view column = trim(rest.substr(open + 2, close - open - 2));
    if (column.empty()) source.refuse("a {{ }} names no column");
    if (columns_.size() == kMaxColumnsNamed) {
      source.refuse(
          fmt::format("it names a column more than the limit of {} times", kMaxColumnsNamed));
    }
    texts_before_.emplace_back(rest.substr(0, open));
    columns_.emplace_back(column);
    rest.remove_prefix(close + 2);
  }
  last_text_ = rest;
}

std::string TextTemplate::fill(const Record& record) const {
  std::string filled;
  for (size_t i = 0; i < columns_.size(); ++i) {
    filled.append(texts_before_[i]).append(record.text(columns_[i]));
  }
  filled += last_text_;
  for (size_t i = 0; i <= columns_.size(); ++i) {
    refuse_single_braces(i < columns_.size() ? texts_before_[i] : last_text_, record);
  }
  return filled;
}

}  // namespace kvstress
