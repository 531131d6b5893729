// One declaration of a field writes it and reads it, and sentences become types where they are
// read.
#include "common/files.h"
#include "common/json.h"
#include "common/rng.h"
#include "records/findings/analysis.h"
#include "records/findings/bench.h"
#include "records/findings/explanation.h"
#include "records/findings/memory.h"
#include "records/findings/search.h"
#include "records/run.h"
#include "reports/findings/finding.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

struct EveryRule {
  int n = 0;
  std::optional<double> share;
  bool flag = false;
  std::string word = "usual";
  std::vector<int> list = {1};
  MetricKind kind = MetricKind::kBoundedMean;
  Interval interval;

  void fields(auto& json) {
    json("n", n);
    const auto inner = json["inner"];
    inner("share", share, kShare);
    json("flag", flag, kIfSet);
    json("word", word, kMayLack);
    json("list", list, kNotEmpty);
    // After its parent has grown.
    inner("kind", kind);
    json.derived("twice", 2 * n);
    interval.fields(json);
  }
  bool operator==(const EveryRule&) const = default;
};

template <typename Value>
Value read_as(const std::string& text) {
  return JsonField::parse(text, "file", 3).as<Value>();
}

TEST_CASE("fields are written in their order, and each rule accepts and refuses what it says") {
  const EveryRule value{.n = 2, .kind = MetricKind::kRatio, .interval = {1, -kInfinity, 2}};
  const std::string text =
      R"({"n":2,"inner":{"share":null,"kind":"ratio"},"word":"usual","list":[1],"twice":4,)"
      R"("value":1.0,"low":null,"high":2.0})";
  CHECK(dump_json(to_json(value)) == text);
  CHECK(read_as<EveryRule>(text) == value);

  const auto patched = [&](const std::string& patch) {
    Json json = parse_json(text, "");
    json.merge_patch(parse_json(patch, ""));
    return read_as<EveryRule>(dump_json(json));
  };
  CHECK(patched(R"({"word": null, "twice": "unread", "later": 1})") == value);
  CHECK(patched(R"({"inner": {"share": 1}})").share == 1);
  CHECK(to_json(patched(R"({"flag": true})"))["flag"] == true);
  for (const auto& row : std::vector<std::pair<std::string, std::string>>{
           {R"({"n": null})", "n is missing"},
           {R"({"n": -1})", "n should be a whole number"},
           {R"({"inner": {"share": 1.5}})", "inner.share should lie in 0..1"},
           {R"({"inner": {"kind": "x"}})", "inner.kind is \"x\", which this version does not know"},
           {R"({"list": []})", "list is empty"},
           {R"({"list": [1, true]})", "list[1] should be a number"},
           {R"({"low": null})", "low is missing"}}) {
    CHECK(contains(error_of([&] { patched(row.first); }), "file, line 3: " + row.second));
  }
}

template <typename Finding>
void check_written_again() {
  int found = 0;
  for (const char* folder : {"stored/format-2/whole", "stored/format-2/search"}) {
    for (const StoredFinding& stored : read_findings(fixture(folder))) {
      if (parse_json(stored.json, "")["kind"] != Finding::kKind) continue;
      CHECK(dump_json(finding_to_json(read_as<Finding>(stored.json)), 2) + "\n" == stored.json);
      ++found;
    }
  }
  CHECK(found == 1);
}

TEST_CASE("a stored finding of each kind is read whole, and written again to the byte") {
  check_written_again<Analysis>();
  check_written_again<BenchResult>();
  check_written_again<Explanation>();
  check_written_again<SearchFinding>();
  check_written_again<Sizing>();
}

TEST_CASE("a warning's code is typed, and one of a later version is kept") {
  for (const auto& [name, code] : {std::pair("nothing-evicted", WarningCode::kNothingEvicted),
                                   {"upper-bound", WarningCode::kUpperBound},
                                   {"partial-split", WarningCode::kPartialSplit},
                                   {"from-the-future", WarningCode::kLater}}) {
    const std::string text = R"({"code":")" + std::string(name) + R"(","text":"t","samples":2})";
    CHECK(read_as<CellWarning>(text).code == code);
    CHECK(dump_json(to_json(read_as<CellWarning>(text))) == text);
  }
  CHECK(enum_names(WarningCode{}).size() == static_cast<size_t>(WarningCode::kLater));
}

TEST_CASE("stored sentences get their types, and keep their bytes") {
  CHECK(TaskWarning::parse("at length 512: a: b") == TaskWarning{"a: b", 512});
  CHECK(TaskWarning::parse("at length we agree: b") == TaskWarning{"at length we agree: b"});
  const std::array pieces = {"at length ", ": ", "5", "0", "-", "99999999999", "x"};
  Rng rng(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::string message = trial % 2 == 0 ? pieces[0] : "";
    while (rng.below(4) > 0) message += pieces[rng.below(pieces.size())];
    REQUIRE(TaskWarning::parse(message).message() == message);
  }

  const auto marks_search = [](const std::string& run) {
    const Json report = read_json_file(fixture(run + "/report.json"));
    const auto warnings = read_as<std::vector<RunWarning>>(dump_json(report["warnings"]));
    return std::ranges::any_of(warnings, &RunWarning::marks_search);
  };
  CHECK(marks_search("stored/format-1/search"));
  CHECK(marks_search("stored/format-2/search"));
  CHECK(!RunWarning::parse("`search` is a command").marks_search);
}

TEST_CASE("names say what a task or a policy is") {
  const TaskTraits probe("uuid:Depth = 0.5:control=ABSENT");
  CHECK(probe.base == "uuid");
  CHECK(probe.depth == 0.5);
  CHECK(probe.at_any_depth == "uuid:control=ABSENT");
  CHECK(probe.lacks_needle);
  CHECK(probe.suite == BenchmarkSuite::kOther);
  const TaskTraits ruler("qa_1:questions=a.json:depth=random:control=none");
  CHECK(ruler.suite == BenchmarkSuite::kRuler);
  CHECK(ruler.variant == ":depth=random:control=none");
  CHECK(!ruler.depth);
  CHECK(!ruler.lacks_needle);
  CHECK(TaskTraits("lcc:samples=2").suite == BenchmarkSuite::kLongBench);
  CHECK(is_upper_bound("Needle-Oracle:sinks=2"));
  CHECK(!is_upper_bound("needle-oracle2"));
}

}  // namespace
}  // namespace kvstress::test
