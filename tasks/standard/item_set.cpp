#include "tasks/standard/item_set.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "common/digest.h"
#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"

namespace kvstress {
namespace {

constexpr int kMaxFewshot = 10'000;

// Equal exactly for items that ask the same, so that a copy is not its original's example either.
std::string identity_of(const Item& item) {
  std::string identity;
  const auto add = [&](std::string_view text) {
    identity.append(std::to_string(text.size())).append(":").append(text);
  };
  add(item.context);
  add(item.question);
  add(item.ending.value_or(""));
  for (const std::string& choice : item.choices) add(choice);
  return identity;
}

// Both ends stay, since a template's own words and separators stand there.
std::string without_middle(std::string_view text, size_t bytes) {
  const size_t head = floor_character(text, bytes / 2);
  const size_t tail = ceil_character(text, text.size() - (bytes - bytes / 2));
  return std::string(text.substr(0, head)).append(text.substr(tail));
}

// Leaves the most below `too_many` that fits. `keep` sets the amount, and says whether it does.
bool keep_most(size_t too_many, const std::function<bool(size_t)>& keep) {
  if (!keep(0)) return false;
  size_t most = 0;
  while (most + 1 < too_many) {
    const size_t middle = most + (too_many - most) / 2;
    (keep(middle) ? most : too_many) = middle;
  }
  return keep(most);
}

}  // namespace

std::optional<int> ask_for_samples(Options& options) {
  return options.optional_integer("samples", "--samples, else all", 1, Options::kNoLimit,
                                  "the size of a seeded subset");
}

DrawKeys::DrawKeys(Options& options, Examples examples, int usual_fewshot)
    : samples_(ask_for_samples(options)), usual_fewshot_(usual_fewshot) {
  if (examples == Examples::kAllowed) {
    fewshot_ = options.optional_integer("fewshot", fmt::format("--fewshot, else {}", usual_fewshot),
                                        0, kMaxFewshot, "solved examples before each item");
  } else {
    fewshot_ = options.integer("fewshot", 0, 0, 0, "this task takes no examples");
  }
}

std::optional<int> DrawKeys::samples(const TaskSetup& setup) const {
  return samples_ ? samples_ : setup.samples;
}

int DrawKeys::fewshot(const TaskSetup& setup) const {
  return fewshot_.value_or(setup.fewshot.value_or(usual_fewshot_));
}

std::vector<int> sample_order(size_t count, std::string_view task, uint64_t seed) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  Rng(seed).derive(task).derive("items").shuffle(order);
  return order;
}

std::string digest_of(const Split& scored, const std::optional<Split>& training) {
  Digest digest;
  const auto add = [&](const Split& split) {
    for (const Item& item : split.items) {
      digest.add(identity_of(item)).add(fmt::format("={}\n", item.gold));
    }
  };
  add(scored);
  if (training) {
    digest.add("examples\n");
    add(*training);
  }
  return digest.finish();
}

std::vector<Score> main_first(std::string_view metric, std::vector<Score> scores) {
  std::stable_partition(scores.begin(), scores.end(),
                        [&](const Score& score) { return score.metric == metric; });
  return scores;
}

ItemSet::ItemSet(ItemPool pool, const DrawKeys& keys, const TaskSetup& setup)
    : pool_(std::move(pool)),
      data_{.source = pool_.scored.source,
            .digest = sha256(pool_.settings + digest_of(pool_.scored, pool_.training)),
            .items = items().size(),
            .official_items = pool_.scored.official_items,
            .fewshot = keys.fewshot(setup)},
      example_rng_(Rng(setup.seed).derive(pool_.task).derive("examples")),
      order_(sample_order(items().size(), pool_.task, setup.seed)),
      size_(std::min<int>(order_.size(), keys.samples(setup).value_or(Options::kNoLimit))) {
  if (items().empty()) throw Error("{}: there is no item in it", data_.source);
  if (pool_.training) data_.source += fmt::format(", examples from {}", pool_.training->source);
  if (data_.fewshot > 0) require_enough_examples();
}

Sample ItemSet::sample(int index) const {
  const int row = order_.at(index);
  std::vector<int> example_rows = draw_examples(row);
  std::vector<const Item*> examples;
  examples.reserve(example_rows.size());
  for (const int example : example_rows) examples.push_back(&example_split().items[example]);
  Sample sample = word(items()[row], examples);
  sample.item = row;
  sample.shots = std::move(example_rows);
  return sample;
}

std::vector<Score> ItemSet::score(const Sample& sample, std::span<const Response> responses) const {
  return main_first(pool_.main_metric, score_item(items().at(sample.item.value()), responses));
}

std::vector<std::string> ItemSet::warnings() const {
  std::vector<std::string> warnings = pool_.scored.warnings;
  if (data_.fewshot == 0) return warnings;
  const Split& examples = example_split();
  add_all_new(warnings, examples.warnings);
  const auto count = static_cast<int64_t>(examples.items.size());
  if (!pool_.training) {
    warnings.emplace_back(
        "There is no training split, so the examples are drawn from the other scored items.");
  } else if (examples.official_items.value_or(count) != count) {
    warnings.push_back(fmt::format(
        "The examples' split is partial: it has {} items where the official one has {}.", count,
        *examples.official_items));
  }
  return warnings;
}

bool ItemSet::cuts_start(const PromptFormat& format) const {
  return pool_.is_lm_eval_task && !format.is_chat();
}

void ItemSet::require_enough_examples() const {
  const Split& examples = example_split();
  std::unordered_map<std::string, size_t> copies;
  for (const Item& example : examples.items) ++copies[identity_of(example)];
  for (const Item& item : items()) {
    const auto same = copies.find(identity_of(item));
    const size_t others = examples.items.size() - (same == copies.end() ? 0 : same->second);
    if (others < static_cast<size_t>(data_.fewshot)) {
      throw Error("{}: fewshot={} needs as many examples, but {} has only {} besides this item",
                  item.place, data_.fewshot, examples.source, others);
    }
  }
}

// lm-eval draws from one generator across items. A stream for each item keeps a sample the same
// whichever others are run.
std::vector<int> ItemSet::draw_examples(int row) const {
  const std::vector<Item>& examples = example_split().items;
  const std::string own = identity_of(items()[row]);
  Rng rng = example_rng_.derive(row);
  std::unordered_set<int> seen;
  std::vector<int> drawn;
  while (drawn.size() < static_cast<size_t>(data_.fewshot)) {
    const int candidate = static_cast<int>(rng.below(examples.size()));
    if (seen.insert(candidate).second && identity_of(examples[candidate]) != own) {
      drawn.push_back(candidate);
    }
  }
  return drawn;
}

void shorten_to_fit(PromptText& prompt, const std::function<bool(const PromptText&)>& fits,
                    std::string_view place) {
  const std::vector<ChatMessage> examples = prompt.history;  // Two messages each.
  const auto keep_examples = [&](size_t count) {
    prompt.history.assign(examples.end() - static_cast<ptrdiff_t>(2 * count), examples.end());
    return fits(prompt);
  };
  if (keep_most(examples.size() / 2, keep_examples)) return;

  std::string& part = prompt.context.empty() ? prompt.question : prompt.context;
  const std::string whole = part;
  const auto keep_bytes = [&](size_t bytes) {
    part = without_middle(whole, std::min(bytes + kLeastKeptBytes, whole.size()));
    return fits(prompt);
  };
  if (keep_most(whole.size(), keep_bytes)) return;
  throw Error(
      "{}: the instruction, the question and the reply leave no room for the rest of this item in "
      "the model's window",
      place);
}

}  // namespace kvstress
