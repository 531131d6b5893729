// LongBench v2 (Bai et al. 2024, arXiv:2412.15204), in its zero-shot form without reasoning.
#include <array>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "datasets/splits.h"
#include "tasks/imports/benchmark_files.h"
#include "tasks/imports/longbench.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/standard/item_set.h"
#include "tasks/standard/python_text.h"

namespace kvstress {
namespace {

constexpr int kV2Records = 503;
constexpr LongBenchPrompts kV2Prompt = {
    "prompts/0shot.txt", "68a162252bc9ff71d5d7abca3d69bb31aac3c35f832d657a2866f2018b8a6950",
    "longbench-v2"};
constexpr std::string_view kOurV2Prompt =
    "A question about this text follows it.\n\n$DOC$\n\nQuestion: $Q$\n(A) $C_A$\n(B) $C_B$\n"
    "(C) $C_C$\n(D) $C_D$\n\nReply with \"The correct answer is\" and its letter in brackets.";

struct Placeholder {
  std::string_view mark;
  const char* name;  // Of its column.
};
constexpr auto kPlaceholders = std::to_array<Placeholder>({{"$DOC$", "context"},
                                                           {"$Q$", "question"},
                                                           {"$C_A$", "choice_A"},
                                                           {"$C_B$", "choice_B"},
                                                           {"$C_C$", "choice_C"},
                                                           {"$C_D$", "choice_D"}});

// In one pass. LongBench replaces one after another, and so also a `$Q$` in a document's formulas.
std::string fill_placeholders(std::string_view pattern, const Record& record) {
  std::string filled;
  while (!pattern.empty()) {
    const auto found = std::ranges::find_if(
        kPlaceholders, [&](const Placeholder& one) { return pattern.starts_with(one.mark); });
    if (found == kPlaceholders.end()) {
      filled += pattern[0];
      pattern.remove_prefix(1);
    } else {
      filled += python::strip(record.text(found->name));
      pattern.remove_prefix(found->mark.size());
    }
  }
  return filled;
}

// The question starts after the first blank line that follows the document.
size_t seam_in(std::string_view pattern) {
  const size_t blank = pattern.find("\n\n", pattern.find(kPlaceholders[0].mark));
  return blank == std::string_view::npos ? blank : blank + 2;
}

std::string read_v2_prompt(const DataFile& file) {
  std::string pattern = read_data_text(file);
  const size_t seam = seam_in(pattern);
  for (const Placeholder& placeholder : kPlaceholders) {
    const size_t from = &placeholder == kPlaceholders.data() ? 0 : seam;
    if (pattern.find(placeholder.mark, from) != std::string::npos) continue;
    throw Error("{}: the template needs $DOC$, a blank line, and then $Q$ and $C_A$ to $C_D$",
                file.name());
  }
  return pattern;
}

// A letter in brackets goes before a bare one, wherever they stand.
std::string chosen_letter(std::string_view reply) {
  constexpr std::string_view kOpening = "The correct answer is ";
  const std::string text = python::replace(reply, "*", "");
  std::string bare;
  for (size_t at = text.find(kOpening); at != text.npos; at = text.find(kOpening, at + 1)) {
    const std::string_view rest = std::string_view(text).substr(at + kOpening.size());
    for (std::string letter : {"A", "B", "C", "D"}) {
      if (rest.starts_with("(" + letter + ")")) return letter;
      if (bare.empty() && rest.starts_with(letter)) bare = letter;
    }
  }
  return bare;
}

class LongBenchV2 final : public Task {
 public:
  explicit LongBenchV2(Options& options)
      : file_(options.text("file", "from --data-dir, else downloaded", "LongBench v2's records")),
        prompts_(options.text("prompts", "found with the data, else ours",
                              "LongBench's 0shot.txt: a path, download or ours")),
        max_length_(options.optional_integer("max_length", "120000, or what the window leaves", 32,
                                             Options::kNoLimit, "longer prompts are cut to this")),
        max_new_tokens_(ask_for_cap(options, "128").value_or(128)),
        samples_(ask_for_samples(options)) {}

