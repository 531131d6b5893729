#include "tasks/imports/worded_set.h"

#include <algorithm>
#include <cassert>

#include "common/digest.h"
#include "common/error.h"
#include "common/text.h"
#include "tasks/standard/item_set.h"
#include "tokenizer/chat.h"

namespace kvstress {
namespace {

// LongBench's own limits are 3,500 tokens for 4,096 positions, 7,500 for 8,192, and so on.
int longbench_limit(int window) { return window < 1024 ? window : window / 1024 * 1000 - 500; }

constexpr int kLongBenchV2Limit = 120'000;

// Keeps the first and the last half of `limit` tokens. False if the prompt is no longer than that.
bool cut_middle(SampleText& text, const Tokenizer& tokenizer, size_t limit, bool rounds_up) {
  const std::vector<int> ids = tokenizer.encode_with_prefix(text.context + text.question);
  if (ids.size() <= limit) return false;
  const auto spell = [&](std::span<const int> part) {
    return tokenizer.decode(part, SpecialTokens::kSkip, TextPosition::kStart);
  };
  const std::string head = spell(std::span(ids).first(limit / 2));
  const std::string tail = spell(std::span(ids).last((limit + (rounds_up ? 1 : 0)) / 2));
  const std::string kept = head + tail;
  size_t seam = text.context.size() <= head.size()
                    ? text.context.size()
                    : kept.size() - std::min(text.question.size(), tail.size());
  seam = floor_character(kept, seam);
  text.context = kept.substr(0, seam);
  text.question = kept.substr(seam);
  return true;
}

// Cuts the context until the prompt has `limit` tokens, or the context has none.
bool cut_context_end(SampleText& text, const Tokenizer& tokenizer, size_t limit) {
  const std::vector<int> ids = tokenizer.encode_with_prefix(text.context);
  const size_t rest = tokenizer.encode(text.question + text.answer_prefix).size();
  const size_t room = limit - std::min(limit, rest);
  if (ids.size() <= room) return false;
  text.context =
      tokenizer.decode(std::span(ids).first(room), SpecialTokens::kSkip, TextPosition::kStart);
  return true;
}

class WordedSet final : public SampleSet {
 public:
  WordedSet(WordedSplit split, const Task& task, const TaskSetup& setup)
      : split_(std::move(split)),
        task_(task),
        format_(split_.uses_chat ? *setup.format : PromptFormat(setup.format->tokenizer())),
        window_(setup.window),
        beyond_window_(setup.beyond_window),
        length_(setup.length),
        order_(sample_order(split_.records.size(), split_.task, setup.seed)) {
    assert(!split_.records.empty());
    const std::optional<int> samples = split_.samples ? split_.samples : setup.samples;
    if (samples && *samples < size()) order_.resize(*samples);
    for (const WordedRecord& record : split_.records) {
      within(record.place, [&] { task_.score_reply(record.text, ""); });
    }
    for (const int row : order_) check_size(split_.records[row]);
    data_ = {.source = split_.source,
             .digest = digest(),
             .items = split_.records.size(),
             .official_items = split_.official_items};
  }

  int size() const override { return static_cast<int>(order_.size()); }
  DataInfo data() const override { return data_; }
  std::vector<std::string> warnings() const override { return split_.warnings; }

  Sample sample(int index) const override {
    const WordedRecord& record = split_.records[order_.at(index)];
    Sample sample = split_.overflow == Overflow::kRefuse ? whole(record) : within_limit(record);
    sample.item = order_[index];
    return sample;
  }

  std::vector<Score> score(const Sample& sample,
                           std::span<const Response> responses) const override {
    assert(responses.size() == 1);
    return task_.score_reply(sample.text, responses[0].text);
  }

 private:
  bool cuts_middle() const {
    return split_.overflow == Overflow::kCutMiddle || split_.overflow == Overflow::kCutMiddleV2;
  }

  void check_size(const WordedRecord& record) const {
    if (cuts_middle()) {
      limit_for(record);
    } else if (split_.overflow == Overflow::kCutContextEnd) {
      within_limit(record);
    } else if (!beyond_window_) {
      whole(record);
    }
  }

