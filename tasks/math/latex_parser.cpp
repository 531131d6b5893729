// Recursive descent over the words of an answer.
#include <algorithm>

#include "common/text.h"
#include "tasks/math/expression.h"

namespace kvstress::math {
namespace {

using enum Expression::Kind;

constexpr std::string_view kFunctions =
    R"(\sin \cos \tan \cot \sec \csc \arcsin \arccos \arctan \sinh \cosh \tanh \ln \log \exp)";
constexpr std::string_view kNamedSymbols =
    R"(\pi \infty \alpha \beta \gamma \delta \epsilon \varepsilon \zeta \eta \theta \kappa )"
    R"(\lambda \mu \nu \xi \rho \sigma \tau \phi \varphi \chi \psi \omega \Delta \Theta \Omega \ell)";
constexpr std::string_view kAccents = R"(\overline \bar \vec \overrightarrow \hat \tilde \mathbb)";
constexpr std::string_view kAfterFactors =
    R"(+ - * / = < > , & ) ] } \} \\ \le \ge \ne \in \approx \pm \cup \end \rfloor \rceil)";

// Thrown where the words are no mathematics.
struct NotMathematics {};

Expression operation(std::string name, Expression first, std::optional<Expression> second = {}) {
  Expression result{kOperation, std::move(name)};
  result.parts.push_back(std::move(first));
  if (second) result.parts.push_back(std::move(*second));
  return result;
}

bool is_number_word(std::string_view word) {
  return !word.empty() && is_ascii_digit(word.back()) && word[0] != '\\';
}

bool is_whole_number(const Expression& expression) {
  return expression.kind == kNumber && expression.text.find('.') == std::string::npos;
}

bool is_plain_number(const Expression& expression) {
  if (expression.text == "-" && expression.parts.size() == 1)
    return is_plain_number(expression.parts[0]);
  return expression.kind == kNumber || expression.kind == kPercent;
}

class LatexParser {
 public:
  explicit LatexParser(const std::vector<std::string>& words) {
    for (const std::string& word : words) {
      const bool names_matrix = word.ends_with("matrix");
      if (!is_ascii_letter(word[0]) || names_matrix) {
        words_.push_back(word);
        continue;
      }
      for (const char letter : word) words_.emplace_back(1, letter);
    }
  }

  Expression whole() {
    Expression list = elements();
    if (at_ < words_.size()) throw NotMathematics();
    if (list.parts.size() == 1) return std::move(list.parts[0]);
    // In `x = 1, 2`, the name is that of both.
    const auto is_relation = [](const Expression& part) { return part.kind == kRelation; };
    if (list.parts[0].text != "=" || std::ranges::count_if(list.parts, is_relation) != 1)
      return list;
    Expression named = std::move(list.parts[0]);
    list.parts[0] = std::move(named.parts[1]);
    named.parts[1] = std::move(list);
    return named;
  }

 private:
  std::string_view next() const { return at_ < words_.size() ? std::string_view(words_[at_]) : ""; }
  bool take(std::string_view word) {
    if (next() != word) return false;
    ++at_;
    return true;
  }
  std::string take_any() {
    if (at_ == words_.size()) throw NotMathematics();
    return words_[at_++];
  }
  void expect(std::string_view word) {
    if (!take(word)) throw NotMathematics();
  }

  Expression elements() {
    Expression list{kList};
    do {
      list.parts.push_back(relation());
    } while (take(","));
    return list;
  }

  Expression relation() {
    Expression chain{kRelation};
    chain.parts.push_back(set_union());
    while (is_among(next(), R"(= \in < > \le \ge \ne \approx)")) {
      const std::string sign = take_any();
      Expression side = set_union();
      // `x \approx 2` gives x a value, but of `\sqrt{2} \approx 1.41` the exact side counts.
      if (sign == "\\approx" && chain.parts.back().kind != kSymbol) continue;
      chain.text += is_among(sign, R"(\in \approx)") ? '=' : sign[sign.size() > 1 ? 1 : 0];
      chain.parts.push_back(std::move(side));
    }
    return chain.parts.size() == 1 ? std::move(chain.parts[0]) : std::move(chain);
  }

