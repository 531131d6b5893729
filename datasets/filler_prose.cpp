#include "datasets/filler_prose.h"

#include <array>
#include <cassert>
#include <map>
#include <unordered_set>
#include <vector>

#include "common/digest.h"
#include "common/text.h"
#include "datasets/filler_topics.h"

namespace kvstress {
namespace {

constexpr std::string_view kWoman =
    "{Agnes|Beatrice|Clara|Dorothy|Elena|Frances|Greta|Harriet|Ingrid|Judith|Leila|Marta|Nora|"
    "Priya|Rosa|Sylvia|Teresa|Vera|Winifred|Yasmin}";
constexpr std::string_view kMan =
    "{Arthur|Bernard|Colin|Duncan|Edwin|Felix|Gordon|Hugo|Ivan|Jonas|Lionel|Marcus|Nikhil|Oscar|"
    "Pablo|Rupert|Samir|Tobias|Victor|Walter}";
constexpr std::string_view kSurname =
    "{Abbott|Baptiste|Carver|Dunmore|Ellery|Fairley|Garrick|Holt|Ibarra|Jessop|Lindqvist|Marsh|"
    "Novak|Okafor|Pryce|Quill|Rahman|Sutter|Thorne|Underhill|Varga|Whitlock|Yardley|Zeller}";
constexpr std::string_view kTown =
    "{Alder|Ash|Black|Brad|Cold|Elm|Fern|Glen|Hart|Kings|Lang|Mill|Nor|Oak|Red|Stan|Thorn|West}"
    "{bridge|bury|combe|field|ford|haven|mouth|stead|wick|worth}";
constexpr std::string_view kVillage =
    "{Upper|Lower|Little|Great|East|North} {Barrow|Denby|Hatton|Linton|Morley|Ripley|Selby|Weston}";

// The people, places and times of one paragraph, by the words that patterns use for them.
using Cast = std::map<std::string_view, std::string>;

// One of the parts of the braces that open `pattern`, which is moved past them.
std::string_view take_choice(std::string_view& pattern, Rng& rng) {
  const size_t close = pattern.find('}');
  assert(close != std::string_view::npos);
  std::vector<std::string_view> parts;
  for (size_t begin = 1; begin <= close;) {
    const size_t end = pattern.find_first_of("|}", begin);
    parts.push_back(pattern.substr(begin, end - begin));
    begin = end + 1;
  }
  pattern.remove_prefix(close + 1);
  return rng.pick(parts);
}

std::string expand(std::string_view pattern, const Cast& cast, Rng& rng) {
  std::string text;
  while (!pattern.empty()) {
    if (pattern[0] == '{') {
      text += expand(take_choice(pattern, rng), cast, rng);
    } else if (pattern[0] == '<') {
      const size_t close = pattern.find('>');
      text += cast.at(pattern.substr(1, close - 1));
      pattern.remove_prefix(close + 1);
    } else {
      text += pattern[0];
      pattern.remove_prefix(1);
    }
  }
  return text;
}

Cast draw_cast(Rng& rng) {
  Cast cast;
  const auto add = [&](std::string_view word, std::string_view pattern) {
    cast[word] = expand(pattern, cast, rng);
  };
  const bool woman = rng.below(2) == 0;
  add("first", woman ? kWoman : kMan);
  add("surname", kSurname);
  add("name", "<first> <surname>");
  add("he", woman ? "she" : "he");
  add("him", woman ? "her" : "him");
  add("his", woman ? "her" : "his");
  add("other", woman ? kMan : kWoman);
  add("town", kTown);
  add("village", kVillage);
  add("season", "{spring|summer|autumn|winter}");
  add("day", "{Monday|Tuesday|Wednesday|Thursday|Friday|Saturday}");
  add("few", "{three|four|five|six|seven}");
  add("many", "{twelve|fifteen|twenty|nearly thirty|more than forty}");
  return cast;
}

class ProseStream final : public SentenceStream {
 public:
  explicit ProseStream(Rng rng) : rng_(rng) {}

  // In a very long text some patterns have nothing new left to say, and are passed over.
  std::string next() override {
    constexpr int kPatience = 200;
    std::string_view separator = " ";
    for (int passed_over = 0;; ++passed_over) {
      if (next_pattern_ == patterns_.size()) {
        open_paragraph();
        separator = "\n\n";
      }
      std::string sentence;
      const bool fresh = draw_fresh(patterns_[next_pattern_++], sentence);
      if (!fresh && passed_over < kPatience) continue;
      has_repeated_ |= !fresh;
      if (sentence[0] >= 'a' && sentence[0] <= 'z') sentence[0] += 'A' - 'a';
      return sentence.insert(0, separator);
    }
  }

  bool has_repeated() const override { return has_repeated_; }

 private:
  void open_paragraph() {
    if (topics_left_.empty()) {
      topics_left_.assign(filler_topics().begin(), filler_topics().end());
      rng_.shuffle(topics_left_);
    }
    patterns_ = split(topics_left_.back(), '\n');
    topics_left_.pop_back();
    next_pattern_ = 0;
    cast_ = draw_cast(rng_);
  }

  bool draw_fresh(std::string_view pattern, std::string& sentence) {
    constexpr int kDraws = 8;
    for (int draw = 0; draw < kDraws; ++draw) {
      sentence = expand(pattern, cast_, rng_);
      if (given_.insert(sentence).second) return true;
    }
    return false;
  }

  Rng rng_;
  std::vector<std::string_view> topics_left_;
  std::vector<std::string> patterns_;
  size_t next_pattern_ = 0;
  Cast cast_;
  std::unordered_set<std::string> given_;  // Only looked up, so its order has no effect.
  bool has_repeated_ = false;
};

class NoiseStream final : public SentenceStream {
 public:
  explicit NoiseStream(Rng rng) : next_(rng.below(kSentences.size())) {}

  std::string next() override { return kSentences[next_++ % kSentences.size()]; }

 private:
  static constexpr std::array kSentences = {" The road is long.", " The water is cold.",
                                            " The hill is high.", " We walk on.",
                                            " Then we rest a while."};
  size_t next_;
};

template <typename Stream>
class GeneratedFiller final : public Filler {
 public:
  std::unique_ptr<SentenceStream> stream(Rng rng) const override {
    return std::make_unique<Stream>(rng);
  }

  // Of a long stretch of output, so that a change to a pattern or to the code changes it.
  std::string digest() const override {
    constexpr int kSentences = 2000;
    Stream sentences(Rng(0));
    Digest digest;
    for (int i = 0; i < kSentences; ++i) digest.add(sentences.next());
    return digest.finish();
  }
};

}  // namespace

std::unique_ptr<Filler> make_prose_filler() {
  return std::make_unique<GeneratedFiller<ProseStream>>();
}

std::unique_ptr<Filler> make_noise_filler() {
  return std::make_unique<GeneratedFiller<NoiseStream>>();
}

}  // namespace kvstress
