// One of kvpress's presses as a cell of a sweep.
#include "engine/sweep/reply_writer.h"
#include "engine/sweep/sweep.h"
#include "python/bridge/bridge.h"

namespace kvstress {
namespace {

class KvpressPress final : public Press {
 public:
  // It needs the lock.
  KvpressPress(const py::object& press, std::string spec)
      : press_(hold(press)),
        spec_(std::move(spec)),
        digest_(press.attr("digest").cast<std::string>()),
        needs_question_(press.attr("needs_question").cast<bool>()),
        only_decodes_(press.attr("only_decodes").cast<bool>()) {}

  Defaults defaults() const override { return {}; }
  Scores score(const LayerView& /*layer*/) const override {
    throw Error("a press does not show its scores");
  }
  std::optional<std::string> source_digest() const override { return digest_; }
  std::optional<std::string> why_not(Regime regime) const override {
    if (needs_question_ && regime != Regime::kAfterQuestion)
      return "this press scores by the question, so it needs --regimes after-question";
    if (cuts_once(regime) || (only_decodes_ && regime == Regime::kDecoding)) return std::nullopt;
    return "a press reads the context whole, so it needs --regimes before-question or "
           "after-question";
  }

  void run(Model& model, const Prompt& prompt, Regime regime, int tokens,
           Outcome& outcome) const override {
    within(fmt::format("{}, under {}", prompt.name, spec_), [&] {
      in_python([&] {
        const std::vector<Turn> turns = prompt.script.turns();
        std::optional<ReplyWriter> writer;
        const Step* step = nullptr;
        const py::cpp_function begin([&] {
          step = turns.at(outcome.reply_starts.size()).step;
          writer.emplace(prompt, *step, outcome);
        });
        const py::cpp_function add([&](const py::buffer& row, int top, bool is_as_full) {
          const py::buffer_info info = row.request();
          const std::span logprobs(static_cast<const float*>(info.ptr), info.size);
          const int token =
              prompt.sampling.is_on()
                  ? writer->draw(logprobs, step->ignore_eos ? prompt.stop_ids : std::vector<int>())
                        .token
                  : top;
          const std::span<const int> fed = writer->add(token, logprobs[token], is_as_full);
          return std::pair(token, as_vector(fed));
        });
        take(press_->attr("run")(python_model(model), steps_of(prompt.script, regime),
                                 prompt.stop_ids, begin, add, tokens, outcome.budget_entries,
                                 prompt.metadata.random_seed),
             outcome);
      });
    });
  }

  void grade(Model& model, const Prompt& prompt, Regime regime, int tokens, const Outcome& full,
             Outcome& outcome) const override {
    std::vector<std::vector<int>> replies(full.reply_starts.size());
    for (int turn = 0; turn < std::ssize(replies); ++turn)
      replies[turn] = as_vector(full.reply(turn));
    const auto follow = [&](bool is_compared) {
      using Token = std::tuple<float, float, bool, bool>;
      const auto found = in_python([&] {
        return press_
            ->attr("follow")(python_model(model), steps_of(prompt.script, regime), prompt.stop_ids,
                             replies, is_compared, tokens, outcome.budget_entries,
                             prompt.metadata.random_seed)
            .cast<std::vector<Token>>();
      });
      return list_of(found, [](const Token& token) {
        const auto [logprob, divergence, same_top, is_as_full] = token;
        return TokenScore{logprob, divergence, same_top, false, 0, is_as_full};
      });
    };
    within(fmt::format("{}, under {}", prompt.name, spec_), [&] {
      if (prompt.grading.follows_reply) outcome.tokens = follow(true);
      if (prompt.answer.empty() || !full.before_answer()) return;
      replies.back() = as_vector(*full.before_answer());
      replies.back().insert(replies.back().end(), prompt.answer.begin(), prompt.answer.end());
      const std::vector<TokenScore> all = follow(false);
      outcome.answer_tokens.assign(all.end() - std::ssize(prompt.answer), all.end());
    });
  }

 private:
  static py::list steps_of(const Script& script, Regime regime) {
    constexpr std::array kKinds = {"feed", "cut", "mark", "rewind", "generate", "score"};
    py::list steps;
    for (const Step& step : script.steps) {
      const bool is_other_cut = step.kind == Step::kCut && step.regime != regime;
      steps.append(torch_part(".press_reader")
                       .attr("Step")(is_other_cut ? "pass" : kKinds.at(step.kind), step.tokens,
                                     step.max_tokens, step.ignore_eos));
    }
    return steps;
  }

  static void take(const py::object& result, Outcome& outcome) {
    const auto read = [&]<typename Member>(const char* name, Member& member) {
      member = result.attr(name).cast<Member>();
    };
    read("evicted", outcome.evicted);
    read("peak_bytes", outcome.peak_bytes);
    read("mean_bytes", outcome.mean_bytes);
    read("policy_bytes", outcome.policy_bytes);
    read("mean_policy_bytes", outcome.mean_policy_bytes);
    outcome.choices = list_of(result.attr("choices").cast<std::vector<std::pair<double, bool>>>(),
                              [](const auto& one) {
                                return ChoiceScore{one.first, one.second};
                              });
  }

  Handle press_;
  std::string spec_;
  std::string digest_;
  bool needs_question_;
  bool only_decodes_;
};

}  // namespace

py::cpp_function asker_of(Options& options) {
  return {[&options](const std::string& key, const std::string& fallback) {
    const std::optional<std::string> typed = options.text(key, fallback, "");
    return typed ? py::object(py::bytes(*typed)) : py::none();
  }};
}

std::unique_ptr<Scorer> load_press(Options& options) {
  try {
    return in_python([&] {
      torch_part("").attr("require_kvpress")();
      return std::make_unique<KvpressPress>(torch_part(".press").attr("load")(asker_of(options)),
                                            options.spec());
    });
  } catch (const Error& error) {
    options.refuse(error.what());
  }
}

}  // namespace kvstress
