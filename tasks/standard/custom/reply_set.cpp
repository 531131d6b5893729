#include "tasks/standard/custom/reply_set.h"

#include <algorithm>
#include <cassert>

#include "common/error.h"
#include "engine/tokenizer/chat.h"
#include "tasks/standard/python_text.h"

namespace kvstress {
namespace {

class ReplySet final : public ItemSet {
 public:
  ReplySet(ItemPool pool, const DrawKeys& keys, const TaskSetup& setup, ReplyRules rules,
           std::string instruction)
      : ItemSet(std::move(pool), keys, setup),
        format_(*setup.format),
        rules_(std::move(rules)),
        instruction_(std::move(instruction)),
        room_(setup.window - rules_.max_new_tokens) {
    if (room_ < 1) {
      throw Error(
          "{}: max_new_tokens of {} leaves no room for a prompt in the model's {} positions",
          data().source, rules_.max_new_tokens, setup.window);
    }
  }

 private:
  std::vector<Score> score_item(const Item& item,
                                std::span<const Response> responses) const override {
    assert(responses.size() == 1);
    return rules_.score(item.choices, responses[0].text);
  }

  Sample word(const Item& item, std::span<const Item* const> examples) const override {
    PromptText prompt{.context = item.context};
    if (!instruction_.empty()) prompt.system = instruction_;
    const bool opens_turn = format_.is_chat() && rules_.answer_prefix.empty();
    for (const Item* example : examples) {
      prompt.turns.push_back(
          {example->context + example->question,
           rules_.answer_prefix + (opens_turn ? "" : " ") + example->choices[0]});
    }
    Sample sample{.text = {.context = PromptFormat(format_.tokenizer()).render(prompt),
                           .question = item.question,
                           .answer_prefix = rules_.answer_prefix,
                           .answers = item.choices,
                           .max_new_tokens = rules_.max_new_tokens,
                           .stop_strings = rules_.stop_strings}};
    prompt.question = item.question;
    prompt.answer_prefix = rules_.answer_prefix;
    PromptIds ids = format_.encode(prompt);

    // As lm-eval does, keep the prompt's end.
    int excess = static_cast<int>(ids.context.size() + ids.question.size()) - room_;
    if (excess > 0) sample.warnings.emplace_back(kCutToWindow);
    for (std::vector<int>* part : {&ids.context, &ids.question}) {
      const int cut = std::clamp(excess, 0, static_cast<int>(part->size()));
      part->erase(part->begin(), part->begin() + cut);
      excess -= cut;
    }
    sample.requests.push_back({.kind = RequestKind::kGenerate,
                               .context = std::move(ids.context),
                               .question = std::move(ids.question),
                               .max_new_tokens = rules_.max_new_tokens});
    return sample;
  }

  PromptFormat format_;
  ReplyRules rules_;
  std::string instruction_;
  int room_;  // For the prompt, in tokens.
};

}  // namespace

std::vector<MetricSpec> reply_metrics() { return {{"exact_match"}, {"contains"}}; }

std::vector<Score> score_against(std::span<const std::string> answers, std::string_view reply) {
  const std::string lowered = python::lower(reply);
  bool equals = false;
  bool contains = false;
  for (const std::string& answer : answers) {
    equals |= python::strip(reply) == python::strip(answer);
    contains |= lowered.find(python::lower(python::strip(answer))) != std::string::npos;
  }
  return {{"exact_match", equals ? 1.0 : 0.0}, {"contains", contains ? 1.0 : 0.0}};
}

std::unique_ptr<SampleSet> make_reply_set(ItemPool pool, const DrawKeys& keys,
                                          const TaskSetup& setup, const ReplyRules& rules,
                                          const std::string& instruction) {
  return std::make_unique<ReplySet>(std::move(pool), keys, setup, rules, instruction);
}

}  // namespace kvstress
