#include "common/budget.h"
#include "common/digest.h"
#include "common/files.h"
#include "common/json.h"
#include "common/model_types.h"
#include "common/options.h"
#include "common/rng.h"
#include "common/text.h"
#include "common/unicode.h"
#include "tests/support/support.h"

namespace kvstress {

using test::contains;
using test::error_of;

TEST_CASE("shares round down in exact arithmetic, to at least one entry") {
  CHECK(Budget("20%").entries(1000) == 200);
  CHECK(Budget("29%").entries(100) == 29);  // 0.29 * 100 is below 29 in floating point.
  CHECK(Budget("5x").entries(1004) == 200);
  CHECK(Budget("2.5X").entries(1000) == 400);
  CHECK(Budget("12.5 %").entries(80) == 10);
  CHECK(Budget("1%").entries(10) == 1);
  CHECK(Budget("256t").entries(10) == 256);
  CHECK_FALSE(Budget("256t").share());
}

TEST_CASE("a budget that could be misread is refused") {
  CHECK(contains(error_of([] { Budget("0.2"); }), "no unit"));
  for (const char* text : {"", "%", "0%", "101%", "0.5x", "1.5t", "-5%", "1e2t", "20k", "1.2.3%"}) {
    CHECK(contains(error_of([&] { Budget{text}; }), "budget"));
  }
}

TEST_CASE("options are parsed, described and checked") {
  Options options("policy", "SnapKV:Pool=7:mode=MAX:typo=1");
  CHECK(options.name() == "snapkv");
  CHECK(options.integer("pool", 5, 1, 9, "") == 7);
  CHECK(options.integer("recent", 64, 1, 99, "") == 64);
  CHECK(options.choice("mode", {"mean", "max"}, "") == "max");
  CHECK(contains(error_of([&] { options.refuse_unknown_keys(); }), "are: pool, recent, mode"));
  CHECK(contains(error_of([&] { options.integer("pool", 5, 1, 6, ""); }), "from 1 to 6"));
  CHECK(contains(error_of([] { Options("task", "a:b=1:B=2"); }), "twice"));
  CHECK(contains(error_of([] { Options("task", "a:b"); }), "key=value"));
}

TEST_CASE("text is read as people save it") {
  using namespace std::string_literals;
  CHECK(decode_text("\xEF\xBB\xBFh\xC3\xA9\r\nb", "f") == "h\xC3\xA9\nb");
  CHECK(decode_text("\xFF\xFEh\0\r\0\n\0\x3D\xD8\x00\xDE"s, "f") == "h\n\xF0\x9F\x98\x80");
  CHECK(decode_text("\xFE\xFF\0h"s, "f") == "h");
  CHECK(contains(error_of([] { decode_text("a\ncaf\xE9", "f"); }), "f, line 2: byte 0xE9"));
  CHECK(decode_text("\xFF\xFE\0\0h\0\0\0\0\xF6\1\0"s, "f") == "h\xF0\x9F\x98\x80");
  CHECK(decode_text("+/v8 is no mark", "f") == "+/v8 is no mark");
  CHECK(decode_text("\xFF\xFE", "f").empty());
  const auto refusal = [](const std::string& bytes) {
    return error_of([&] { decode_text(bytes, "f"); });
  };
  CHECK(refusal("\xFF\xFEh\0i"s) == "f: UTF-16 text ends inside a character");
  CHECK(refusal("\xFF\xFEh\0\x3D\xD8"s) == "f: UTF-16 text ends inside a character");
  CHECK(contains(refusal("\xFF\xFEh\0\x3D\xD8i\0"s), "f: broken UTF-16 at byte 4"));
  CHECK(contains(refusal("\xFF\xFEh\0\x00\xDEi\0"s), "f: broken UTF-16 at byte 4"));
  CHECK(contains(refusal("h\0i\0"s), "f, line 1: byte 0x00"));
}

TEST_CASE("characters are counted and cut whole, and change case as in Python") {
  const std::string_view text = "a\u8a9eb";
  CHECK(code_points(text) == U"a\u8a9eb");
  CHECK(floor_character(text, 3) == 1);
  CHECK(ceil_character(text, 2) == 4);
  for (const size_t bound : {0, 1, 4, 5}) {
    CHECK(floor_character(text, bound) == bound);
    CHECK(ceil_character(text, bound) == bound);
  }
  CHECK(columns_of(U'\u8a9e') == 2);
  CHECK(columns_of(U'\u00e9') == 1);
  CHECK(to_upper("stra\u00dfe i") == "STRASSE I");
  CHECK(capitalized(" aB") == " ab");
  CHECK(is_all_capitals("\u00c9A 1!"));
  CHECK(!is_all_capitals("A\u00e9"));
  CHECK(!is_all_capitals("12"));
}

TEST_CASE("invalid UTF-8 is replaced as Python replaces it") {
  CHECK(replace_invalid_utf8("a\xF0\x9F\x98z") == "a\uFFFDz");
  CHECK(replace_invalid_utf8("\xED\xA0\x80") == "\uFFFD\uFFFD\uFFFD");
  Rng rng(1);
  for (int i = 0; i < 2000; ++i) {
    const auto value = static_cast<char32_t>(rng.below(i % 2 == 0 ? 0x110000 : 0x900));
    std::string text;
    append_utf8(text, value);
    const CodePoint decoded = decode_utf8(text);
    CHECK(decoded.valid == (value < 0xD800 || value > 0xDFFF));
    CHECK((!decoded.valid || decoded.value == value));
  }
}

TEST_CASE("JSON keeps its order, and errors give the place") {
  CHECK(dump_json(parse_json(R"({"b":[1,-2.5,null],"a":{},"b":[1,-2.5,null]})", "f")) ==
        R"({"b":[1,-2.5,null],"a":{}})");
  CHECK(contains(error_of([] { parse_json("{\n  \"a\": x}", "f", 10); }), "f, line 11, column 8"));
  CHECK(contains(error_of([] { parse_json(R"({"a":1,"a":2})", "f"); }), "twice"));
  CHECK(contains(error_of([] { parse_json(std::string(100000, '['), "f"); }), "nested"));
}

TEST_CASE("files are written whole and read within a limit") {
  const test::TempDir folder;
  const auto file = folder.write("a/b.txt", "abc");
  CHECK(read_file(file) == "abc");
  CHECK(Digest().add_file(file).finish() ==
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  CHECK(Digest().add_part("ab").add_part("").finish() == sha256("2:ab0:"));
  CHECK(contains(error_of([&] { read_file(file, 2); }), "limit"));
  CHECK(contains(error_of([&] { read_file(folder.path()); }), "directory"));
  CHECK(contains(error_of([&] { write_file_atomically(file / "c", ""); }), "cannot write"));
}

TEST_CASE("the generator gives SplitMix64's published values") {
  Rng rng(1234567);
  CHECK(rng.next() == 6457827717110365317ULL);
  CHECK(rng.next() == 3203168211198807973ULL);
  CHECK(rng.derive(1).next() != rng.derive(2).next());
}

TEST_CASE("half-precision numbers widen exactly") {
  CHECK(widen_f16(0xC000) == -2.0F);
  CHECK(widen_f16(0x7BFF) == 65504.0F);
  CHECK(widen_f16(0x0001) == 0x1p-24F);
  CHECK(std::isinf(widen_f16(0x7C00)));
  CHECK(widen_bf16(0x3FC0) == 1.5F);
}

}  // namespace kvstress
