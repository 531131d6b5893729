#include "tasks/standard/choice_set.h"

#include <cassert>

#include "common/error.h"
#include "engine/tokenizer/chat.h"
#include "tasks/standard/python_text.h"

namespace kvstress {
namespace {

std::string context_for(const Item& item, size_t choice) {
  return item.ending ? item.context + item.choices[choice] : item.context;
}

const std::string& scored_text(const Item& item, size_t choice) {
  return item.ending ? *item.ending : item.choices[choice];
}

class ChoiceSet final : public ItemSet {
 public:
  ChoiceSet(ItemPool pool, const DrawKeys& keys, const TaskSetup& setup, ChoiceScoring scoring,
            std::string instruction)
      : ItemSet(std::move(pool), keys, setup),
        format_(setup.chat_forced ? *setup.format : PromptFormat(setup.format->tokenizer())),
        window_(setup.window),
        scoring_(scoring),
        instruction_(std::move(instruction)) {
    // A token is at least a byte, so only such items can fail. Wording them now throws early.
    for (const Item& item : items()) {
      for (size_t choice = 0; choice < item.choices.size(); ++choice) {
        const size_t bytes = scored_text(item, choice).size();
        if (bytes == 0 || bytes + 2 > window_) encode(item, choice, opening({}));
      }
    }
  }

 private:
  std::vector<Score> score_item(const Item& item,
                                std::span<const Response> responses) const override {
    assert(responses.size() == 1 && responses[0].choices.size() == item.choices.size());
    const std::vector<ChoiceResult>& results = responses[0].choices;
    if (scoring_ == ChoiceScoring::kLastWord) {
      return {{"acc", results[0].greedy ? 1.0 : 0.0}, {"perplexity", results[0].loglikelihood}};
    }
    // On a tie the first wins, as in numpy's argmax.
    const auto gold_is_best = [&](const auto& value_of) {
      int best = 0;
      for (int i = 1; i < static_cast<int>(results.size()); ++i) {
        if (value_of(i) > value_of(best)) best = i;
      }
      return best == item.gold ? 1.0 : 0.0;
    };
    const auto summed = [&](int i) { return results[i].loglikelihood; };
    const auto per_character = [&](int i) {
      return summed(i) / static_cast<double>(python::length(item.choices[i]));
    };
    std::vector<Score> scores = {{"acc", gold_is_best(summed)}};
    if (scoring_ == ChoiceScoring::kAccAndNorm) {
      scores.push_back({"acc_norm", gold_is_best(per_character)});
    }
    return scores;
  }

  Sample word(const Item& item, std::span<const Item* const> examples) const override {
    PromptText prompt = opening(examples);
    Request request{.kind = RequestKind::kScore};
    bool cut = false;
    for (size_t choice = 0; choice < item.choices.size(); ++choice) {
      TokenPair ids = encode(item, choice, prompt);
      // The last token is scored but never fed, so one more than the window fits.
      const size_t room = window_ + 1 - ids.continuation.size();
      if (ids.context.size() > room) {
        ids.context.erase(ids.context.begin(), ids.context.end() - room);
        cut = true;
      }
      request.choices.push_back({std::move(ids.context), std::move(ids.continuation)});
    }
    prompt.context = context_for(item, item.gold);
    Sample sample{.text = {.context = PromptFormat(format_.tokenizer()).render(prompt),
                           .answers = {item.choices[item.gold]}}};
    sample.requests.push_back(std::move(request));
    if (cut) sample.warnings.emplace_back(kCutToWindow);
    return sample;
  }

  // In a chat the reply opens a turn of its own, so lm-eval puts no space before it.
  std::string delimiter() const { return format_.is_chat() ? "" : " "; }

  PromptText opening(std::span<const Item* const> examples) const {
    PromptText prompt;
    if (!instruction_.empty()) prompt.system = instruction_;
    for (const Item* example : examples) {
      prompt.turns.push_back({context_for(*example, example->gold),
                              delimiter() + scored_text(*example, example->gold)});
    }
    return prompt;
  }

  TokenPair encode(const Item& item, size_t choice, PromptText prompt) const {
    prompt.context = context_for(item, choice);
    const std::string space = scoring_ == ChoiceScoring::kLastWord ? "" : delimiter();
    TokenPair ids = format_.encode_pair(prompt, space + scored_text(item, choice));
    if (ids.context.empty() || ids.continuation.empty()) {
      throw Error("{}: choice {} or its context is blank, so it cannot be scored", item.place,
                  choice + 1);
    }
    if (ids.continuation.size() > window_) {
      throw Error("{}: choice {} alone has {} tokens, but the model's window is {}", item.place,
                  choice + 1, ids.continuation.size(), window_);
    }
    return ids;
  }

  PromptFormat format_;
  size_t window_;
  ChoiceScoring scoring_;
  std::string instruction_;
};

}  // namespace

std::vector<MetricSpec> choice_metrics(ChoiceScoring scoring) {
  std::vector<MetricSpec> metrics = {{"acc"}};
  if (scoring == ChoiceScoring::kAccAndNorm) metrics.push_back({"acc_norm"});
  if (scoring == ChoiceScoring::kLastWord) {
    metrics.push_back({"perplexity", Aggregate::kPerplexity, false});
  }
  return metrics;
}

std::unique_ptr<SampleSet> make_choice_set(ItemPool pool, const DrawKeys& keys,
                                           const TaskSetup& setup, ChoiceScoring scoring,
                                           const std::string& instruction) {
  return std::make_unique<ChoiceSet>(std::move(pool), keys, setup, scoring, instruction);
}

}  // namespace kvstress
