// What only a program with Apache Arrow can do. The tests of tests/datasets run with it too.
#include "common/json.h"
#include "datasets/records.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

TEST_CASE("Arrow's types are read as JSON Lines would hold them") {
  REQUIRE(has_arrow_support());
  const std::vector<Record> found = read_records({fixture("datasets/types.parquet")});
  const std::vector<Record> expected = read_records({fixture("datasets/types.jsonl")});
  REQUIRE(found.size() == 3);
  for (size_t i = 0; i < found.size(); ++i) {
    CHECK(dump_json(found[i].json()) == dump_json(expected.at(i).json()));
    CHECK(found[i].has("single") == expected[i].has("single"));
  }
}

TEST_CASE("the Hub's Parquet and Arrow files equal the publishers' row by row") {
  const auto root = real_data("");
  if (!root) return;
  const auto column = [&](const char* file, const char* name) {
    std::vector<std::string> cells;
    for (const Record& row : read_records({*root / file})) cells.push_back(row.text(name));
    return cells;
  };
  CHECK(column("c4/c4_validation_2k.parquet", "text") ==
        column("c4/c4_validation_2k.json.gz", "text"));
  CHECK(column("piqa/hf-validation.arrow", "sol2") == column("piqa/valid.jsonl", "sol2"));
  CHECK(column("piqa/hf-validation.arrow", "label") == column("piqa/valid-labels.lst", ""));
  CHECK(column("winogrande/hf-validation.arrow", "answer") ==
        column("winogrande/dev.jsonl", "answer"));
  CHECK(column("copa/hf-validation.arrow", "premise") == column("copa/val.jsonl", "premise"));
  CHECK(column("hf-parquet/gsm8k-main-train-00000-of-00001.parquet", "answer").size() == 7473);
}

}  // namespace
}  // namespace kvstress::test
