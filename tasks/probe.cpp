#include "tasks/probe.h"

#include <algorithm>
#include <cassert>

#include "common/error.h"
#include "common/interruption.h"
#include "common/text.h"
#include "tasks/probe_chat.h"
#include "tasks/probe_layout.h"
#include "tasks/reply.h"

namespace kvstress {
namespace {

constexpr int kDefaultSamples = 20;
constexpr int kMostSamples = 1'000'000;
constexpr int kMostTokens = 1 << 24;

std::string read_control(Options& options, const ProbeDesign& design) {
  constexpr std::string_view kHelp = "absent puts filler in the needle's place: expect 0";
  if (design.own_control.empty()) return options.choice("control", {"none", "absent"}, kHelp);
  return options.choice(
      "control", {"none", "absent", design.own_control},
      fmt::format("{}; {} {}", kHelp, design.own_control, design.own_control_help));
}

// The keys that all probes share.
struct ProbeSettings {
  ProbeSettings(Options& options, const ProbeDesign& design)
      : name(options.name()), filler_tokens(design.filler_tokens) {
    if (!filler_tokens) {
      filler_tokens =
          options.optional_integer("filler_tokens", "fit to the length", 0, kMostTokens,
                                   "exactly this much filler; --lengths then does not apply");
    }
    std::vector<std::string_view> haystacks = made_up_filler_names();
    haystacks.insert(haystacks.begin() + int{design.haystack == Haystack::kNoise}, "filler");
    haystack =
        options.choice("haystack", haystacks,
                       "filler is running text from --filler, and noise five sentences repeated");
    form = options.choice("form", {"auto", "chat", "completion"},
                          "a question, or only a sentence to finish; auto follows --chat");
    const std::string control = read_control(options, design);
    absent = control == "absent";
    own_control = control == design.own_control;
    samples = options.optional_integer("samples", "--samples, or 20", 1, kMostSamples,
                                       "how many samples to run");
  }

  std::string name;
  std::optional<int> filler_tokens;
  std::string haystack;
  std::string form;
  bool absent = false;
  bool own_control = false;
  std::optional<int> samples;
};

std::vector<Score> score_probe(const ProbeDesign& design, const SampleText& text,
                               const Response& response) {
  require_answers(text);
  return design.score ? design.score(text, response)
                      : score_recall(design.form, text.answers, response.text);
}

std::optional<std::string> check_window(std::string_view subject, int tokens,
                                        const TaskSetup& setup) {
  if (tokens <= setup.window) return std::nullopt;
  if (!setup.beyond_window) {
    throw Error(
        "{} is beyond the model's {} positions, and a probe is never cut; ask for less, or "
        "pass --beyond-window to let a rotary model go on",
        subject, setup.window);
  }
  return fmt::format("{} tokens are beyond the {} positions that the model was made for.", tokens,
                     setup.window);
}

class ProbeSamples final : public SampleSet {
 public:
  ProbeSamples(const ProbeDesign& design, const ProbeSettings& settings, const TaskSetup& setup)
      : design_(design),
        settings_(settings),
        format_(settings.form == "completion" ? PromptFormat(setup.format->tokenizer())
                                              : *setup.format),
        tool_format_(design.has_tools ? ToolFormat(format_) : ToolFormat()),
        length_(setup.length),
        size_(settings.samples.value_or(setup.samples.value_or(kDefaultSamples))),
        // Neither the length nor an option is part of the seed, so a sweep over them is paired.
        rng_(Rng(setup.seed).derive(design.seed_name.empty() ? settings.name : design.seed_name)) {
    assert(length_.has_value() != settings.filler_tokens.has_value());
    if (size_ < 1 || size_ > kMostSamples) {
      throw Error("{}: --samples must be from 1 to {}, not {}", settings.name, kMostSamples, size_);
    }
    if (const std::optional<std::string>& warning = tool_format_.warning()) {
      warnings_.push_back(*warning);
    }
    check_size(setup);
    choose_filler(*setup.filler);
    build(0);  // A tokenizer or a filler that cannot make a sample fails now, and not in the run.
  }

  int size() const override { return size_; }
  Sample sample(int index) const override { return build(index); }
  std::vector<Score> score(const Sample& sample,
                           std::span<const Response> responses) const override {
    assert(responses.size() == 1);
    return score_probe(design_, sample.text, responses[0]);
  }
  DataInfo data() const override { return data_; }
  std::vector<std::string> warnings() const override { return warnings_; }

 private:
  ProbeLayout layout(int index) const {
    Rng rng = rng_.derive(index).derive("probe");
    const bool asks = format_.is_chat() || settings_.form == "chat";
    Probe probe =
        design_.draw(rng, {format_.tokenizer(), asks, settings_.own_control, tool_format_});
    // In a transcript, the answer prefix holds the question.
    if (probe.arrangement == Arrangement::kHistory && !format_.is_chat()) {
      probe.answer_prefix =
          fmt::format("{}Assistant:{}{}", transcript_line({"user", probe.question}),
                      probe.answer_prefix.empty() ? "" : " ", probe.answer_prefix);
      probe.question.clear();
      probe.stop_strings.emplace_back("\n\n");
    }
    const auto put_in_form = [&](std::string& question) {
      if (!asks) question.clear();
      // No template parts it from the reply.
      if (!format_.is_chat() && !question.empty()) question += '\n';
    };
    put_in_form(probe.question);
    for (Exchange& exchange : probe.earlier) put_in_form(exchange.question);
    if (!asks) probe.instruction.clear();
    return {std::move(probe), format_, settings_.absent};
  }

