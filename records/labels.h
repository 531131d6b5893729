// `label=`: what people call a policy or a task. It is taken off a spec where that is read, and
// kept beside the run, so no record, digest or comparison ever sees it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "records/sample_record.h"

namespace kvstress {

struct Label {
  std::string name;  // The spec without it.
  std::string text;  // Empty if the spec had none.

  void fields(auto& json) { json.bind(text); }
  bool operator==(const Label&) const = default;
};

// "h2o:label=Ours:sinks=0" gives {"h2o:sinks=0", "Ours"}.
Label take_label(std::string_view spec);

// Where a name or a text stands twice, the earlier holds.
struct Labels {
  std::vector<Label> policies;
  std::vector<Label> tasks;

  bool empty() const { return policies.empty() && tasks.empty(); }
  void apply(CellKey& key) const;
  // To each object in the document that names a policy or a task, as CellKey::fields reads them.
  void apply(Json& document) const;
  void append(const Labels& later);

  void fields(auto& json) {
    json.named("policies", policies, &Label::name);
    json.named("tasks", tasks, &Label::name);
  }
  bool operator==(const Labels&) const = default;
};

// Empty if it has none.
std::string label_of(const std::vector<Label>& labels, std::string_view name);

// The labels that hold for these names. One that is another's name is an Error, since a table could
// not tell the two apart.
std::vector<Label> labels_among(const std::vector<Label>& labels,
                                const std::vector<std::string>& names);

}  // namespace kvstress
