#include <fmt/core.h>

#include "common/json.h"
#include "datasets/filler.h"
#include "datasets/records.h"
#include "tests/datasets/archives.h"

namespace kvstress::test {
namespace {

TEST_CASE("a name is looked up through deeply nested lists in one pass") {
  const std::string nested = std::string(100, '[') + R"({"text": "a"})" + std::string(100, ']');
  const Record record(parse_json(nested, ""), {});
  CHECK(dump_json(record.at("text").json()) ==
        std::string(100, '[') + "\"a\"" + std::string(100, ']'));
  const Record partial(parse_json(R"([{"b": 1}, {"a": 2}])", ""), {});
  CHECK(contains(error_of([&] { partial.find("a"); }), "column \"[0]\": no column \"a\""));
  CHECK(contains(error_of([&] { record.find(std::string(1025, '.')); }), "limit of 1024"));
}

TEST_CASE("a table or a filler past its limit is refused unread") {
  const TempDir dir;
  const auto file = dir.write("a.csv", "text,b\n");
  std::filesystem::resize_file(file, kMaxDataTextBytes + 1);  // The zeros take no room.
  CHECK(contains(error_of([&] { read_records({file}); }), "limit of 1.0 GiB"));
  CHECK(contains(error_of([&] { read_data_text({file}); }), "limit of 1.0 GiB"));
  CHECK(contains(error_of([&] { read_filler_text({file}); }), "more than 1.0 GiB"));
  dir.write("a.csv", "a," + std::string(1025, 'b') + "\n1,2\n");
  CHECK(contains(error_of([&] { read_records({file}); }), "name of column 2 is longer"));
}

TEST_CASE("very long lines are read, and one past the limit is refused by its number") {
  const TempDir dir;
  const std::string line(20 << 20, 'a');
  const auto file = dir.write("a.txt", "first\n" + line + "\n" + line + "\nb");
  LineReader lines({file});
  for (const size_t bytes : {size_t{5}, line.size(), line.size(), size_t{1}}) {
    CHECK(lines.next().value().size() == bytes);
  }
  // The first long line has the whole file checked, so the one past the limit is never held.
  std::filesystem::resize_file(file, 2 * line.size() + 9 + kMaxDataLineBytes);
  LineReader again({file});
  again.next();
  CHECK(contains(error_of([&] { again.next(); }), "line 4: longer than the limit of 256 MiB"));
}

TEST_CASE("growth is counted from the size on the disk, through two layers of packing") {
  std::string text(100'000, ' ');
  for (int i = 0; i < 600; ++i) text += fmt::format("{:x}", i * i * 7919);
  const std::string member = gzipped(text);
  REQUIRE(text.size() < kMaxExpansion * member.size());
  std::string members;
  for (int i = 0; i < 700; ++i) members += member;
  const TempDir dir;
  const DataFile file{dir.write("a.zip", zipped({{"a.gz", members}}))};
  CHECK(contains(error_of([&] { content_sha256(file); }), "over 200 times"));
}

}  // namespace
}  // namespace kvstress::test
