// The specs that a list of tasks or policies stands for, once its swept values are written out.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/error.h"
#include "common/lists.h"
#include "common/options.h"

namespace kvstress {

// Of any list setting, as typed and as expanded.
constexpr size_t kMaxListItems = 10'000;

class SpecList {
 public:
  // Adds one spec for each combination of the values written `key=a+b`.
  void add_swept(std::string_view spec) {
    const std::vector<std::string> swept = expand_swept_values(spec);
    if ((offered_ += swept.size()) > kMaxListItems) {
      throw Error("with \"{}\" the list sweeps more than the limit of {} combinations", spec,
                  kMaxListItems);
    }
    add_all_new(specs_, swept);
  }

  // The first of each, in order.
  const std::vector<std::string>& specs() const { return specs_; }

 private:
  std::vector<std::string> specs_;
  size_t offered_ = 0;  // Repeats count, as they take time too.
};

}  // namespace kvstress
