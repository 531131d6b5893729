// A text in which `{{column}}` stands for a record's value.
#pragma once

#include <string>
#include <vector>

#include "datasets/records.h"

namespace kvstress {

class TextTemplate {
 public:
  TextTemplate() = default;
  // `source` holds the text, and is named in errors.
  explicit TextTemplate(const Record& source);

  std::string fill(const Record& record) const;
  const std::vector<std::string>& columns() const { return columns_; }

 private:
  std::vector<std::string> columns_;
  std::vector<std::string> texts_before_;  // One per column.
  std::string last_text_;
};

}  // namespace kvstress
