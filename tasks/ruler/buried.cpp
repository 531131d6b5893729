// RULER's tasks whose facts are sentences in a haystack: the eight needle tasks and `vt`.
#include <fmt/core.h>

#include <algorithm>

#include "common/digest.h"
#include "common/lists.h"
#include "common/text.h"
#include "datasets/filler.h"
#include "tasks/probe_layout.h"
#include "tasks/probe_values.h"
#include "tasks/ruler/generator.h"

namespace kvstress {
namespace {

struct NeedleDraw {
  RulerWording wording;
  std::string example;
  std::vector<Needle> needles;
  std::vector<std::string> answers;
  std::unique_ptr<Filler> decoys;  // With `haystack=needles`.
};

using DrawNeedles = std::function<NeedleDraw(const RulerFrame&, Rng)>;

class BuryingGenerator final : public RulerGenerator {
 public:
  BuryingGenerator(const RulerFrame& frame, FillerSource& source, const std::string& haystack,
                   DrawNeedles draw)
      : frame_(frame), draw_(std::move(draw)), data_{haystack, WordPairs::lists_digest()} {
    if (haystack == "filler") {
      filler_ = &source.get();
      data_.source = source.name();
    } else if (haystack == "noise") {
      noise_ = make_made_up_filler("noise");
      filler_ = noise_.get();
    }
    if (filler_ != nullptr) data_.digest = sha256(data_.digest + filler_->digest());
  }

  int least_tokens(int /*index*/, Rng rng) const override {
    return layout(draw_(frame_, rng)).least_tokens();
  }
  Sample make(int /*index*/, Rng rng) const override {
    const NeedleDraw needle_draw = draw_(frame_, rng);
    return layout(needle_draw)
        .fill(needle_draw.decoys ? *needle_draw.decoys : *filler_, rng.derive("filler"),
              frame_.length, frame_.length / 50);
  }
  DataInfo data() const override { return data_; }

 private:
  ProbeLayout layout(const NeedleDraw& needle_draw) const {
    const RulerWording wording = frame_.in_form(needle_draw.wording);
    return {{.instruction = std::string(trim(needle_draw.example + wording.instruction)),
             .needles = needle_draw.needles,
             .question = wording.question,
             .answer_prefix = wording.answer_prefix,
             .answers = needle_draw.answers,
             .least_new_tokens = frame_.cap},
            frame_.format,
            frame_.absent};
  }

  RulerFrame frame_;
  DrawNeedles draw_;
  std::unique_ptr<Filler> noise_;
  const Filler* filler_ = nullptr;
  DataInfo data_;
};

RulerDesign burying(const std::string& haystack, const DrawNeedles& draw) {
  return [=](const RulerFrame& frame, const TaskSetup& setup) {
    return std::make_unique<BuryingGenerator>(frame, *setup.filler, haystack, draw);
  };
}

struct NeedleShape {
  std::string haystack = "filler";
  std::string key = "word";
  std::string value = "number";
  int keys = 1;
  int values = 1;  // For each key.
  int asked = 1;   // Keys.
  int digits = 7;

  std::string_view noun() const { return value == "uuid" ? "code" : "number"; }
  std::string draw_key(const WordPairs& words, int index, Rng& rng) const {
    return key == "uuid" ? draw_uuid(rng) : words[index];
  }
  std::string draw_value(Rng& rng) const {
    return value == "uuid" ? draw_uuid(rng) : draw_number(rng, digits);
  }
  std::string sentence(std::string_view owner, std::string_view told) const {
    return fmt::format("{} secret {} of {} is {}.", values > 1 ? "One" : "The", noun(), owner,
                       told);
  }
};

NeedleShape usual_shape(std::string_view task) {
  if (task == "niah_single_1") return {.haystack = "noise"};
  if (task == "niah_single_3") return {.value = "uuid"};
  if (task == "niah_multikey_1") return {.keys = 4};
  if (task == "niah_multikey_2") return {.haystack = "needles"};
  if (task == "niah_multikey_3") return {.haystack = "needles", .key = "uuid", .value = "uuid"};
  if (task == "niah_multivalue") return {.values = 4};
  if (task == "niah_multiquery") return {.keys = 4, .asked = 4};
  return {};
}

// Needles about other keys, without end.
class DecoyNeedles final : public Filler {
 public:
  DecoyNeedles(NeedleShape shape, WordPairs words)
      : shape_(std::move(shape)), words_(std::move(words)) {}

  std::unique_ptr<SentenceStream> stream(Rng rng) const override {
    return std::make_unique<Stream>(*this, rng);
  }
  std::string digest() const override { return WordPairs::lists_digest(); }

 private:
  class Stream final : public SentenceStream {
   public:
    Stream(const DecoyNeedles& decoys, Rng rng)
        : decoys_(decoys), rng_(rng), next_key_(decoys.shape_.keys) {}

    std::string next() override {
      const NeedleShape& shape = decoys_.shape_;
      const std::string key = shape.draw_key(decoys_.words_, next_key_++, rng_);
      return " " + shape.sentence(key, shape.draw_value(rng_));
    }

   private:
    const DecoyNeedles& decoys_;
    Rng rng_;
    int next_key_;
  };

