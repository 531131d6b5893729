// Typed readers of what the user gave.
#include <cassert>

#include "common/error.h"
#include "common/setting.h"
#include "evaluator/cli/command.h"

namespace kvstress {
namespace {

std::string dashed(std::string_view flag) { return fmt::format("--{}", flag); }

}  // namespace

Arguments::Arguments(Values values, std::vector<std::string> operands)
    : values_(std::move(values)), operands_(std::move(operands)) {}

const std::vector<std::string>& Arguments::all(std::string_view flag) const {
  const auto entry = values_.find(flag);
  assert(entry != values_.end() && "the command does not declare this flag");
  return entry->second;
}

std::optional<std::string> Arguments::text(std::string_view flag) const {
  if (!has(flag)) return std::nullopt;
  return all(flag).back();
}

std::string Arguments::required(std::string_view flag) const {
  if (!has(flag)) throw Error("--{} is required", flag);
  return all(flag).back();
}

std::vector<std::string> Arguments::list(std::string_view flag) const {
  return parse_list_setting(dashed(flag), all(flag));
}

std::optional<int> Arguments::integer(std::string_view flag, int min, int max) const {
  if (!has(flag)) return std::nullopt;
  return static_cast<int>(parse_whole_setting(dashed(flag), required(flag), min, max));
}

std::optional<std::string> Arguments::choice(std::string_view flag,
                                             const std::vector<std::string>& choices) const {
  if (!has(flag)) return std::nullopt;
  return parse_choice_setting(dashed(flag), required(flag), choices);
}

}  // namespace kvstress
