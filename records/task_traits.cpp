// What the names of tasks and policies say.
#include "common/text.h"
#include "records/run.h"

namespace kvstress {
namespace {

BenchmarkSuite suite_of(const std::string& base) {
  static const std::vector<std::string> kRuler = {"vt", "cwe", "fwe", "qa_1", "qa_2"};
  static const std::vector<std::string> kLongBench = split(
      "narrativeqa qasper multifieldqa_en hotpotqa 2wikimqa musique gov_report qmsum multi_news "
      "trec triviaqa samsum passage_count passage_retrieval_en lcc repobench-p lsht "
      "passage_retrieval_zh",
      ' ');
  if (base.starts_with("niah_") || holds(kRuler, base)) return BenchmarkSuite::kRuler;
  return holds(kLongBench, base) ? BenchmarkSuite::kLongBench : BenchmarkSuite::kOther;
}

}  // namespace

TaskTraits::TaskTraits(const std::string& name) {
  const std::vector<std::string> parts = split(name, ':');
  at_any_depth = base = parts[0];
  suite = suite_of(base);
  for (const std::string& part : std::span(parts).subspan(1)) {
    const std::vector<std::string> sides = split(ascii_lower(part), '=');
    const auto value_of = [&](std::string_view key) {
      return sides.size() == 2 && trim(sides[0]) == key ? trim(sides[1]) : "";
    };
    lacks_needle |= value_of("control") == "absent";
    if (const std::optional<double> given = parse_real(value_of("depth"))) {
      depth = given;
    } else {
      at_any_depth += ":" + part;
    }
    // To name its data does not make a task another benchmark. RULER's files differ in length.
    const bool names_data = part.starts_with("questions=") ||
                            (suite == BenchmarkSuite::kLongBench && part.starts_with("file="));
    if (!names_data) variant += ":" + part;
  }
}

bool is_upper_bound(const std::string& policy) {
  return ascii_lower(split(policy, ':')[0]) == "needle-oracle";
}

}  // namespace kvstress
