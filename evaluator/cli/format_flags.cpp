#include "evaluator/cli/format_flags.h"

#include "common/error.h"
#include "common/text.h"

namespace kvstress {

std::vector<Flag> format_flags(const std::vector<std::string>& formats) {
  return {{"format", "F", "One of: " + join(formats, ", ") + " (default: table)"},
          {"json", "", "The same as --format json"}};
}

std::string read_format(const Arguments& arguments, const std::vector<std::string>& formats) {
  const bool is_json = arguments.has("json");
  std::string format = arguments.choice("format", formats).value_or(is_json ? "json" : "table");
  if (is_json && format != "json") {
    throw Error("--json and --format {} disagree; give one of them", format);
  }
  return format;
}

}  // namespace kvstress
