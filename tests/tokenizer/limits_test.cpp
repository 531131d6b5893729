#include "common/json.h"
#include "tests/support/support.h"
#include "tokenizer/tokenizer.h"

namespace kvstress {
namespace {

using test::contains;

// From encoding and decoding `text` with the byte-level fixture, one of whose parts is replaced.
std::string error_with_part(const char* part, const Json& value, const std::string& text = "a") {
  Json file = read_json_file(test::fixture("tokenizer/byte-level/tokenizer.json"));
  file[part] = value;
  const test::TempDir folder;
  folder.write("tokenizer.json", dump_json(file));
  return test::error_of([&] {
    const Tokenizer tokenizer(folder.path());
    tokenizer.decode(tokenizer.encode(text));
  });
}

Json replacing(const std::string& content) {
  return {{"type", "Replace"}, {"pattern", {{"String", "a"}}}, {"content", content}};
}

Json splitting(const std::string& pattern) {
  return {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}};
}

Json repeating(const char* key, const Json& step, size_t count) {
  return {{"type", "Sequence"}, {key, std::vector<Json>(count, step)}};
}

TEST_CASE("a tokenizer's steps cannot multiply a text without end") {
  const Json byte_level = {
      {"type", "ByteLevel"}, {"use_regex", false}, {"add_prefix_space", false}};
  CHECK(error_with_part("normalizer", repeating("normalizers", replacing("aa"), 5)) ==
        "(no error)");
  for (const std::string& error :
       {error_with_part("normalizer", repeating("normalizers", replacing("aa"), 60)),
        error_with_part("decoder", repeating("decoders", replacing("aa"), 60)),
        error_with_part("pre_tokenizer", repeating("pretokenizers", byte_level, 60), "\u00e9")}) {
    CHECK(contains(error, "limit of 32 times"));
  }
  CHECK(contains(error_with_part("normalizer", replacing(std::string(65, 'b'))),
                 "limit of 64 bytes"));
  std::string ligatures;  // The character that NFKC makes longest.
  for (int i = 0; i < 1000; ++i) ligatures += "\uFDFA";
  CHECK(error_with_part("normalizer", {{"type", "NFKC"}}, ligatures) == "(no error)");
}

TEST_CASE("a pattern may backtrack in proportion to the text, and no more") {
  CHECK(error_with_part("pre_tokenizer", splitting(R"(\s*[\r\n]+|\s+(?!\S)|\s+)"),
                        std::string(100'000, ' ') + "a") == "(no error)");
  std::string text;  // No single search here reaches the library's own limit.
  for (int i = 0; i < 100; ++i) text += std::string(16, 'a') + "b";
  CHECK(contains(error_with_part("pre_tokenizer", splitting("(a|a)+c|."), text), "gave up"));
  CHECK(contains(error_with_part("pre_tokenizer", splitting(R"(a|(?<=\Ka)b)"), "abab"), "\\K"));
  CHECK(
      contains(error_with_part("pre_tokenizer", splitting(std::string(70'000, 'a'))), "64.0 KiB"));
}

TEST_CASE("long tokens, prefixes and runs of marks are refused") {
  const Json token = {{"id", 5000}, {"content", std::string(1025, 'a')}};
  CHECK(contains(error_with_part("added_tokens", Json::array({token})), "limit of 1024 bytes"));
  const Json prefix = parse_json(R"({"type": "TemplateProcessing", "special_tokens": {"s": {"ids":
      [0, 0]}}, "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {}}]})",
                                 "");
  CHECK(contains(error_with_part("post_processor", repeating("processors", prefix, 33)),
                 "limit of 64"));
  std::string marks = "a";
  for (int i = 0; i < 500; ++i) marks += "\u0301\u0316";
  CHECK(error_with_part("normalizer", {{"type", "NFC"}}, marks) == "(no error)");
  CHECK(contains(error_with_part("normalizer", {{"type", "NFC"}}, marks + "\u0301"),
                 "limit of 1000"));
}

}  // namespace
}  // namespace kvstress
