// An empty cell still makes a prompt and a score, so a column that was lost on export would
// otherwise pass unnoticed.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "datasets/records.h"

namespace kvstress {

class EmptyColumns {
 public:
  // Counts a text, or a list of texts, if the record has one in that column.
  void note(const Record& record, const std::string& column);

  void refuse_if_always_empty() const;
  // Records with an empty text are run as they are, as lm-eval runs them.
  std::vector<std::string> warnings() const;

 private:
  struct Count {
    size_t records = 0;
    size_t empty = 0;
    std::string first_empty;  // Its place.
  };

  std::map<std::string, Count> counts_;
};

}  // namespace kvstress