  Sample build(int index) const {
    const ProbeLayout probe = layout(index);
    const Rng rng = rng_.derive(index).derive("filler");
    if (length_) return probe.fill(*filler_, rng, *length_, *length_ / 50);
    return probe.fill(*filler_, rng, probe.least_tokens() + *settings_.filler_tokens, 0);
  }

  void check_size(const TaskSetup& setup) {
    int least = 0;
    for (int index = 0; index < size_; ++index) {
      check_interruption();
      least = std::max(least, layout(index).least_tokens());
    }
    std::optional<std::string> warning;
    if (length_) {
      warning = check_probe_length(settings_.name, least, setup);
    } else {
      const int most = least + *settings_.filler_tokens;
      const std::string cause = design_.filler_tokens
                                    ? "this setting"
                                    : fmt::format("filler_tokens={}", *settings_.filler_tokens);
      warning =
          check_window(fmt::format("{}: {}, which makes {} tokens with the question and the reply,",
                                   settings_.name, cause, most),
                       most, setup);
    }
    if (warning) warnings_.push_back(std::move(*warning));
  }

  void choose_filler(FillerSource& source) {
    const bool is_made_up = settings_.haystack != "filler";
    if (is_made_up) made_up_ = make_made_up_filler(settings_.haystack);
    filler_ = is_made_up ? made_up_.get() : &source.get();
    data_ = {.source = is_made_up ? settings_.haystack : source.name(),
             .digest = filler_->digest()};
    if (is_made_up && source.name() != FillerSource::kBuiltIn) {
      warnings_.push_back(
          fmt::format("The haystack is {}, not the text of --filler; {}:haystack=filler uses that.",
                      settings_.haystack, settings_.name));
    }
  }

  const ProbeDesign& design_;
  const ProbeSettings& settings_;
  PromptFormat format_;
  ToolFormat tool_format_;
  std::optional<int> length_;
  int size_;
  Rng rng_;
  std::unique_ptr<Filler> made_up_;
  const Filler* filler_ = nullptr;
  DataInfo data_;
  std::vector<std::string> warnings_;
};

class ProbeTask final : public Task {
 public:
  ProbeTask(Options& options, ProbeDesign design)
      : design_(std::move(design)), settings_(options, design_) {}

  RequestKind kind() const override { return RequestKind::kGenerate; }
  bool has_length() const override { return !settings_.filler_tokens; }
  std::vector<MetricDescription> metrics() const override { return design_.metrics; }
  double chance() const override { return design_.candidates > 1 ? 1.0 / design_.candidates : 0; }
  std::optional<std::string> why_not_in(Regime regime) const override {
    return design_.why_not_in ? design_.why_not_in(regime) : std::nullopt;
  }
  std::unique_ptr<SampleSet> prepare(const TaskSetup& setup) const override {
    return std::make_unique<ProbeSamples>(design_, settings_, setup);
  }
  std::vector<Score> score_reply(const SampleText& text, std::string_view reply) const override {
    const Reply parsed{.answer = std::string(reply)};
    return score_probe(design_, text, response_to({&parsed, 1}));
  }

 private:
  ProbeDesign design_;
  ProbeSettings settings_;
};

}  // namespace

std::vector<Score> score_recall(AnswerForm form, std::span<const std::string> answers,
                                std::string_view reply) {
  return {{.metric = "exact_match", .value = exact_match(reply, answers, form)},
          {.metric = "contains", .value = share_contained(reply, answers)}};
}

std::unique_ptr<Task> make_probe_task(Options& options, ProbeDesign design) {
  return std::make_unique<ProbeTask>(options, std::move(design));
}

std::optional<std::string> check_probe_length(std::string_view task, int least,
                                              const TaskSetup& setup) {
  const int length = setup.length.value();
  if (length < least) {
    throw Error("{}: length {} is too short; these samples need at least {} tokens", task, length,
                least);
  }
  if (length > kMostTokens) {
    throw Error("{}: length {} is above the limit of {}", task, length, kMostTokens);
  }
  return check_window(fmt::format("{}: length {}", task, length), length, setup);
}

Depth::Depth(Options& options, std::string_view fallback) {
  const std::string typed =
      options.text("depth", fallback, "where the needle lies: 0 (first) to 1 (last), or random")
          .value_or(std::string(fallback));
  if (ascii_lower(typed) == "random") return;
  fixed_ = parse_real(typed);
  if (!fixed_ || *fixed_ < 0 || *fixed_ > 1) {
    options.refuse(fmt::format("depth must be a number from 0 to 1, or random, not \"{}\"", typed));
  }
}

}  // namespace kvstress
