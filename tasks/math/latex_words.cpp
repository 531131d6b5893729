// Cuts LaTeX into words, and gives the many ways of writing one thing a single spelling.
#include <algorithm>
#include <map>

#include "common/text.h"
#include "tasks/math/expression.h"

namespace kvstress::math {
namespace {

using Words = std::vector<std::string>;

constexpr std::string_view kLayoutWords =
    R"(\left \right \big \Big \bigl \bigr \Bigl \Bigr \bigg \Bigg \displaystyle \quad \qquad )"
    R"(\, \; \: \! \$ $ ~ " ' \ldots)";
constexpr std::string_view kTextCommands =
    R"(\text \textbf \textit \textrm \textnormal \mbox \mathrm \mathbf \mathit)";
// These need no \text. Each may also be in the plural.
constexpr std::string_view kBareUnits =
    "mm cm km meter metre inch inches ft feet yard mile kg gm lb pound liter litre gallon acre "
    "sec second min minute hr hour day month year mph kmph degree deg cent unit square sq cubic "
    "am pm th student way";

std::string respelled(std::string_view word) {
  static const std::map<std::string_view, std::string_view> kSpellings = {
      {"\\dfrac", "\\frac"},
      {"\\tfrac", "\\frac"},
      {"\\cfrac", "\\frac"},
      {"\\dbinom", "\\binom"},
      {"\\tbinom", "\\binom"},
      {"\\cdot", "*"},
      {"\\times", "*"},
      {"\\div", "/"},
      {":", "/"},
      {"\\leq", "\\le"},
      {"\\leqslant", "\\le"},
      {"≤", "\\le"},
      {"\\geq", "\\ge"},
      {"\\geqslant", "\\ge"},
      {"≥", "\\ge"},
      {"\\neq", "\\ne"},
      {"≠", "\\ne"},
      {"\\lt", "<"},
      {"\\gt", ">"},
      {"\\%", "%"},
      {"percent", "%"},
      {"\\lbrace", "\\{"},
      {"\\rbrace", "\\}"},
      {"\\lbrack", "["},
      {"\\rbrack", "]"},
      {"\\lvert", "|"},
      {"\\rvert", "|"},
      {"\\vert", "|"},
      {"\\varnothing", "\\emptyset"},
      {"infinity", "\\infty"},
      {"inf", "\\infty"},
      {"∞", "\\infty"},
      {"sqrt", "\\sqrt"},
      {"π", "\\pi"},
      {"×", "*"},
      {"÷", "/"},
      {"−", "-"},
      {"±", "\\pm"},
      {"∪", "\\cup"},
      {"and", ","},
      {"or", ","},
      {"!=", "\\ne"}};
  const auto found = kSpellings.find(word);
  return std::string(found == kSpellings.end() ? word : found->second);
}

size_t end_of_word(std::string_view text, size_t at) {
  const auto is_digit_at = [&](size_t place) {
    return place < text.size() && is_ascii_digit(text[place]);
  };
  if (text.substr(at).starts_with("!=")) return at + 2;
  if (is_ascii_letter(text[at])) return end_of_run(text, at, is_ascii_letter);
  if (is_ascii_digit(text[at]) || (text[at] == '.' && is_digit_at(at + 1))) {
    const size_t end = end_of_run(text, at, is_ascii_digit);
    return is_digit_at(end + 1) && text[end] == '.' ? end_of_run(text, end + 1, is_ascii_digit)
                                                    : end;
  }
  if (text[at] == '\\' && at + 1 < text.size()) {
    if (is_ascii_letter(text[at + 1])) return end_of_run(text, at + 1, is_ascii_letter);
    ++at;
  }
  return at + decode_utf8(text.substr(at)).bytes;
}

// Some words in a \text are not text: a number, or the `or` between two answers.
std::string word_of_text(std::string_view content) {
  content = trim(content);
  if (content.empty()) return {};
  if (is_among(content, "and or percent")) return respelled(content);
  std::string word = ascii_lower(content);
  std::erase_if(word, [](char c) { return is_space(c) || c == '(' || c == ')'; });
  return !word.empty() && end_of_run(word, 0, is_ascii_digit) == word.size() && word == content
             ? word
             : "\\text " + word;
}

bool is_text(std::string_view word) { return word.starts_with("\\text "); }

// Removes the ending if the words have it, after at least one other word.
bool drop_ending(Words& words, std::initializer_list<std::string_view> ending) {
  if (words.size() <= ending.size() ||
      !std::equal(ending.begin(), ending.end(), words.end() - std::ssize(ending)))
    return false;
  words.resize(words.size() - ending.size());
  return true;
}

bool is_bare_unit(std::string_view word) {
  return is_among(word, kBareUnits) ||
         (word.ends_with('s') && is_among(word.substr(0, word.size() - 1), kBareUnits));
}

// As in `5 \text{ m}/\text{s}^2`. What is left must end as a quantity does.
void drop_unit(Words& words) {
  for (Words rest = words;;) {
    for (const char* power : {"2", "3"}) {
      if (drop_ending(rest, {"^", power}) || drop_ending(rest, {"^", "{", power, "}"})) break;
    }
    if (rest.size() < 2 || !(is_text(rest.back()) || is_bare_unit(rest.back()))) return;
    rest.pop_back();
    if (drop_ending(rest, {"/"}) || drop_ending(rest, {"*"})) continue;
    if (is_among(rest.back(), R"(, = + - < > \le \ge \ne \in ^ _ \approx)")) return;
    if (!std::ranges::all_of(rest, is_text)) words = rest;
  }
}

void add_word(Words& words, std::string word) {
  if (word == "," && !words.empty() && words.back() == ",") return;  // `1, 2, and 3`
  if (word.empty() || word == "°" || word == "\\degree") return;
  words.push_back(std::move(word));
  if (drop_ending(words, {"^", "\\circ"}) || drop_ending(words, {"^", "{", "\\circ", "}"})) return;
  if (drop_ending(words, {"<", "="})) words.emplace_back("\\le");
  if (drop_ending(words, {">", "="})) words.emplace_back("\\ge");
  if (drop_ending(words, {"{", ",", "}"})) words.emplace_back(",");
}

// `1,000` is one number if it is all of the answer, or all of what a name is said to be.
void join_thousands(Words& words, bool has_spaced_comma) {
  const auto equals = std::ranges::find(words.rbegin(), words.rend(), "=");
  auto first = equals.base();
  if (first != words.end() && *first == "-") ++first;
  const auto last = words.end() - (!words.empty() && words.back() == "%" ? 1 : 0);
  if (has_spaced_comma || last - first < 3 || (last - first) % 2 == 0) return;
  std::string number;
  for (auto word = first; word != last; ++word) {
    const size_t digits = end_of_run(*word, 0, is_ascii_digit);
    const bool fits = (word - first) % 2 == 1 ? *word == ","
                      : word == first ? digits <= 3 && digits == word->size() && (*word)[0] != '0'
                                      : digits == 3 && (word->size() == 3 || word + 1 == last);
    if (!fits) return;
    if (*word != ",") number += *word;
  }
  *first = number;
  words.erase(first + 1, last);
}

}  // namespace

bool is_among(std::string_view word, std::string_view list) {
  while (!list.empty()) {
    const size_t end = std::min(list.find(' '), list.size());
    if (list.substr(0, end) == word) return true;
    list.remove_prefix(std::min(end + 1, list.size()));
  }
  return false;
}

size_t closing_brace(std::string_view text, size_t open) {
  size_t depth = 0;
  for (size_t at = open; at < text.size(); ++at) {
    if (text[at] == '{') ++depth;
    if (text[at] == '}' && --depth == 0) return at;
  }
  return std::string_view::npos;
}

std::vector<std::string> words_of_latex(std::string_view latex) {
  Words words;
  bool has_spaced_comma = false;
  for (size_t at = end_of_run(latex, 0, is_space); at < latex.size();) {
    size_t end = end_of_word(latex, at);
    const std::string_view word = latex.substr(at, end - at);
    const size_t next = end_of_run(latex, end, is_space);
    if (is_among(word, kTextCommands) && latex.substr(next).starts_with('{')) {
      end = std::min(closing_brace(latex, next), latex.size() - 1) + 1;
      add_word(words, word_of_text(latex.substr(next + 1, end - next - 2)));
    } else if (is_among(word, "m g s h") && at > 0 && is_space(latex[at - 1]) &&
               next == latex.size() && words.size() == 1 && is_ascii_digit(words[0][0])) {
      // In `5 m`, though not in `5m`, a letter is taken for a unit.
    } else if (!is_among(word, kLayoutWords) && !(word[0] == '\\' && is_space(word.back()))) {
      add_word(words, respelled(word));
      has_spaced_comma |= word != "," ? respelled(word) == "," : next > end;
    }
    at = end_of_run(latex, end, is_space);
  }
  const bool ends_sentence = drop_ending(words, {"."});
  drop_unit(words);
  join_thousands(words, has_spaced_comma);
  // Beside commas, semicolons group the elements, and that is not read.
  if (std::ranges::count(words, ",") == 0) std::ranges::replace(words, std::string(";"), ",");
  if (ends_sentence) words.emplace_back(".");
  return words;
}

}  // namespace kvstress::math
