// `--shard`, as it is typed or as a Slurm job array gives it.
#include <cstdlib>

#include "common/error.h"
#include "common/text.h"
#include "evaluator/settings/run_settings.h"

namespace kvstress {
namespace {

constexpr int64_t kMaxShards = 1'000'000;

Shard slurm_shard(const EnvironmentLookup& lookup) {
  const auto read = [&](const char* name) {
    const char* text = lookup(name);
    if (text == nullptr) {
      throw Error("--shard auto needs a Slurm job array, but {} is not set; use --shard I/N", name);
    }
    const int64_t value = parse_integer(text).value_or(-1);
    if (value < 0 || value > INT32_MAX) {
      throw Error("--shard auto: {} is \"{}\", not a whole number", name, text);
    }
    return value;
  };
  const int64_t id = read("SLURM_ARRAY_TASK_ID");
  const int64_t first = read("SLURM_ARRAY_TASK_MIN");
  const int64_t last = read("SLURM_ARRAY_TASK_MAX");
  const int64_t count = read("SLURM_ARRAY_TASK_COUNT");
  // Slurm reports a step of 1 for lists such as 0,2,4, so the step is worked out from the range.
  const int64_t step = count > 1 ? (last - first) / (count - 1) : 1;
  if (count < 1 || step < 1 || first + step * (count - 1) != last || id < first || id > last ||
      (id - first) % step != 0) {
    throw Error(
        "--shard auto needs evenly spaced array indices, as in --array=0-7, but this is index {} "
        "of {} between {} and {}; use --shard I/N",
        id, count, first, last);
  }
  return {static_cast<int>((id - first) / step), static_cast<int>(count)};
}

}  // namespace

Shard parse_shard(std::string_view text, const EnvironmentLookup& lookup) {
  if (ascii_lower(trim(text)) == "auto") return slurm_shard(lookup);
  const std::vector<std::string> parts = split(text, '/');
  const int64_t index = parse_integer(trim(parts[0])).value_or(-1);
  const int64_t count = parts.size() == 2 ? parse_integer(trim(parts[1])).value_or(0) : 0;
  if (index < 0 || count < 1 || count > kMaxShards) {
    throw Error("cannot read the shard \"{}\"; write I/N, such as 0/4, or auto", text);
  }
  if (index >= count) {
    throw Error("there is no shard {}: shards count from 0, so the last is {}/{}", text, count - 1,
                count);
  }
  return {static_cast<int>(index), static_cast<int>(count)};
}

Shard parse_shard(std::string_view text) {
  return parse_shard(text, [](const char* name) { return std::getenv(name); });
}

}  // namespace kvstress
