#include "tasks/math/final_answer.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "common/text.h"
#include "tasks/math/expression.h"
#include "tasks/math/math_match.h"

namespace kvstress::math {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr size_t kLongestFormula = 4 * kMaxAnswerBytes;

struct Mention {
  size_t begin = 0;
  size_t end = 0;
  std::string latex;
};

// What a text has at one place, if anything.
using Finder = std::function<std::optional<Mention>(size_t at)>;

std::string_view searched_part(std::string_view reply) {
  return reply.substr(
      ceil_character(reply, reply.size() - std::min(reply.size(), kMaxSearchedBytes)));
}

class ReplyText {
 public:
  explicit ReplyText(std::string_view reply)
      : text_(searched_part(reply)), lower_(ascii_lower(text_)) {}

  std::string answer() const {
    const Finder formulas = [this](size_t at) { return formulas_at(at); };
    const Finder number = [this](size_t at) { return number_at(at); };
    const Finder sum = [this](size_t at) { return arithmetic_at(at); };
    const Finder either = [&](size_t at) {
      std::optional<Mention> found = sum(at);
      return found ? found : number(at);
    };
    std::vector<Mention> stated = all({after_final_answer(formulas), after_final_answer(either)});
    const std::optional<Mention> box = last_boxes();
    if (box && (stated.empty() || stated[0].end <= box->end)) return box->latex;
    for (const char* word : {"answer:", "answer"}) {
      if (!stated.empty()) break;
      stated = all({after_word(word, formulas, false), after_word(word, either, true)});
    }
    if (stated.empty()) stated = all({formulas, sum, number});
    return stated.empty() ? "" : stated[0].latex;
  }

  std::vector<Mention> boxes() const {
    return all({[this](size_t at) { return box_at(at); }});
  }

 private:
  char byte_at(size_t at) const { return at < text_.size() ? text_[at] : '\0'; }
  bool has(size_t at, std::string_view part) const {
    return at <= text_.size() && std::string_view(lower_).substr(at).starts_with(part);
  }
  size_t past_spaces(size_t at) const { return end_of_run(text_, at, is_space); }
  size_t past_digits(size_t at) const { return end_of_run(text_, at, is_ascii_digit); }
  size_t past(size_t at, std::string_view part) const {
    return has(at, part) ? at + part.size() : at;
  }
  std::string_view slice(size_t begin, size_t end) const {
    return text_.substr(begin, end - begin);
  }

  // The mentions of each finder do not overlap. The one that ends last comes first.
  std::vector<Mention> all(std::initializer_list<Finder> finders) const {
    std::vector<Mention> mentions;
    for (const Finder& find : finders) {
      for (size_t at = 0; at < text_.size();) {
        std::optional<Mention> found = find(at);
        at = found ? found->end : at + 1;
        if (found) mentions.push_back(std::move(*found));
      }
    }
    std::ranges::stable_sort(mentions, [](const Mention& a, const Mention& b) {
      return a.end != b.end ? a.end > b.end : a.begin < b.begin;
    });
    return mentions;
  }

  std::optional<Mention> box_at(size_t at) const {
    if (!has(at, "\\boxed")) return std::nullopt;
    const size_t open = past_spaces(past(at, "\\boxed"));
    if (byte_at(open) != '{') return std::nullopt;
    const size_t close = closing_brace(text_.substr(0, open + kLongestFormula), open);
    if (close == kNotFound) return std::nullopt;
    return Mention{at, close + 1, std::string(trim(slice(open + 1, close)))};
  }

  // Whether two boxes with this between them are parts of one answer.
  static bool joins_boxes(std::string_view gap) {
    std::string words(gap);
    const size_t delimiters = std::erase_if(words, [](char c) { return c == '$'; }) +
                              (gap.find("\\)") != kNotFound) + (gap.find("\\]") != kNotFound);
    std::ranges::replace_if(
        words, [](char c) { return !is_ascii_letter(c) && c != ','; }, ' ');
    std::vector<std::string> parts = split(words, ' ');
    std::erase(parts, "");
    const auto is_joint = [](const std::string& word) {
      return is_among(word, ", and or ,and ,or");
    };
    if (delimiters > 0) return !parts.empty() && std::ranges::all_of(parts, is_joint);
    return gap.size() < 10 || (gap.size() < 70 && (gap.find_first_of(",;") != kNotFound ||
                                                   std::ranges::any_of(parts, is_joint)));
  }

