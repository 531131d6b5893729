#include <algorithm>
#include <array>
#include <cassert>
#include <optional>
#include <span>
#include <unordered_set>
#include <vector>

#include "common/digest.h"
#include "common/text.h"
#include "datasets/filler.h"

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

// The people, places and times of a paragraph, by the words that patterns use for them.
struct Role {
  std::string_view word;
  std::string_view of_woman;
  std::string_view of_man = of_woman;
};

constexpr auto kRoles = std::to_array<Role>({
    {"first", kWoman, kMan},
    {"surname", kSurname},
    {"name", "<first> <surname>"},
    {"he", "she", "he"},
    {"him", "her", "him"},
    {"his", "her", "his"},
    {"other", kMan, kWoman},
    {"town", kTown},
    {"village", kVillage},
    {"season", "{spring|summer|autumn|winter}"},
    {"day", "{Monday|Tuesday|Wednesday|Thursday|Friday|Saturday}"},
    {"few", "{three|four|five|six|seven}"},
    {"many", "{twelve|fifteen|twenty|nearly thirty|more than forty}"},
});

using Cast = std::array<std::string, kRoles.size()>;

// Text with `<role>` and `{one|of|these}` in it. It is taken apart once, since a long text draws
// from it many times for each sentence that is new.
class Phrase {
 public:
  explicit Phrase(std::string_view pattern) {
    while (!pattern.empty()) {
      Part& part = parts_.emplace_back();
      part.text = pattern.substr(0, pattern.find_first_of("{<"));
      pattern.remove_prefix(part.text.size());
      if (pattern.empty()) break;
      const size_t close = pattern.find(pattern[0] == '{' ? '}' : '>');
      assert(close != std::string_view::npos);
      const std::string_view inside = pattern.substr(1, close - 1);
      if (pattern[0] == '{') {
        for (const std::string& choice : split(inside, '|')) part.choices.emplace_back(choice);
      } else {
        const auto is_named = [&](const Role& role) { return role.word == inside; };
        part.role = std::find_if(kRoles.begin(), kRoles.end(), is_named) - kRoles.begin();
      }
      pattern.remove_prefix(close + 1);
    }
  }

  void append_to(std::string& text, const Cast& cast, Rng& rng) const {
    for (const Part& part : parts_) {
      text += part.text;
      if (part.role) text += cast.at(*part.role);
      if (!part.choices.empty()) rng.pick(part.choices).append_to(text, cast, rng);
    }
  }

 private:
  struct Part {
    std::string text;  // What comes before the role or the choice.
    std::optional<size_t> role;
    std::vector<Phrase> choices;
  };

  std::vector<Part> parts_;
};

struct Phrasebook {
  std::vector<Phrase> women;  // One for each role.
  std::vector<Phrase> men;
  std::vector<std::vector<Phrase>> topics;  // One for each sentence.

  Phrasebook() {
    for (const Role& role : kRoles) {
      women.emplace_back(role.of_woman);
      men.emplace_back(role.of_man);
    }
    for (const std::string_view topic : filler_topics()) {
      std::vector<Phrase>& sentences = topics.emplace_back();
      for (const std::string& pattern : split(topic, '\n')) sentences.emplace_back(pattern);
    }
  }
};

const Phrasebook& phrasebook() {
  static const Phrasebook kBook;
  return kBook;
}

Cast draw_cast(Rng& rng) {
  const std::vector<Phrase>& roles = rng.below(2) == 0 ? phrasebook().women : phrasebook().men;
  Cast cast;
  for (size_t i = 0; i < cast.size(); ++i) roles[i].append_to(cast[i], cast, rng);
  return cast;
}

class ProseStream final : public SentenceStream {
 public:
  explicit ProseStream(Rng rng) : rng_(rng) {}

  // In a very long text some patterns have nothing new left to say, and are passed over.
  std::string next() override {
    constexpr int kPatience = 200;
    std::string_view separator = " ";
    std::string sentence;
    for (int passed_over = 0;; ++passed_over) {
      if (next_pattern_ == patterns_.size()) {
        open_paragraph();
        separator = "\n\n";
      }
      const bool fresh = draw_fresh(patterns_[next_pattern_++], sentence);
      if (!fresh && passed_over < kPatience) continue;
      has_repeated_ |= !fresh;
      if (is_ascii_lower(sentence[0])) sentence[0] += 'A' - 'a';
      return sentence.insert(0, separator);
    }
  }

  bool has_repeated() const override { return has_repeated_; }

 private:
  void open_paragraph() {
    if (topics_left_.empty()) {
      topics_left_.assign(phrasebook().topics.begin(), phrasebook().topics.end());
      rng_.shuffle(topics_left_);
    }
    patterns_ = topics_left_.back();
    topics_left_.pop_back();
    next_pattern_ = 0;
    cast_ = draw_cast(rng_);
  }

  bool draw_fresh(const Phrase& pattern, std::string& sentence) {
    constexpr int kDraws = 8;
    for (int draw = 0; draw < kDraws; ++draw) {
      sentence.clear();
      pattern.append_to(sentence, cast_, rng_);
      if (given_.insert(sentence).second) return true;
    }
    return false;
  }

  Rng rng_;
  std::vector<std::span<const Phrase>> topics_left_;
  std::span<const Phrase> patterns_;
  size_t next_pattern_ = 0;
  Cast cast_;
  std::unordered_set<std::string> given_;  // Only looked up, so its order has no effect.
  bool has_repeated_ = false;
};

}  // namespace

std::unique_ptr<Filler> make_prose_filler() {
  return make_generated_filler([](Rng rng) { return std::make_unique<ProseStream>(rng); });
}

}  // namespace kvstress
