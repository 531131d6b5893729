#include <algorithm>

#include "common/digest.h"
#include "common/error.h"
#include "common/text.h"
#include "datasets/filler.h"
#include "evaluator/tools/analyze/analysis.h"
#include "evaluator/tools/analyze/subjects.h"

namespace kvstress {
namespace {

using Passages = std::vector<std::vector<int>>;

// More than a token takes, on average, in any ordinary text.
constexpr size_t kAmpleBytesPerToken = 16;

// Where a piece of `size` begins in part `index` of `count`.
size_t place_in_part(size_t whole, size_t size, int index, int count, const Rng& rng) {
  const size_t part = whole / count;
  return index == 0 ? 0 : index * part + rng.derive(index).below(part - size + 1);
}

Passages compose(const Tokenizer& tokenizer, size_t room, int count, const Rng& rng) {
  const std::unique_ptr<Filler> prose = make_prose_filler();
  Passages passages(count);
  for (int index = 0; index < count; ++index) {
    const std::unique_ptr<SentenceStream> sentences = prose->stream(rng.derive(index));
    std::string text;
    for (size_t bytes = 4 * room; passages[index].size() <= room; bytes *= 2) {
      while (text.size() < bytes) text += sentences->next();
      passages[index] = tokenizer.encode(text.substr(text.find_first_not_of(" \n")));
    }
    passages[index].resize(room);
  }
  return passages;
}

// Tokenises only a window of a long text for each passage. Nothing if one holds too few tokens.
std::optional<Passages> cut_windows(std::string_view text, const Tokenizer& tokenizer, size_t room,
                                    int count, const Rng& rng) {
  const size_t window = kAmpleBytesPerToken * room;
  if (text.size() / count < 4 * window) return std::nullopt;
  Passages passages;
  for (int index = 0; index < count; ++index) {
    const size_t place = place_in_part(text.size(), window, index, count, rng);
    std::string_view piece =
        text.substr(0, ceil_character(text, place + window)).substr(ceil_character(text, place));
    const size_t word_end = piece.find_first_of(" \n");
    if (place > 0 && word_end < window / 4) piece.remove_prefix(word_end + 1);
    passages.push_back(tokenizer.encode(piece));
    if (passages.back().size() <= room) return std::nullopt;
    passages.back().resize(room);
  }
  return passages;
}

}  // namespace

PassageSource::PassageSource(std::string name) : name_(std::move(name)) {
  if (name_ != FillerSource::kBuiltIn) text_ = read_named_filler_text(name_);
  digest_ = is_built_in() ? make_prose_filler()->digest() : sha256(text_);
}

std::string PassageSource::short_name() const {
  return std::filesystem::path(name_).filename().string();
}

Passages PassageSource::cut(const Tokenizer& tokenizer, int length, std::optional<int> count,
                            int64_t seed) const {
  const std::vector<int>& prefix = tokenizer.prefix_ids();
  const size_t room = length - prefix.size();
  const Rng rng = Rng(seed).derive("passages");
  int wanted = count.value_or(kDefaultPassages);
  std::optional<Passages> passages = is_built_in()
                                         ? compose(tokenizer, room, wanted, rng)
                                         : cut_windows(text_, tokenizer, room, wanted, rng);
  if (!passages) {
    const std::vector<int> ids = tokenizer.encode(text_);
    const int fitting = static_cast<int>(std::min<size_t>(ids.size() / room, wanted));
    if (!count) wanted = std::max(fitting, 1);
    if (fitting < wanted) {
      const size_t longest = ids.size() / wanted + prefix.size();
      std::string advice = "give a longer text";
      if (longest >= kLeastPassageTokens) advice += fmt::format(", or --lengths {}", longest);
      if (fitting > 0) advice += fmt::format(", or --samples {}", fitting);
      throw Error("{} is too short: it has {} tokens, and {} of length {} {} {}; {}", name_,
                  ids.size(), wanted == 1 ? "a passage" : fmt::format("{} passages", wanted),
                  length, wanted == 1 ? "needs" : "need", wanted * room, advice);
    }
    passages.emplace();
    for (int index = 0; index < wanted; ++index) {
      const auto passage =
          std::span(ids).subspan(place_in_part(ids.size(), room, index, wanted, rng), room);
      passages->emplace_back(passage.begin(), passage.end());
    }
  }
  for (std::vector<int>& ids : *passages) ids.insert(ids.begin(), prefix.begin(), prefix.end());
  return *passages;
}

}  // namespace kvstress