  std::optional<Mention> last_boxes() const {
    const std::vector<Mention> found = boxes();
    if (found.empty()) return std::nullopt;
    Mention joined = found[0];
    for (size_t i = 1; i < found.size() && joined.latex.size() <= kMaxAnswerBytes; ++i) {
      if (!joins_boxes(slice(found[i].end, found[i - 1].begin))) break;
      if (found[i].latex != found[i - 1].latex) joined.latex.insert(0, found[i].latex + ", ");
    }
    // A formula that holds the box is no later statement of the answer.
    joined.end = std::max(joined.end, end_of_formula_around(found[0]));
    return joined;
  }

  size_t end_of_formula_around(const Mention& box) const {
    for (size_t at = box.begin - std::min(box.begin, kMaxAnswerBytes); at < box.begin; ++at) {
      const std::optional<Mention> formula = formulas_at(at);
      if (formula && formula->end >= box.end) return formula->end;
    }
    return box.end;
  }

  std::optional<Mention> delimited_at(size_t at) const {
    struct Delimiters {
      std::string_view open, close;
      bool is_inline;
    };
    static constexpr auto kDelimiters = std::to_array<Delimiters>(
        {{"$$", "$$", false}, {"\\[", "\\]", false}, {"$", "$", true}, {"\\(", "\\)", true}});
    const char before = at > 0 ? text_[at - 1] : ' ';
    if (before == '\\' || (byte_at(at) != '$' && byte_at(at) != '\\')) return std::nullopt;
    for (const auto& [open, close, is_inline] : kDelimiters) {
      if (!has(at, open) || (open == "$" && is_ascii_digit(before))) continue;
      std::string_view rest = text_.substr(at + open.size(), kLongestFormula);
      if (is_inline) rest = rest.substr(0, rest.find('\n'));
      size_t size = rest.find(close);
      while (size != kNotFound && size > 0 && rest[size - 1] == '\\')
        size = rest.find(close, size + 1);
      if (size == kNotFound || size == 0) continue;
      return Mention{at, at + open.size() + size + close.size(), std::string(rest.substr(0, size))};
    }
    return std::nullopt;
  }

  // Between delimiters, or a fraction of numbers that has none.
  std::optional<Mention> formula_at(size_t at) const {
    std::optional<Mention> found = delimited_at(at);
    if (!found && has(past(at, "-"), "\\frac{")) {
      size_t end = past(past(at, "-"), "\\frac");
      for (int part = 0; part < 2; ++part) {
        const size_t digits = past(end + 1, "-");
        const size_t close = past_digits(past(past_digits(digits), "."));
        if (byte_at(end) != '{' || close == digits || byte_at(close) != '}') return std::nullopt;
        end = close + 1;
      }
      found = {at, end, std::string(slice(at, end))};
    }
    if (found) add_percent(*found);
    return found;
  }

  // As in `$1$, $2$ and $3$`.
  std::optional<Mention> formulas_at(size_t at) const {
    constexpr int kMostListed = 6;
    std::optional<Mention> list = formula_at(at);
    for (int count = 1; list && count < kMostListed; ++count) {
      const size_t gap = past_spaces(list->end);
      const size_t joint = past(past(past(gap, ","), "and"), "or");
      const std::optional<Mention> next =
          joint > gap ? formula_at(past_spaces(joint)) : std::nullopt;
      if (!next) break;
      list->latex.append(", ").append(next->latex);
      list->end = next->end;
    }
    return list;
  }

  void add_percent(Mention& mention) const {
    const size_t sign = past_spaces(mention.end);
    const size_t end = past(past(sign, "%"), "percent");
    if (end == sign) return;
    mention.latex += '%';
    mention.end = end;
  }

  // A number counts only at the start of a word, so that H2O has none.
  std::optional<size_t> word_start_at(size_t at) const {
    if (is_space(byte_at(at)) || byte_at(at) == '=') return past(at + 1, "**");
    return at == 0 ? std::optional(past(at, "**")) : std::nullopt;
  }

