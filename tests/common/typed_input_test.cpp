// What people type by hand is read as they meant it, or refused with the slip's name.
#include <clocale>

#include "common/json.h"
#include "common/setting.h"
#include "common/text.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

TEST_CASE("the slips of hand-written JSON are named") {
  const auto error = [](std::string_view text) { return error_of([&] { parse_json(text, "f"); }); };
  CHECK(contains(error("{\n  // why\n  \"a\": 1}"), "no comments"));
  CHECK(contains(error("{\"a\": 1  # why\n}"), "no comments"));
  CHECK(contains(error("{'a': 1}"), "straight double quotes"));
  CHECK(contains(error("{\u201Ca\u201D: 1}"), "straight double quotes"));
  CHECK(contains(error("{\"a\": [1, 2,\n]}"), "remove the comma"));
  CHECK(contains(error("{\"a\": 1,}"), "remove the comma"));
}

TEST_CASE("numbers are read and written with a point under any locale of a host program") {
  for (const char* name : {"de_DE.UTF-8", "ps_AF.UTF-8"}) {
    if (!test::set_locale(name)) continue;
    CHECK(dump_json(parse_json("[0.05,1234.5]", "f")) == "[0.05,1234.5]");
    CHECK(parse_real("0.05") == 0.05);
    CHECK(format_bytes(1536) == "1.5 KiB");
    std::setlocale(LC_ALL, "C");
  }
}

TEST_CASE("a comma inside a number does not make two items") {
  const auto items = [](const std::string& text) { return SettingValue{"--x", {text}}.texts(); };
  for (const char* text : {"2,048", "512,1,024", "uuid:depth=0,5", "uuid:depth=0,5:needles=2"}) {
    CHECK(contains(error_of([&] { items(text); }), "a comma starts a new item"));
  }
  for (const char* text : {"128,256", "0,1", "uuid:depth=0,2wikimqa", "h2o:recent=4,tova"}) {
    CHECK(items(text).size() == 2);
  }
}

TEST_CASE("a length may be given in k or M, which are powers of two") {
  const auto length = [](const char* text) {
    return SettingValue{"--x", {text}}.length(1, 1 << 24);
  };
  CHECK(length("16k") == 16384);
  CHECK(length(" 128K ") == 131072);
  CHECK(length("1.5k") == 1536);
  CHECK(length("1M") == 1048576);
  CHECK(length("4000") == 4000);
  for (const char* text : {"k", "0k", "-1k", "0.1k", "17M", "1e30k", "16kk", "16kb", "16.384"}) {
    CHECK(contains(error_of([&] { length(text); }), "--x must be a whole number"));
  }
}

TEST_CASE("a list that spells one usual length is refused, and usual lists are not") {
  const auto error = [](const std::vector<int>& list) {
    return error_of([&] { refuse_split_length("--x", list); });
  };
  for (const int length : {1536, 2560, 6144, 7500, 8192, 10240, 12288, 16384, 32767, 32768, 40960,
                           65536, 98304, 163840, 262144, 524288}) {
    const std::string advice = "Write " + std::to_string(length);
    CHECK(contains(error({length / 1000, length % 1000}), advice));
    CHECK(contains(error({4096, length / 1000, length % 1000, 131072}), advice));
    CHECK(error({length % 1000, length / 1000}) == "(no error)");
  }
  CHECK(contains(error({4, 194, 304}), "Write 4194304"));
  const std::vector<int> usual = {50, 64, 100, 128, 200, 250, 256, 300, 384, 400, 500, 512, 768};
  CHECK(error(usual) == "(no error)");
  for (const int first : usual) {
    for (const int second : usual) CHECK(error({first, second}) == "(no error)");
  }
}

TEST_CASE("Python's words for numbers that are not finite are quoted, and nothing else is") {
  const std::string text = R"({"NaN \" NaN":NaN, "b": [Infinity,-Infinity], "c": "Infinity"})";
  CHECK(quote_non_finite(text, NanIs::kText) ==
        R"({"NaN \" NaN":"NaN", "b": ["Infinity","-Infinity"], "c": "Infinity"})");
  CHECK(quote_non_finite("[NaN, Infinity]", NanIs::kNull) == R"([null, "Infinity"])");
  CHECK(quote_non_finite("[NaNa, 1Infinity, \"NaN\\", NanIs::kText) == "[NaNa, 1Infinity, \"NaN\\");
}

}  // namespace
}  // namespace kvstress::test