  NeedleShape shape_;
  WordPairs words_;
};

RulerWording ask_for_values(const NeedleShape& shape, std::span<const std::string> keys) {
  const bool one = keys.size() == 1 && shape.values == 1;
  const std::string subject = fmt::format("secret {}{} of {}{}{}", shape.noun(), one ? "" : "s",
                                          join(keys.first(keys.size() - 1), ", "),
                                          keys.size() > 1 ? " and " : "", keys.back());
  return {.instruction = fmt::format(
              "Keep in mind every secret {} in this text. A question about them follows it.",
              shape.noun()),
          .question = fmt::format("What {} the {}?", one ? "is" : "are all", subject),
          .answer_prefix = fmt::format("The {} {}", subject, one ? "is" : "are")};
}

// The first keys are the ones asked about.
NeedleDraw draw_needles(const NeedleShape& shape, const Depth& depth, Rng rng) {
  WordPairs words(rng.derive("words"));
  std::vector<std::string> keys;
  keys.reserve(shape.keys);
  for (int i = 0; i < shape.keys; ++i) keys.push_back(shape.draw_key(words, i, rng));

  NeedleDraw needle_draw{.wording = ask_for_values(shape, std::span(keys).first(shape.asked))};
  std::string taken = join(keys, " ");
  for (int i = 0; i < shape.keys * shape.values; ++i) {
    std::string value = shape.draw_value(rng);
    while (taken.find(value) != std::string::npos) value = shape.draw_value(rng);
    taken += " " + value;
    const bool asked = i < shape.asked * shape.values;
    needle_draw.needles.push_back({shape.sentence(keys[i / shape.values], value), value,
                                   asked ? depth.draw(rng) : rng.fraction()});
    if (asked) needle_draw.answers.push_back(value);
  }
  if (shape.haystack == "needles") {
    needle_draw.decoys = std::make_unique<DecoyNeedles>(shape, std::move(words));
  }
  return needle_draw;
}

struct ChainShape {
  int hops = 0;
  int chains = 0;
};

// The first chain is the one asked about. A variable is set only after the one that it copies.
NeedleDraw draw_chains(ChainShape shape, int letters, int digits, const Depth& depth, Rng rng) {
  NeedleDraw needle_draw;
  std::vector<std::string> taken;
  const auto unique = [&](const auto& draw) {
    std::string drawn = draw();
    while (holds(taken, drawn)) drawn = draw();
    return taken.emplace_back(drawn);
  };
  for (int chain = 0; chain < shape.chains; ++chain) {
    std::vector<double> depths(shape.hops + 1);
    for (double& link : depths) link = chain == 0 ? depth.draw(rng) : rng.fraction();
    std::sort(depths.begin(), depths.end());
    std::string source = unique([&] { return draw_number(rng, digits); });
    for (const double link : depths) {
      const std::string name = unique([&] { return draw_letters(rng, letters); });
      needle_draw.needles.push_back({fmt::format("Set {} = {}.", name, source), name, link});
      if (chain == 0) needle_draw.answers.push_back(name);
      source = name;
    }
  }
  needle_draw.wording = {
      .instruction = "This text sets variables, some to a number and some to another variable.",
      .question = fmt::format("Which variables hold the value {} in the end?", taken[0]),
      .answer_prefix =
          fmt::format("The {} variables that hold the value {} are:", shape.hops + 1, taken[0])};
  return needle_draw;
}

// Its names and its number are shorter than the sample's, and so cannot hold one of them.
std::string solved_chain(const RulerFrame& frame, int hops, const Depth& depth, Rng rng) {
  constexpr int kMostHops = 10;
  const NeedleDraw needle_draw = draw_chains({std::min(hops, kMostHops), 1}, 3, 4, depth, rng);
  const std::unique_ptr<Filler> noise = make_made_up_filler("noise");
  const std::unique_ptr<SentenceStream> sentences = noise->stream(rng);
  std::string body;
  for (const Needle& link : needle_draw.needles)
    body.append(sentences->next()).append(" " + link.text);
  return frame.solved(needle_draw.wording, trim(body), needle_draw.answers);
}

}  // namespace

RulerDesign design_needles(Options& options) {
  NeedleShape shape = usual_shape(options.name());
  const Depth depth(options, "random");
  options.prefer("haystack", shape.haystack);
  options.prefer("key", shape.key);
  options.prefer("value", shape.value);
  shape.haystack = options.choice("haystack", {"filler", "noise", "needles"}, "what lies between");
  shape.key = options.choice("key", {"word", "uuid"}, "what names a needle");
  shape.value = options.choice("value", {"number", "uuid"}, "what is hidden");
  shape.digits = options.integer("digits", shape.digits, 4, 64, "of a value that is a number");
  if (options.given("digits") && shape.value != "number")
    options.refuse("digits needs value=number");
  shape.keys = options.integer("keys", shape.keys, 1, 64, "how many keys have needles");
  shape.values = options.integer("values", shape.values, 1, 16, "needles for each key");
  shape.asked = options.integer("asked", std::min(shape.asked, shape.keys), 1, shape.keys,
                                "how many of the keys the question names");
  return burying(shape.haystack,
                 [=](const RulerFrame&, Rng rng) { return draw_needles(shape, depth, rng); });
}

RulerDesign design_variables(Options& options) {
  const Depth depth(options, "random");
  const std::string haystack = options.choice("haystack", {"noise", "filler"}, "what lies between");
  ChainShape shape;
  shape.hops = options.integer("hops", 4, 1, 64, "how many times the value is passed on");
  shape.chains = options.integer("chains", 1, 1, 16, "chains in all, of which one is asked about");
  const bool example = options.flag("example", true, "a solved example comes first");
  return burying(haystack, [=](const RulerFrame& frame, Rng rng) {
    NeedleDraw needle_draw = draw_chains(shape, 5, 5, depth, rng);
    if (example)
      needle_draw.example = solved_chain(frame, shape.hops, depth, rng.derive("example"));
    return needle_draw;
  });
}

}  // namespace kvstress
