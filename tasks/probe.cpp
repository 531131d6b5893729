#include "tasks/probe.h"

#include <algorithm>
#include <cassert>

#include "common/error.h"
#include "common/text.h"
#include "datasets/filler_prose.h"
#include "tasks/probe_layout.h"

namespace kvstress {
namespace {

constexpr int kDefaultSamples = 20;
constexpr int kMostSamples = 1'000'000;
constexpr int kMostTokens = 1 << 24;

// The keys that all probes share.
struct ProbeSettings {
  ProbeSettings(Options& options, Haystack usual_haystack) : name(options.name()) {
    filler_tokens =
        options.optional_integer("filler_tokens", "fit to the length", 0, kMostTokens,
                                 "exactly this much filler; --lengths then does not apply");
    constexpr std::string_view kHelp = "running text from --filler, or five sentences repeated";
    noise = "noise" == (usual_haystack == Haystack::kNoise
                            ? options.choice("haystack", {"noise", "filler"}, kHelp)
                            : options.choice("haystack", {"filler", "noise"}, kHelp));
    form = options.choice("form", {"auto", "chat", "completion"},
                          "a question, or only a sentence to finish; auto follows --chat");
    absent = "absent" == options.choice("control", {"none", "absent"},
                                        "absent puts filler in the needle's place: expect 0");
    samples = options.optional_integer("samples", "--samples, or 20", 1, kMostSamples,
                                       "how many samples to run");
  }

  std::string name;
  std::optional<int> filler_tokens;
  bool noise = false;
  std::string form;
  bool absent = false;
  std::optional<int> samples;
};

std::vector<Score> score_probe(AnswerForm form, const SampleText& text, std::string_view reply) {
  const auto is_blank = [](const std::string& answer) { return trim(answer).empty(); };
  if (text.answers.empty() || std::any_of(text.answers.begin(), text.answers.end(), is_blank)) {
    throw Error("the probe's answer is empty, so no reply can be scored against it");
  }
  return {{.metric = "exact_match", .value = exact_match(reply, text.answers, form)},
          {.metric = "contains", .value = share_contained(reply, text.answers)}};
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
        length_(setup.length),
        size_(settings.samples.value_or(setup.samples.value_or(kDefaultSamples))),
        // Neither the length nor an option is part of the seed, so a sweep over them is paired.
        rng_(Rng(setup.seed).derive(settings.name)) {
    assert(length_.has_value() != settings.filler_tokens.has_value());
    if (size_ < 1 || size_ > kMostSamples) {
      throw Error("{}: --samples must be from 1 to {}, not {}", settings.name, kMostSamples, size_);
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
    return score_probe(design_.form, sample.text, responses[0].text);
  }
  DataInfo data() const override { return data_; }
  std::vector<std::string> warnings() const override { return warnings_; }

 private:
  ProbeLayout layout(int index) const {
    Rng rng = rng_.derive(index).derive("probe");
    Probe probe = design_.draw(rng);
    if (!format_.is_chat() && settings_.form == "chat") {
      probe.question += '\n';  // No template parts it from the reply.
    } else if (!format_.is_chat()) {
      probe.instruction.clear();
      probe.question.clear();
    }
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
      least = std::max(least, layout(index).least_tokens());
    }
    std::optional<std::string> warning;
    if (length_) {
      warning = check_probe_length(settings_.name, least, setup);
    } else {
      const int most = least + *settings_.filler_tokens;
      warning = check_window(
          fmt::format(
              "{}: filler_tokens={}, which makes {} tokens with the question and the reply,",
              settings_.name, *settings_.filler_tokens, most),
          most, setup);
    }
    if (warning) warnings_.push_back(std::move(*warning));
  }

  void choose_filler(FillerSource& source) {
    if (settings_.noise) noise_ = make_noise_filler();
    filler_ = settings_.noise ? noise_.get() : &source.get();
    data_ = {.source = settings_.noise ? "noise" : source.name(), .digest = filler_->digest()};
    if (settings_.noise && source.name() != FillerSource::kBuiltIn) {
      warnings_.push_back(fmt::format(
          "The haystack is noise, not the text of --filler; {}:haystack=filler uses that.",
          settings_.name));
    }
  }

  const ProbeDesign& design_;
  const ProbeSettings& settings_;
  PromptFormat format_;
  std::optional<int> length_;
  int size_;
  Rng rng_;
  std::unique_ptr<Filler> noise_;
  const Filler* filler_ = nullptr;
  DataInfo data_;
  std::vector<std::string> warnings_;
};

class ProbeTask final : public Task {
 public:
  ProbeTask(Options& options, ProbeDesign design)
      : design_(std::move(design)), settings_(options, design_.haystack) {}

  RequestKind kind() const override { return RequestKind::kGenerate; }
  bool has_length() const override { return !settings_.filler_tokens; }
  std::vector<MetricSpec> metrics() const override { return {{"exact_match"}, {"contains"}}; }
  std::unique_ptr<SampleSet> prepare(const TaskSetup& setup) const override {
    return std::make_unique<ProbeSamples>(design_, settings_, setup);
  }
  std::vector<Score> score_reply(const SampleText& text, std::string_view reply) const override {
    return score_probe(design_.form, text, reply);
  }

 private:
  ProbeDesign design_;
  ProbeSettings settings_;
};

}  // namespace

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
