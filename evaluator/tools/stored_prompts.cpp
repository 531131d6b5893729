#include "evaluator/tools/stored_prompts.h"

#include <map>

#include "common/error.h"
#include "common/interruption.h"
#include "common/options.h"
#include "common/text.h"
#include "datasets/download_settings.h"
#include "evaluator/plan/model_source.h"
#include "evaluator/plan/workload.h"
#include "evaluator/settings/run_settings.h"
#include "records/run_files.h"
#include "tasks/registry.h"

namespace kvstress {
namespace {

// Each costs a decoding of the text before it.
constexpr size_t kMostMarkedNeedles = 64;

std::string spelt(const Tokenizer& tokenizer, std::span<const int> ids) {
  return tokenizer.decode(ids, SpecialTokens::kKeep);
}

void add_context(std::vector<TextPiece>& pieces, const Tokenizer& tokenizer,
                 std::span<const int> ids, std::span<const NeedlePlace> needles) {
  const std::string text = spelt(tokenizer, ids);
  // A character may take several tokens, and then goes with its last.
  const auto offset_of = [&](int token) {
    const std::string before = spelt(tokenizer, ids.first(std::min<size_t>(token, ids.size())));
    return floor_character(text, std::ranges::mismatch(text, before).in1 - text.begin());
  };
  std::vector<TextPiece::Kind> kinds(text.size(), TextPiece::kPlain);
  const auto mark = [&](Span tokens, TextPiece::Kind kind) {
    const size_t end = offset_of(tokens.end);
    for (size_t at = offset_of(tokens.begin); at < end; ++at) kinds[at] = std::max(kinds[at], kind);
  };
  for (const NeedlePlace& needle : needles.first(std::min(needles.size(), kMostMarkedNeedles))) {
    mark(needle.tokens, TextPiece::kNeedle);
    mark(needle.answer_tokens, TextPiece::kAnswer);
  }
  for (size_t at = 0; at < text.size(); ++at) {
    if (at == 0 || kinds[at] != kinds[at - 1]) pieces.push_back({kinds[at]});
    pieces.back().text += text[at];
  }
  if (needles.size() > kMostMarkedNeedles) {
    pieces.push_back({TextPiece::kNote, fmt::format("{} of {} needles are marked",
                                                    kMostMarkedNeedles, needles.size())});
  }
}

// What all choices start with, and then the rest of each.
void add_choices(std::vector<TextPiece>& pieces, const Tokenizer& tokenizer,
                 const std::vector<Choice>& choices) {
  std::vector<std::string> texts;
  size_t shared = std::string::npos;
  for (Choice choice : choices) {
    shared = std::min(shared, spelt(tokenizer, choice.context).size());
    choice.context.insert(choice.context.end(), choice.continuation.begin(),
                          choice.continuation.end());
    const std::string& text = texts.emplace_back(spelt(tokenizer, choice.context));
    shared = std::min<size_t>(shared, std::ranges::mismatch(text, texts[0]).in1 - text.begin());
  }
  shared = floor_character(texts.at(0), shared);
  pieces.push_back({TextPiece::kPlain, texts[0].substr(0, shared)});
  for (size_t i = 0; i < texts.size(); ++i) {
    pieces.push_back({TextPiece::kNote, fmt::format("choice {}", i + 1)});
    pieces.push_back({TextPiece::kPlain, texts[i].substr(shared)});
  }
}

std::vector<TextPiece> pieces_of(const Sample& sample, const Tokenizer& tokenizer) {
  std::vector<TextPiece> pieces;
  for (const Script& script : sample.scripts) {
    if (!pieces.empty()) pieces.push_back({TextPiece::kNote, "on a new cache"});
    if (script.kind() == RequestKind::kScore) {
      add_choices(pieces, tokenizer, script.choices());
      continue;
    }
    add_context(pieces, tokenizer, script.context(), sample.needles);
    const std::vector<std::vector<int>> questions = script.questions();
    for (size_t turn = 0; turn < questions.size(); ++turn) {
      if (questions.size() > 1)
        pieces.push_back({TextPiece::kNote, fmt::format("turn {}", turn + 1)});
      pieces.push_back({TextPiece::kPlain, spelt(tokenizer, questions[turn])});
    }
  }
  return pieces;
}

// Opening it again would wait for ever, or read something else.
void refuse_stream(const std::string& path) {
  std::error_code unknown;
  if (path == "-" || path.starts_with("/dev/") || std::filesystem::is_other(path, unknown))
    throw Error("{} was a stream, which cannot be read twice", path);
}

}  // namespace

std::vector<ShownPrompt> stored_prompts(const StoredRun& run,
                                        std::span<const SampleRecord* const> records,
                                        const Notice& notice) {
  const auto all_missing = [&](const char* why) {
    return std::vector(records.size(), ShownPrompt{.why_missing = why});
  };
  const auto tell = [&](std::string_view whose, std::string_view why) {
    notice(fmt::format("The page lacks prompts of {}: {}", whose, why));
  };
  const DownloadBan ban("`report` downloads nothing; run `kvstress fetch` here");
  RunConfig config;
  std::optional<Workload> workload;
  try {
    const Manifest manifest = to_manifest(run.report, run.name);
    if (manifest.is_only_predictions())
      return all_missing("This run was scored from a file of probes, which has its prompts.");
    config = manifest.config;
    locate_stored_paths(config, std::filesystem::path(run.name) / kReportFile);
    config.grids.clear();  // Each set is made by itself, so that one missing file spares the rest.
    refuse_stream(config.filler);
    ModelSource source(config.model);
    workload.emplace(config).prepare(source, stated_window(source, [](std::string_view) {}));
  } catch (const Error& error) {
    tell(run.name, error.what());
    return all_missing("The run's tokenizer or filler could not be read when the page was made.");
  }

  std::map<CellKey, std::vector<size_t>> by_set;
  for (size_t i = 0; i < records.size(); ++i) by_set[records[i]->cell.full()].push_back(i);
  std::vector<ShownPrompt> prompts =
      all_missing("The task's data could not be read when the page was made.");
  for (const auto& [key, places] : by_set) {
    int last = 0;
    for (const size_t i : places) last = std::max(last, records[i]->sample);
    int changed = 0;
    try {
      refuse_stream(Options("task", key.task).text("file", "", "").value_or(""));
      const std::unique_ptr<Task> task = make_task(key.task);
      if (task->has_length() != key.length.has_value() || key.length > kMaxLength ||
          last >= kMaxSamples)
        throw Error("its records are not those of such a task");
      const TaskSet set = workload->make_set(key.task, *task, key.length, last + 1, config.seed);
      for (const size_t i : places) {
        check_interruption();
        const SampleRecord& record = *records[i];
        const Sample sample =
            record.sample < set.samples->size() ? set.samples->sample(record.sample) : Sample();
        if (!sample.scripts.empty() && sample.prompt_digest() == record.prompt_sha256) {
          prompts[i] = {pieces_of(sample, workload->format().tokenizer())};
          continue;
        }
        ++changed;
        prompts[i].why_missing =
            "The data, the tokenizer or kvstress has changed since the run, and now gives another "
            "prompt for this sample.";
      }
    } catch (const Error& error) {
      tell(key.task, error.what());
    }
    if (changed > 0)
      tell(key.task, fmt::format("{} of {} are no longer the run's", changed, places.size()));
  }
  return prompts;
}

}  // namespace kvstress