  std::optional<Mention> number_at(size_t at) const {
    std::optional<size_t> start = word_start_at(at);
    if (!start) return std::nullopt;
    for (const char* currency : {"$", "€", "£", "¥", "₹"}) start = past(*start, currency);
    const size_t first = past(*start, "-");
    size_t end = past_digits(first);
    const auto has_group = [&] {
      return (byte_at(end) == ',' || byte_at(end) == ' ') && past_digits(end + 1) == end + 4;
    };
    const bool is_grouped = end > first && end <= first + 3 && text_[first] != '0' && has_group();
    std::string digits(slice(*start, end));
    for (; is_grouped && has_group(); end += 4) digits += slice(end + 1, end + 4);
    const bool has_comma = byte_at(end) == ',' && !is_grouped && end > first;
    if ((byte_at(end) == '.' || has_comma) && is_ascii_digit(byte_at(end + 1))) {
      digits.append(".").append(slice(end + 1, past_digits(end + 1)));
      end = past_digits(end + 1);
    }
    if (end == first) return std::nullopt;
    Mention number{at, end, std::move(digits)};
    add_percent(number);
    return number;
  }

  // Plain text such as `3/4` or `2 * (3 + 4)`, with the punctuation after it.
  std::optional<Mention> arithmetic_at(size_t at) const {
    const std::optional<size_t> start = word_start_at(at);
    if (!start) return std::nullopt;
    const size_t first = past(past(past(*start, "-"), "("), "-");
    if (!is_ascii_digit(byte_at(first))) return std::nullopt;
    constexpr size_t kLongest = 200;
    const std::string_view rest = text_.substr(first, kLongest);
    const size_t sign = rest.find_first_of("+-*/^()");
    size_t size = std::min(rest.find_first_not_of("0123456789. \t\n+-*/^()"), rest.size());
    const auto ends_well = [&] {
      const char c = byte_at(first + size);
      return c == '\0' || is_space(c) || std::string_view(".,:)$").find(c) != kNotFound;
    };
    while (size > 0 && !ends_well()) --size;
    if (sign == kNotFound || size < sign + 2) return std::nullopt;
    std::string_view sum = trim(slice(*start, first + size));
    if (sum.ends_with('.')) sum.remove_suffix(1);
    if (!parse_latex(sum)) return std::nullopt;
    return Mention{at, std::min(first + size + 1, text_.size()), std::string(sum)};
  }

  // "final answer is X", with up to 100 characters before the "is".
  Finder after_final_answer(const Finder& find) const {
    return [this, &find](size_t at) -> std::optional<Mention> {
      if (!has(at, "final answer")) return std::nullopt;
      const size_t from = past(at, "final answer");
      for (size_t is = from; is <= from + 100; ++is) {
        if (!is_space(byte_at(is)) || !has(is + 1, "is")) continue;
        const size_t after = past(is + 3, ":");
        const size_t word = past_spaces(after);
        std::optional<Mention> found = find(word);
        if (!found && word == after + 1) found = find(after);
        if (found) return found;
      }
      return std::nullopt;
    };
  }

  // Within 50 characters of the word. A plain number must be on its line, where the last result of
  // a calculation goes first.
  Finder after_word(std::string_view word, const Finder& find, bool is_plain) const {
    return [this, word, &find, is_plain](size_t at) -> std::optional<Mention> {
      if (!has(at, word)) return std::nullopt;
      const size_t from = at + word.size();
      const std::string_view near = text_.substr(from, 100);
      const size_t reach = is_plain ? std::min(near.find('\n'), near.size()) : near.size();
      const auto result_at = [&](size_t place) {
        std::optional<Mention> found = find(place);
        if (found && is_plain && byte_at(past_spaces(found->end)) == '=') found.reset();
        return found;
      };
      for (size_t i = is_plain ? reach : 0; i-- > 0;) {
        if (near[i] != '=' || !is_space(byte_at(from + i + 1))) continue;
        if (auto found = result_at(past_spaces(from + i + 1) - 1)) return found;
      }
      for (size_t i = 0; i <= std::min<size_t>(reach, 50); ++i) {
        if (auto found = result_at(from + i)) return found;
      }
      return std::nullopt;
    };
  }

  std::string_view text_;
  std::string lower_;
};

}  // namespace

std::string final_answer(std::string_view reply) { return ReplyText(reply).answer(); }

}  // namespace kvstress::math

namespace kvstress {

bool has_box(std::string_view reply) { return !math::ReplyText(reply).boxes().empty(); }

}  // namespace kvstress
