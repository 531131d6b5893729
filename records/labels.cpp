#include "records/labels.h"

#include <algorithm>

#include "common/error.h"
#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"

namespace kvstress {

Label take_label(std::string_view spec) {
  constexpr size_t kLongestLabel = 80;
  std::vector<std::string> kept;
  Label label;
  for (std::string& part : split(spec, ':')) {
    const size_t equals = part.find('=');
    if (kept.empty() || equals == std::string::npos ||
        ascii_lower(trim(part.substr(0, equals))) != "label") {
      kept.push_back(std::move(part));
      continue;
    }
    if (!label.text.empty()) throw Error("\"{}\": label is given twice", spec);
    label.text = trim(std::string_view(part).substr(equals + 1));
    if (label.text.empty() || find_invalid_utf8(label.text) ||
        count_characters(label.text) > kLongestLabel) {
      throw Error("\"{:.200}\": a label needs 1 to {} characters of UTF-8", spec, kLongestLabel);
    }
  }
  label.name = trim(join(kept, ":"));
  return label;
}

std::string label_of(const std::vector<Label>& labels, std::string_view name) {
  const Label* found = find_named(labels, name);
  return found == nullptr ? "" : found->text;
}

std::vector<Label> labels_among(const std::vector<Label>& labels,
                                const std::vector<std::string>& names) {
  std::vector<Label> holding;
  for (const Label& label : labels) {
    const auto clashes = [&](const Label& earlier) {
      return earlier.name == label.name || earlier.text == label.text;
    };
    if (holds(names, label.name) && std::ranges::none_of(holding, clashes))
      holding.push_back(label);
  }
  for (const Label& label : holding) {
    if (holds(names, label.text) && find_named(holding, label.text) == nullptr) {
      throw Error("{} cannot have label={}, which is the name of another in the run", label.name,
                  label.text);
    }
  }
  std::ranges::sort(holding, {}, &Label::name);
  return holding;
}

void Labels::apply(CellKey& key) const {
  key.labels = {label_of(policies, key.policy), label_of(tasks, key.task)};
}

void Labels::apply(Json& document) const {
  if (empty() || !document.is_structured()) return;
  for (Json& member : document) apply(member);
  const auto add = [&](const char* named, const std::vector<Label>& labels, const char* key) {
    if (!document.contains(named) || !document[named].is_string()) return;
    const std::string text = label_of(labels, document[named].get<std::string>());
    if (!text.empty()) document[key] = text;
  };
  add("policy", policies, "label");
  add("task", tasks, "task_label");
}

void Labels::append(const Labels& later) {
  add_all_new(policies, later.policies);
  add_all_new(tasks, later.tasks);
}

}  // namespace kvstress
