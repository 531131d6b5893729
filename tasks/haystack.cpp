#include "tasks/haystack.h"

#include <algorithm>
#include <cassert>
#include <numeric>

#include "common/error.h"
#include "common/text.h"

namespace kvstress {

FillerRun::FillerRun(std::unique_ptr<SentenceStream> stream, std::span<const std::string> banned)
    : stream_(std::move(stream)) {
  for (const std::string& value : banned) banned_.push_back(ascii_lower(value));
}

std::string FillerRun::next_allowed_sentence() {
  constexpr int kPatience = 10000;
  for (int tried = 0; tried < kPatience; ++tried) {
    std::string sentence = stream_->next();
    const std::string lowered = ascii_lower(sentence);
    const auto is_held = [&](const std::string& value) {
      return lowered.find(value) != std::string::npos;
    };
    if (std::none_of(banned_.begin(), banned_.end(), is_held)) return sentence;
  }
  throw Error("every sentence of the filler holds the answer \"{}\"; use another --filler",
              banned_.front());
}

void FillerRun::grow_to(size_t bytes) {
  while (text_.size() < bytes) {
    const std::string sentence = next_allowed_sentence();
    if (!first_repeat_ && stream_->has_repeated()) first_repeat_ = text_.size();
    // The first joins what stands before it with a space, whatever it followed in its source.
    text_ += text_.empty() ? " " + std::string(trim(sentence)) : sentence;
    sentence_ends_.push_back(text_.size());
  }
}

// The place where the filler is cut counts as an end.
size_t FillerRun::nearest_sentence_end(double depth, size_t bytes) const {
  const auto wanted = static_cast<size_t>(depth * static_cast<double>(bytes));
  const auto next = std::upper_bound(sentence_ends_.begin(), sentence_ends_.end(), wanted);
  const size_t before = *(next - 1);
  const size_t after = next == sentence_ends_.end() ? bytes : std::min(*next, bytes);
  return wanted - before <= after - wanted ? before : after;
}

BuriedNeedles FillerRun::bury(std::span<const Needle> needles, size_t bytes) const {
  assert(bytes <= text_.size());
  std::vector<size_t> order(needles.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return needles[a].depth < needles[b].depth; });

  BuriedNeedles buried{.places = std::vector<Span>(needles.size())};
  std::string& text = buried.text;
  size_t copied = 0;
  const auto copy_filler_to = [&](size_t end) {
    if (text.empty() && copied < end) ++copied;  // The space before the first sentence.
    text.append(text_, copied, end - copied);
    copied = end;
  };
  for (const size_t index : order) {
    const size_t at = nearest_sentence_end(needles[index].depth, bytes);
    const bool follows_fragment =
        at > copied && !std::binary_search(sentence_ends_.begin(), sentence_ends_.end(), at);
    copy_filler_to(at);
    if (!text.empty()) text += follows_fragment ? "\n\n" : " ";
    buried.places[index].begin = static_cast<int>(text.size());
    text += needles[index].text;
    buried.places[index].end = static_cast<int>(text.size());
  }
  copy_filler_to(bytes);
  return buried;
}

}  // namespace kvstress
