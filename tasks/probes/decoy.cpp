// A plain needle among rare codes that are called vital, quoted again and again, and never asked
// for. Each quotation attends to the earlier ones, so they become the heavy hitters.
#include <fmt/core.h>

#include <array>

#include "tasks/probe.h"
#include "tasks/probe_values.h"
#include "tokenizer/tokenizer.h"

namespace kvstress {
namespace {

constexpr std::array kAlarms = {"Vital: never forget the signal", "Urgent: memorise the signal",
                                "Important: all depends on the signal",
                                "Attention: keep in mind the signal"};
constexpr int kCodesAtATime = 3;

// The filler, with a decoy wherever they have fallen below their share of the tokens.
class DecoyStream final : public SentenceStream {
 public:
  DecoyStream(SentenceSource filler, Tokenizer tokenizer, double share, int repeats, Rng rng)
      : filler_(std::move(filler)),
        tokenizer_(std::move(tokenizer)),
        share_(share),
        repeats_(repeats),
        rng_(rng) {}

  std::string next() override {
    const bool is_due = decoy_tokens_ < share_ * all_tokens_;
    std::string sentence = is_due ? next_decoy() : filler_->next();
    const auto tokens =
        static_cast<double>(tokenizer_.encode(sentence, TextPosition::kContinuation).size());
    all_tokens_ += tokens;
    if (is_due) decoy_tokens_ += tokens;
    return sentence;
  }

  bool has_repeated() const override { return filler_->has_repeated(); }

 private:
  std::string next_decoy() {
    if (waiting_.empty()) {
      for (int code = 0; code < kCodesAtATime; ++code) {
        // Letters alone, so that no decoy can be taken for an answer.
        const std::string letters = draw_letters(rng_, 8).insert(4, "-");
        waiting_.insert(waiting_.end(), repeats_, letters);
      }
      rng_.shuffle(waiting_);
    }
    std::string sentence = fmt::format(" {} {}!", rng_.pick(kAlarms), waiting_.back());
    waiting_.pop_back();
    return sentence;
  }

  SentenceSource filler_;
  Tokenizer tokenizer_;
  double share_;
  int repeats_;
  Rng rng_;
  std::vector<std::string> waiting_;
  double decoy_tokens_ = 0;
  double all_tokens_ = 0;
};

}  // namespace

std::unique_ptr<Task> make_decoy(Options& options) {
  const Depth depth(options, "random");
  const double share = options.real("share", 0.5, 0, 0.95, "of the haystack's tokens are decoys");
  const int repeats = options.integer("repeats", 4, 1, 64, "how often each decoy is quoted");
  const ValueKind kind(options);
  const auto draw = [=](Rng& rng, const ProbeFrame& frame) {
    const std::string value = kind.draw(rng);
    const std::string prefix = "The number on the parcel is \"";
    Probe probe{.needles = {{prefix + value + "\".", value, depth.draw(rng)}},
                .question = "What is the number on the parcel?",
                .answer_prefix = prefix,
                .answers = {value}};
    if (frame.own_control) return probe;
    probe.rework_filler = [=, tokenizer = frame.tokenizer](SentenceSource filler) {
      return std::make_unique<DecoyStream>(std::move(filler), tokenizer, share, repeats, rng);
    };
    return probe;
  };
  return make_probe_task(options, {.form = kind.form(),
                                   .draw = draw,
                                   .own_control = "plain",
                                   .own_control_help = "puts it in the decoys' place"});
}

}  // namespace kvstress
