// The limits on a pattern's work, and that they change no match.
#include "tokenizer/pattern.h"

#include <oniguruma.h>

#include <array>
#include <optional>

#include "common/rng.h"
#include "tests/support/support.h"

namespace kvstress {
namespace {

using test::contains;
using test::error_of;

// The library alone, given the pattern as it was written.
class PlainPattern {
 public:
  explicit PlainPattern(const std::string& expression) {
    OnigEncoding encoding = ONIG_ENCODING_UTF8;
    onig_initialize(&encoding, 1);
    const auto* begin = reinterpret_cast<const OnigUChar*>(expression.data());
    onig_new(&regex_, begin, begin + expression.size(), ONIG_OPTION_NONE, encoding,
             ONIG_SYNTAX_DEFAULT, nullptr);
  }
  ~PlainPattern() { onig_free(regex_); }

  bool is_valid() const { return regex_ != nullptr; }
  std::optional<Match> first_in(const std::string& text) const {
    const auto* begin = reinterpret_cast<const OnigUChar*>(text.data());
    const auto* end = begin + text.size();
    OnigRegion* region = onig_region_new();
    std::optional<Match> match;
    if (onig_search(regex_, begin, end, begin, end, region, ONIG_OPTION_NONE) >= 0) {
      match = {static_cast<size_t>(region->beg[0]), static_cast<size_t>(region->end[0])};
    }
    onig_region_free(region, 1);
    return match;
  }

 private:
  OnigRegex regex_ = nullptr;
};

std::string random_pattern(Rng& rng, int depth) {
  static constexpr std::array kAtoms = {
      "a",        "b",        "\u00e9",    " ",           ".",     "{",          "}",
      "]",        "{,}",      R"(\s)",     R"(\S)",       R"(\d)", R"(\*)",      R"(\()",
      R"(\p{L})", R"(\x61)",  R"(\x{e9})", R"(\u0062)",   "[ab]",  "[^a]",       "[]a*]",
      "[^](+]",   R"([\]|])", "[a[b)]]",   "[[:alpha:]]", "[:a]",  "[a-z&&[^b]]"};
  static constexpr std::array kGroups = {"(", "(?:", "(?=", "(?!", "(?>", "(?i:", "(?<n>", "(?<="};
  static constexpr std::array kQuantifiers = {"",   "",   "",   "?",   "*",     "+",    "*?",  "+?",
                                              "*+", "++", "??", "{2}", "{1,3}", "{,2}", "{2,}"};
  std::string pattern = rng.below(20) == 0 ? "(?i)" : "";
  for (int parts = rng.between(1, 3); parts > 0; --parts) {
    if (depth > 0 && rng.below(3) == 0) {
      pattern += rng.pick(kGroups);
      pattern.append(random_pattern(rng, depth - 1)).append(")");
    } else {
      pattern += rng.pick(kAtoms);
    }
    pattern += rng.pick(kQuantifiers);
    if (parts > 1 && rng.below(3) == 0) pattern += "|";
  }
  return pattern;
}

std::string shown(const std::optional<Match>& match) {
  return match ? std::to_string(match->begin) + "-" + std::to_string(match->end) : "none";
}

TEST_CASE("counting a pattern's repetitions changes no match") {
  static constexpr std::array kPieces = {"a", "a", "aa", "b", "A", "\u00e9",
                                         " ", "1", "]",  "*", "{"};
  Rng rng(1);
  int matched = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    const std::string expression = random_pattern(rng, 2);
    const PlainPattern plain(expression);
    if (!plain.is_valid()) continue;
    INFO(expression);
    const Pattern counted = regex_pattern(expression);
    for (int texts = 0; texts < 8; ++texts) {
      std::string text;
      for (int i = rng.between(1, 4); i > 0; --i) text += rng.pick(kPieces);
      INFO(text);
      const std::vector<Match> found = counted(text);
      CHECK(shown(found.empty() ? std::nullopt : std::optional(found[0])) ==
            shown(plain.first_in(text)));
      matched += found.empty() ? 0 : 1;
    }
  }
  CHECK(matched > 2000);
}

TEST_CASE("a pattern cannot read far ahead at every place") {
  const std::string text(20'000, 'a');
  for (const char* expression :
       {"(?=a*)a", "(?=.*).", "a*b|.", "[^b]++b|.", "(?>(?:aa)+)b|.", "a{15000}b|.", "(?:(?=.*).)*",
        "(?:a{100}){100}b|.", "(?<=a{9000})a|.", "(?=(?i)[]a]+|b)a"}) {
    INFO(std::string(expression));
    const Pattern pattern = regex_pattern(expression);
    CHECK(contains(error_of([&] { pattern(text); }), "at the limit of its work"));
  }
}

TEST_CASE("syntax whose work cannot be counted is refused") {
  for (const char* expression :
       {R"((a+)\1)", R"((a\g<1>?))", R"(\X)", "(?x)a *", "(?~a)", "(?#[)a*"}) {
    INFO(std::string(expression));
    CHECK(contains(error_of([&] { regex_pattern(expression); }), "is not implemented"));
  }
  CHECK(contains(error_of([] { regex_pattern("a+("); }), "\"a+(\" is not valid"));
}

TEST_CASE("patterns that group digits from the right take a long number") {
  const std::vector<Match> groups =
      regex_pattern(R"(\d{1,3}(?=(?:\d{3})*\b))")(std::string(2000, '7'));
  REQUIRE(groups.size() == 667);
  CHECK(groups[0].end == 2);
}

TEST_CASE("a pattern for trailing space takes a long run of it, whatever its length") {
  const Pattern trailing = regex_pattern(R"(\s+$)");
  for (size_t spaces = 100; spaces <= 600; spaces += 50) {
    CHECK(trailing("a" + std::string(spaces, ' ') + "1").empty());
  }
}

}  // namespace
}  // namespace kvstress