  Expression set_union() {
    Expression all{kUnion};
    do {
      all.parts.push_back(sum());
    } while (take("\\cup"));
    return all.parts.size() == 1 ? std::move(all.parts[0]) : std::move(all);
  }

  Expression sum() {
    Expression result = product();
    while (is_among(next(), R"(+ - \pm)")) {
      std::string sign = take_any();
      result = operation(std::move(sign), std::move(result), product());
    }
    return result;
  }

  Expression product() {
    Expression result = signed_factors();
    while (is_among(next(), "* /")) {
      std::string sign = take_any();
      result = operation(std::move(sign), std::move(result), signed_factors());
    }
    return result;
  }

  Expression signed_factors() {
    take("+");
    if (!is_among(next(), R"(- \pm)")) return factors();
    std::string sign = take_any();
    return operation(std::move(sign), signed_factors());
  }

  bool starts_factor() const {
    return !next().empty() && !is_among(next(), kAfterFactors) && !(next() == "|" && in_bars_);
  }

  // Side by side, as in `2\pi r`. A function without brackets takes those up to the next function.
  Expression factors(bool of_function = false) {
    Expression result = power();
    while (starts_factor() && !(of_function && is_among(next(), kFunctions))) {
      if (result.kind == kNumber && is_number_word(next())) throw NotMathematics();
      const bool may_be_mixed = is_whole_number(result) && next() == "\\frac";
      Expression factor = power();
      const bool is_mixed = may_be_mixed && factor.text == "/" && !starts_factor() &&
                            std::ranges::all_of(factor.parts, is_whole_number);
      result = operation(is_mixed ? "+" : "", std::move(result), std::move(factor));
    }
    return result;
  }

  Expression power() {
    Expression result = atom();
    while (is_among(next(), "^ !")) {
      if (take("!")) {
        if (next() == "!") throw NotMathematics();  // A double factorial is another function.
        result = operation("!", std::move(result));
      } else {
        ++at_;
        result = operation("^", std::move(result), atom());
      }
    }
    return result;
  }

  // Without braces a command takes one digit, as in \frac12.
  Expression argument() {
    if (!is_number_word(next()) || next().size() == 1) return atom();
    if (next().find('.') != std::string_view::npos) throw NotMathematics();
    Expression digit{kNumber, words_[at_].substr(0, 1)};
    words_[at_].erase(0, 1);
    return digit;
  }

  // One word, or those in braces, as text.
  std::string label() {
    if (!take("{")) return ascii_lower(take_any());
    std::string text;
    for (int open = 1; (open += (next() == "{") - (next() == "}")) > 0;) text += take_any();
    ++at_;
    return ascii_lower(text);
  }

  Expression atom() {
    if (++depth_ > kMaxAnswerDepth) throw NotMathematics();
    Expression result = atom_from(take_any());
    --depth_;
    return result;
  }

  Expression atom_from(const std::string& word) {
    if (is_number_word(word)) return number(word);
    if (is_among(word, R"(( [ { \{)")) return brackets(word.back());
    if (is_among(word, kFunctions)) return function(word);
    if (word == "\\emptyset") return {kBrackets, "{}"};
    if (word == "\\begin") return matrix();
    if (word == "\\frac" || word == "\\binom") {
      Expression upper = argument();
      return operation(word == "\\frac" ? "/" : word, std::move(upper), argument());
    }
    if (word == "\\sqrt") {
      Expression degree = take("[") ? closed_by("]") : Expression{kNumber, "2"};
      if (is_number_word(next()) && next().size() > 1) throw NotMathematics();  // Is \sqrt23 √23?
      return operation(word, atom(), std::move(degree));
    }
    if (word == "\\lfloor") return operation(word, closed_by("\\rfloor"));
    if (word == "\\lceil") return operation(word, closed_by("\\rceil"));
    if (word == "|") {
      in_bars_ = true;
      Expression inner = closed_by("|");
      in_bars_ = false;
      return operation(word, std::move(inner));
    }
    return symbol(word);
  }

  Expression closed_by(std::string_view end) {
    Expression inner = sum();
    expect(end);
    return inner;
  }