  Sample whole(const WordedRecord& record) const {
    Sample sample = sample_of_text(record.text, format_);
    const int tokens = tokens_taken(sample);
    if (tokens > window_ && !beyond_window_) {
      throw Error(
          "{}: with its reply this record takes {} tokens, beyond the model's {} positions, and "
          "RULER's are never cut; use a shorter file, or pass --beyond-window to let a rotary "
          "model go on",
          record.place, tokens, window_);
    }
    if (tokens > window_) sample.warnings.emplace_back("beyond the model's positions");
    if (length_ && tokens > *length_) {
      sample.warnings.emplace_back("with this tokenizer the record is longer than its length says");
    }
    return sample;
  }

  // How many tokens of the record's own text may stay.
  int limit_for(const WordedRecord& record) const {
    constexpr int kLeastLimit = 32;
    const int cap = record.text.max_new_tokens;
    const int room = window_ - tokens_taken(sample_of_text({.max_new_tokens = cap}, format_));
    if (split_.max_length && (*split_.max_length <= room || beyond_window_)) {
      return *split_.max_length;
    }
    if (room < split_.max_length.value_or(kLeastLimit)) {
      throw Error(
          "{}: a prompt of {} tokens and a reply of {} do not fit the model's {} positions, which "
          "leave {} for the prompt",
          split_.task, split_.max_length.value_or(kLeastLimit), cap, window_, std::max(room, 0));
    }
    if (split_.overflow == Overflow::kCutMiddleV2) return std::min(room, kLongBenchV2Limit);
    return split_.overflow == Overflow::kCutMiddle ? std::min(room, longbench_limit(window_))
                                                   : room;
  }

  // Text that was cut and joined can take a few more tokens than its parts did, so it is measured.
  Sample within_limit(const WordedRecord& record) const {
    for (int limit = limit_for(record); limit > 0;) {
      SampleText text = record.text;
      const bool was_cut = cuts_middle() ? cut_middle(text, format_.tokenizer(), limit,
                                                      split_.overflow == Overflow::kCutMiddleV2)
                                         : cut_context_end(text, format_.tokenizer(), limit);
      Sample sample = sample_of_text(std::move(text), format_);
      const int excess = tokens_taken(sample) - window_;
      if (excess > 0 && !(beyond_window_ && split_.max_length)) {
        limit -= excess;
        continue;
      }
      if (excess > 0) sample.warnings.emplace_back("beyond the model's positions");
      if (was_cut) {
        sample.warnings.push_back(
            fmt::format("{}, {}", split_.max_length ? "cut to max_length" : kCutToWindow,
                        cuts_middle() ? "in the middle" : "at the context's end"));
      }
      return sample;
    }
    throw Error("{}: the question and the reply alone do not fit the model's {} positions",
                record.place, window_);
  }

  std::string digest() const {
    Digest digest;
    for (const WordedRecord& record : split_.records) {
      const SampleText& text = record.text;
      digest.add_part(text.context).add_part(text.question).add_part(text.answer_prefix);
      digest.add_part(join(text.answers, "\n")).add_part(join(text.classes, "\n"));
      digest.add_part(std::to_string(text.max_new_tokens));
    }
    return digest.finish();
  }

  WordedSplit split_;
  const Task& task_;
  PromptFormat format_;
  int window_;
  bool beyond_window_;
  std::optional<int> length_;
  std::vector<int> order_;
  DataInfo data_;
};

}  // namespace

std::unique_ptr<SampleSet> make_worded_set(WordedSplit split, const Task& task,
                                           const TaskSetup& setup) {
  return std::make_unique<WordedSet>(std::move(split), task, setup);
}

Sample sample_of_text(SampleText text, const PromptFormat& format) {
  PromptIds ids = format.encode(
      {.context = text.context, .question = text.question, .answer_prefix = text.answer_prefix});
  Sample sample;
  sample.scripts.push_back(
      Script::generation(std::move(ids.context), std::move(ids.question), text.max_new_tokens));
  sample.text = std::move(text);
  return sample;
}

int tokens_taken(const Sample& sample) { return sample.scripts.at(0).longest(); }

std::vector<std::string> answers_in(const Record& value) {
  std::vector<std::string> answers = value.one_or_more_texts();
  if (answers.empty()) value.refuse("has no answer");
  return answers;
}

}  // namespace kvstress
