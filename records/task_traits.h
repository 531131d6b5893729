// What the names of tasks and policies say. Stored runs hold nothing else of these, so this is the
// one place where those who read runs take a name apart.
#pragma once

#include <optional>
#include <string>

namespace kvstress {

enum class BenchmarkSuite { kOther, kRuler, kLongBench };

// Of `uuid:depth=0.5:distractors=2`, for example.
struct TaskTraits {
  explicit TaskTraits(const std::string& name);

  std::string base;  // "uuid"
  BenchmarkSuite suite = BenchmarkSuite::kOther;
  // The keys that make it another form of its benchmark: ":depth=0.5:distractors=2".
  std::string variant;
  bool lacks_needle = false;  // It is a control, which is meant to score nothing.
  std::optional<double> depth;
  std::string at_any_depth;  // "uuid:distractors=2"
};

// Whether the policy is told where the answer lies.
bool is_upper_bound(const std::string& policy);

}  // namespace kvstress
