// Ratcliff and Obershelp's gestalt matching, with the choices that Python's difflib makes.
#include <cmath>
#include <unordered_map>

#include "common/text.h"
#include "tasks/metrics/text_metrics.h"

namespace kvstress {
namespace {

// Characters of the reply and of the reference, each up to but without its end.
struct Stretches {
  size_t reply_begin, reply_end, reference_begin, reference_end;

  size_t size() const { return reply_end - reply_begin; }
};

class GestaltMatcher {
 public:
  GestaltMatcher(std::string_view reply, std::string_view reference)
      : reply_(code_points(reply)), reference_(code_points(reference)) {
    constexpr size_t kLongReference = 200;
    std::unordered_map<char32_t, size_t> counts;
    for (const char32_t c : reference_) ++counts[c];
    for (const char32_t c : reference_) {
      is_frequent_.push_back(reference_.size() >= kLongReference &&
                             counts[c] > reference_.size() / 100 + 1);
    }
  }

  double ratio() const {
    size_t matched = 0;
    std::vector<Stretches> open = {{0, reply_.size(), 0, reference_.size()}};
    while (!open.empty()) {
      const Stretches part = open.back();
      open.pop_back();
      const Stretches match = extended(longest_match(part), part);
      if (match.size() == 0) continue;
      matched += match.size();
      open.push_back(
          {part.reply_begin, match.reply_begin, part.reference_begin, match.reference_begin});
      open.push_back({match.reply_end, part.reply_end, match.reference_end, part.reference_end});
    }
    const auto total = static_cast<double>(reply_.size() + reference_.size());
    return total == 0 ? 1 : 2 * static_cast<double>(matched) / total;
  }

 private:
  // The earliest of the longest common substrings that hold no frequent character.
  Stretches longest_match(const Stretches& part) const {
    Stretches best{part.reply_begin, part.reply_begin, part.reference_begin, part.reference_begin};
    std::vector<size_t> run(part.reference_end - part.reference_begin);
    for (size_t i = part.reply_begin; i < part.reply_end; ++i) {
      size_t before = 0;
      for (size_t j = part.reference_begin; j < part.reference_end; ++j) {
        const size_t size = reply_[i] == reference_[j] && !is_frequent_[j] ? before + 1 : 0;
        before = run[j - part.reference_begin];
        run[j - part.reference_begin] = size;
        if (size > best.size()) best = {i + 1 - size, i + 1, j + 1 - size, j + 1};
      }
    }
    return best;
  }

  Stretches extended(Stretches match, const Stretches& part) const {
    while (match.reply_begin > part.reply_begin && match.reference_begin > part.reference_begin &&
           reply_[match.reply_begin - 1] == reference_[match.reference_begin - 1]) {
      --match.reply_begin;
      --match.reference_begin;
    }
    while (match.reply_end < part.reply_end && match.reference_end < part.reference_end &&
           reply_[match.reply_end] == reference_[match.reference_end]) {
      ++match.reply_end;
      ++match.reference_end;
    }
    return match;
  }

  std::u32string reply_;
  std::u32string reference_;
  std::vector<bool> is_frequent_;  // One per character of the reference.
};

std::string first_code_line(std::string_view reply) {
  reply.remove_prefix(std::min(reply.find_first_not_of('\n'), reply.size()));
  for (const std::string& line : split(reply, '\n')) {
    if (line.find_first_of("`#") == std::string::npos && line.find("//") == std::string::npos) {
      return line;
    }
  }
  return {};
}

}  // namespace

double code_similarity(std::string_view reply, std::string_view reference) {
  // Halves go to the even neighbour, as in Python's round().
  return std::nearbyint(100 * GestaltMatcher(first_code_line(reply), reference).ratio()) / 100;
}

}  // namespace kvstress
