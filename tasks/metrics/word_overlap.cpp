// Metrics over words: SQuAD's exact match and F1, and ROUGE-L.
#include <utf8proc.h>

#include <unordered_map>
#include <unordered_set>

#include "common/text.h"
#include "engine/tokenizer/unicode.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/standard/python_text.h"

namespace kvstress {
namespace {

using WordList = std::vector<std::string_view>;
using WordSet = std::unordered_set<std::string_view>;

// Python's \w, once the underscore is gone. Combining marks do not count.
bool is_letter_or_number(char32_t c) {
  const char group = utf8proc_category_string(static_cast<utf8proc_int32_t>(c))[0];
  return group == 'L' || group == 'N';
}

std::string normalised(std::string_view text) {
  constexpr std::string_view kPunctuation = R"(!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~)";
  std::string plain = python::lower(text);
  std::erase_if(plain, [&](char c) { return kPunctuation.find(c) != std::string_view::npos; });
  for (const std::string_view word : runs_of(plain, is_letter_or_number)) {
    if (word != "a" && word != "an" && word != "the") continue;
    std::fill_n(plain.begin() + (word.data() - plain.data()), word.size(), ' ');
  }
  return plain;
}

// Cut at every full stop. A piece that holds only white space counts as one empty word.
std::vector<WordList> sentences_of(std::string_view text) {
  std::vector<WordList> sentences;
  for (const std::string_view piece : runs_of(text, [](char32_t c) { return c != '.'; })) {
    sentences.push_back(split_at_spaces(piece));
    if (sentences.back().empty()) sentences.back().emplace_back();
  }
  return sentences;
}

double count_distinct(const std::vector<WordList>& sentences) {
  WordSet words;
  for (const WordList& sentence : sentences) words.insert(sentence.begin(), sentence.end());
  return static_cast<double>(words.size());
}

// Which of several longest common subsequences is taken changes the score.
void add_common_subsequence(const WordList& reference, const WordList& reply, WordSet& common) {
  const size_t width = reply.size() + 1;
  std::vector<int> table((reference.size() + 1) * width);
  const auto longest = [&](size_t i, size_t j) -> int& { return table[i * width + j]; };
  for (size_t i = 1; i <= reference.size(); ++i) {
    for (size_t j = 1; j <= reply.size(); ++j) {
      longest(i, j) = reference[i - 1] == reply[j - 1]
                          ? longest(i - 1, j - 1) + 1
                          : std::max(longest(i - 1, j), longest(i, j - 1));
    }
  }
  for (size_t i = reference.size(), j = reply.size(); i > 0 && j > 0;) {
    if (reference[i - 1] == reply[j - 1]) {
      common.insert(reference[--i]);
      --j;
    } else if (longest(i - 1, j) > longest(i, j - 1)) {
      --i;
    } else {
      --j;
    }
  }
}

}  // namespace

std::vector<std::string_view> runs_of(std::string_view text, bool (*belongs)(char32_t)) {
  std::vector<std::string_view> runs;
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    const CodePoint next = decode_utf8(text.substr(at));
    if (!belongs(next.value)) {
      if (begin < at) runs.push_back(text.substr(begin, at - begin));
      begin = at + next.bytes;
    }
    at += next.bytes;
  }
  if (begin < text.size()) runs.push_back(text.substr(begin));
  return runs;
}

std::vector<std::string_view> split_at_spaces(std::string_view text) {
  return runs_of(text, [](char32_t c) { return !is_python_space(c); });
}

double same_words(std::string_view reply, std::string_view reference) {
  return split_at_spaces(normalised(reply)) == split_at_spaces(normalised(reference)) ? 1 : 0;
}

double word_f1(std::string_view reply, std::string_view reference) {
  const std::string given_text = normalised(reply);
  const std::string wanted_text = normalised(reference);
  const WordList given = split_at_spaces(given_text);
  const WordList wanted = split_at_spaces(wanted_text);
  std::unordered_map<std::string_view, int> unmatched;
  for (const std::string_view word : wanted) ++unmatched[word];
  double common = 0;
  for (const std::string_view word : given) {
    if (unmatched[word]-- > 0) ++common;
  }
  return common == 0 ? 0 : 2 * common / static_cast<double>(given.size() + wanted.size());
}

double rouge_l(std::string_view reply, std::string_view reference) {
  const std::vector<WordList> given = sentences_of(reply);
  const std::vector<WordList> wanted = sentences_of(reference);
  if (given.empty() || wanted.empty()) return 0;
  WordSet common;
  for (const WordList& reference_sentence : wanted) {
    for (const WordList& sentence : given) {
      add_common_subsequence(reference_sentence, sentence, common);
    }
  }
  const double precision = static_cast<double>(common.size()) / count_distinct(given);
  const double recall = static_cast<double>(common.size()) / count_distinct(wanted);
  return 2 * (precision * recall / (precision + recall + 1e-8));
}

}  // namespace kvstress
