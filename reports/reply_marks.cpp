#include "reports/reply_marks.h"

#include <algorithm>

#include "common/text.h"

namespace kvstress {
namespace {

// Alignment takes time and room of reply x answer. Past this it is left unmarked.
constexpr size_t kMostSteps = 1'000'000;

// Sellers' algorithm: Levenshtein's, with the reply's start and end free.
class Alignment {
 public:
  Alignment(const std::u32string& reply, std::u32string answer)
      : reply_(reply),
        answer_(std::move(answer)),
        costs_((answer_.size() + 1) * (reply.size() + 1)) {
    for (size_t a = 1; a <= answer_.size(); ++a) {
      costs_[index(a, 0)] = static_cast<int>(a);
      for (size_t r = 1; r <= reply.size(); ++r) {
        costs_[index(a, r)] = std::min({diagonal(a, r), cost(a - 1, r) + 1, cost(a, r - 1) + 1});
      }
    }
    for (size_t r = 1; r <= reply.size(); ++r) {
      // On a tie the attempt grows, so that a wrong last character is not called a missing one.
      const int gain = edits() - cost(answer_.size(), r);
      if (gain > 0 || (gain == 0 && end_ == r - 1)) end_ = r;
    }
  }

  double share_wrong() const { return static_cast<double>(edits()) / answer_.size(); }

  std::vector<MarkedText> marks() const {
    std::vector<std::pair<char32_t, Mark>> backwards;
    size_t r = reply_.size();
    while (r > end_) backwards.emplace_back(reply_[--r], Mark::kNone);
    for (size_t a = answer_.size(); a > 0;) {
      if (r > 0 && cost(a, r) == diagonal(a, r)) {
        --a;
        --r;
        backwards.emplace_back(reply_[r], reply_[r] == answer_[a] ? Mark::kRight : Mark::kWrong);
      } else if (cost(a, r) == cost(a - 1, r) + 1) {
        backwards.emplace_back(answer_[--a], Mark::kMissing);
      } else {
        backwards.emplace_back(reply_[--r], Mark::kWrong);
      }
    }
    while (r > 0) backwards.emplace_back(reply_[--r], Mark::kNone);

    std::vector<MarkedText> pieces;
    for (auto next = backwards.rbegin(); next != backwards.rend(); ++next) {
      if (pieces.empty() || pieces.back().mark != next->second)
        pieces.push_back({"", next->second});
      append_utf8(pieces.back().text, next->first);
    }
    return pieces;
  }

 private:
  size_t index(size_t a, size_t r) const { return a * (reply_.size() + 1) + r; }
  int cost(size_t a, size_t r) const { return costs_[index(a, r)]; }
  int diagonal(size_t a, size_t r) const {
    return cost(a - 1, r - 1) + (answer_[a - 1] == reply_[r - 1] ? 0 : 1);
  }
  int edits() const { return cost(answer_.size(), end_); }

  const std::u32string& reply_;
  std::u32string answer_;
  std::vector<int> costs_;  // [characters of the answer][characters of the reply]
  size_t end_ = 0;
};

}  // namespace

std::vector<MarkedText> mark_reply(std::string_view reply, std::span<const std::string> answers) {
  const std::u32string characters = code_points(reply);
  std::vector<MarkedText> best = {{std::string(reply), Mark::kWrong}};
  double least_wrong = 1;
  for (const std::string& answer : answers) {
    if (answer.size() * reply.size() > kMostSteps) return {{std::string(reply)}};
    if (answer.empty()) continue;
    const Alignment alignment(characters, code_points(answer));
    if (alignment.share_wrong() > 0.5 || alignment.share_wrong() >= least_wrong) continue;
    least_wrong = alignment.share_wrong();
    best = alignment.marks();
  }
  return best;
}

}  // namespace kvstress