  RequestKind kind() const override { return RequestKind::kGenerate; }
  std::vector<MetricDescription> metrics() const override {
    return {{"acc"},       {"answered"},   {"acc@easy"}, {"acc@hard"},
            {"acc@short"}, {"acc@medium"}, {"acc@long"}};
  }

  // A sample's classes are its difficulty and its length, where the record gives them.
  std::vector<Score> score_reply(const SampleText& text, std::string_view reply) const override {
    std::string letter = chosen_letter(reply);
    const double right = !letter.empty() && holds(text.answers, letter) ? 1 : 0;
    std::vector<Score> scores = {{"acc", right}, {"answered", letter.empty() ? 0.0 : 1.0}};
    for (const MetricDescription& metric : metrics()) {
      if (metric.is_slice() && holds(text.classes, split(metric.name, '@')[1])) {
        scores.push_back({metric.name, right});
      }
    }
    return scores;
  }

  std::unique_ptr<SampleSet> prepare(const TaskSetup& setup) const override {
    WordedSplit split{.task = "longbench-v2",
                      .official_items = kV2Records,
                      .samples = samples_,
                      .overflow = Overflow::kCutMiddleV2,
                      .max_length = max_length_};
    const std::optional<DataFile> prompt = locate_prompts(kV2Prompt, prompts_, file_, setup, split);
    const std::string pattern = prompt ? read_v2_prompt(*prompt) : std::string(kOurV2Prompt);
    const DataFile file = locate_records(setup, split.source);
    if (prompt) split.source += fmt::format(", prompt from {}", prompt->path.filename().string());
    EmptyColumns empty;
    const auto add = [&](const Record& record) {
      split.records.push_back({word(pattern, record), record.place()});
      for (const Placeholder& placeholder : kPlaceholders) empty.note(record, placeholder.name);
      return true;
    };
    for_each_record(file, add, {.columns = names_in(kPlaceholders)});
    empty.refuse_if_always_empty();
    add_all_new(split.warnings, empty.warnings());
    return make_worded_set(std::move(split), *this, setup);
  }

 private:
  SampleText word(std::string_view pattern, const Record& record) const {
    const size_t seam = seam_in(pattern);
    SampleText text{.context = fill_placeholders(pattern.substr(0, seam), record),
                    .question = fill_placeholders(pattern.substr(seam), record),
                    .answers = {std::string(1, "ABCD"[lettered_label(record.at("answer"), 4)])},
                    .max_new_tokens = max_new_tokens_};
    const auto add_class = [&](const char* column, const std::vector<std::string>& names) {
      if (record.has(column)) text.classes.push_back(names[one_of(record.at(column), names)]);
    };
    add_class("difficulty", {"easy", "hard"});
    add_class("length", {"short", "medium", "long"});
    return text;
  }

  DataFile locate_records(const TaskSetup& setup, std::string& source) const {
    if (!file_ && !setup.data_dir) {
      const DownloadedSplit downloaded = download_split({.hub_id = "THUDM/LongBench-v2",
                                                         .split = "train",
                                                         .count = kV2Records,
                                                         .hub_file = "data.json"});
      source = downloaded.origin;
      return downloaded.file;
    }
    const auto suitability = [](const std::string& path) {
      return path_names(path, "data") ? 2 : 1;
    };
    DataFile file = file_ ? DataFile::parse(*file_)
                          : require_wanted_file(*setup.data_dir, {.folders = {kV2Prompt.folder},
                                                                  .example = "data.json",
                                                                  .suitability = suitability});
    source = file.name();
    return file;
  }

  std::optional<std::string> file_;
  std::optional<std::string> prompts_;
  std::optional<int> max_length_;
  int max_new_tokens_;
  std::optional<int> samples_;
};

}  // namespace

std::unique_ptr<Task> make_longbench_v2(Options& options) {
  return std::make_unique<LongBenchV2>(options);
}

}  // namespace kvstress