  Expression number(const std::string& digits) {
    Expression result{kNumber, digits};
    if (take("_")) result.parts.push_back({kSymbol, label()});
    if (next() == "\\overline") throw NotMathematics();  // A repeating decimal is no product.
    if (!take("%")) return result;
    return {kPercent, "", {std::move(result)}};
  }

  Expression symbol(const std::string& word) {
    std::string name = word;
    if (word.starts_with("\\text ")) {
      name = word.substr(word.find(' ') + 1);
    } else if (is_among(word, kAccents)) {
      name += label();
      if (word == "\\mathbb" && name.ends_with('r')) {
        const Expression infinity{kSymbol, "\\infty"};
        return {kBrackets, "()", {operation("-", infinity), infinity}};
      }
    } else if (!is_ascii_letter(word[0]) && !is_among(word, kNamedSymbols)) {
      throw NotMathematics();
    }
    if (take("_")) name.append("_").append(label());
    return {kSymbol, ascii_lower(name)};
  }

  Expression brackets(char open) {
    const bool is_set = words_[at_ - 1] == "\\{";
    if (is_set && take("\\}")) return {kBrackets, "{}"};
    Expression list = elements();
    const std::string close = take_any();
    if (open == '{' ? close != (is_set ? "\\}" : "}") : !is_among(close, ") ]"))
      throw NotMathematics();
    list.kind = kBrackets;
    list.text = {open, close.back()};
    if (list.parts.size() != 2 && is_among(list.text, "(] [)")) throw NotMathematics();
    return list.parts.size() == 1 && !is_set ? std::move(list.parts[0]) : std::move(list);
  }

  Expression function(const std::string& name) {
    std::optional<Expression> base;
    if (name == "\\log") base = take("_") ? argument() : Expression{kNumber, "10"};
    const std::optional<Expression> exponent = take("^") ? std::optional(argument()) : std::nullopt;
    Expression inner = next() == "(" ? atom() : factors(/*of_function=*/true);
    if (exponent == operation("-", {kNumber, "1"})) {
      return operation("\\arc" + name.substr(1), std::move(inner));
    }
    Expression result = operation(name, std::move(inner), std::move(base));
    return exponent ? operation("^", std::move(result), exponent) : result;
  }

  Expression matrix() {
    const std::string name = label();
    if (name == "array") label();  // Its columns.
    if (!is_among(name, "matrix pmatrix bmatrix array")) throw NotMathematics();
    Expression result{kMatrix};
    do {
      Expression row{kList};
      do {
        row.parts.push_back(sum());
      } while (take("&"));
      result.parts.push_back(std::move(row));
    } while (take("\\\\") && next() != "\\end");
    expect("\\end");
    if (label() != name) throw NotMathematics();
    return result;
  }

  std::vector<std::string> words_;
  size_t at_ = 0;
  int depth_ = 0;
  bool in_bars_ = false;
};

std::optional<Expression> parse_words(const std::vector<std::string>& words) {
  try {
    return LatexParser(words).whole();
  } catch (const NotMathematics&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<Expression> parse_latex(std::string_view latex) {
  if (latex.size() > kMaxAnswerBytes) return std::nullopt;
  const std::vector<std::string> words = words_of_latex(latex);
  if (std::optional<Expression> whole = parse_words(words)) return whole;
  const auto equals = std::ranges::find(words.rbegin(), words.rend(), "=");
  // In `\angle A = 1, \angle B = 2` the last value is not all of the answer.
  const auto separates = [](const std::string& word) { return is_among(word, ", ;"); };
  if (std::any_of(equals, words.rend(), separates)) return std::nullopt;
  std::vector<std::string> result(equals.base(), words.end());
  if (std::optional<Expression> last_side = parse_words(result)) return last_side;
  // As in math-verify, only a plain number may have the end of a sentence or of a display after it.
  const auto end = std::ranges::find_if(
      result, [](const std::string& word) { return is_among(word, R"(. , \\ \end)"); });
  const auto is_of_alignment = [](const std::string& word) {
    return is_among(word, R"(. , \\ \end { } * align aligned)");
  };
  std::optional<Expression> number = parse_words({result.begin(), end});
  if (!number || !is_plain_number(*number) || !std::all_of(end, result.end(), is_of_alignment))
    return std::nullopt;
  return number;
}

}  // namespace kvstress::math
