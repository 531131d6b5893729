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
    if (std::setlocale(LC_ALL, name) == nullptr) {
      MESSAGE("skipped: the locale ", std::string(name), " is not installed");
      continue;
    }
    CHECK(dump_json(parse_json("[0.05,1234.5]", "f")) == "[0.05,1234.5]");
    CHECK(parse_real("0.05") == 0.05);
    CHECK(format_bytes(1536) == "1.5 KiB");
    std::setlocale(LC_ALL, "C");
  }
}

TEST_CASE("a comma inside a number does not make two items") {
  const auto items = [](const std::string& text) { return parse_list_setting("--x", {&text, 1}); };
  for (const char* text : {"2,048", "512,1,024", "uuid:depth=0,5", "uuid:depth=0,5:needles=2"}) {
    CHECK(contains(error_of([&] { items(text); }), "a comma starts a new item"));
  }
  for (const char* text : {"128,256", "0,1", "uuid:depth=0,2wikimqa", "h2o:recent=4,tova"}) {
    CHECK(items(text).size() == 2);
  }
}

}  // namespace
}  // namespace kvstress::test
