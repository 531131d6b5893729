#include "tasks/imports/ruler_files.h"

#include <array>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "datasets/splits.h"
#include "tasks/imports/file_choice.h"
#include "tasks/imports/kvpress_records.h"
#include "tasks/ruler/scoring.h"
#include "tasks/standard/empty_columns.h"

namespace kvstress {
namespace {

constexpr size_t kAbsent = std::string_view::npos;
constexpr int kRecordsPerTask = 500;

// What stands just before a user's message, and between it and the reply.
struct ChatWrapper {
  std::string_view opening;
  std::string_view closing;
};

constexpr auto kChatWrappers = std::to_array<ChatWrapper>({
    {"[INST] ", " [/INST]"},
    {"<|start_header_id|>user<|end_header_id|>\n\n",
     "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"},
    {"<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n"},
    {"<|user|>\n", "<|end|>\n<|assistant|>\n"},
    {"<|user|> \n ", "<|assistant|> \n "},
    {"<|user|> ", "<|eom|><|bom|><|assistant|>"},
    {"<|USER_TOKEN|>", "<|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>"},
    {"<SPECIAL_11>User\n", "\n<SPECIAL_11>Assistant\n"},
    {"USER: ", " ASSISTANT:"},
    {"\n\nUser: ", "\n\nAssistant:"},
});

// Data never becomes a special token, so a template that was saved as text must go.
bool strip_chat_wrapper(std::string& input, const Record& record) {
  constexpr size_t kReach = 600;  // Past the longest system message, and the longest prefix.
  for (const ChatWrapper& wrapper : kChatWrappers) {
    const size_t opening = std::string_view(input).substr(0, kReach).find(wrapper.opening);
    const size_t closing = input.rfind(wrapper.closing);
    if (opening == kAbsent || closing == kAbsent || closing < opening + wrapper.opening.size() ||
        closing + kReach < input.size()) {
      continue;
    }
    input.erase(closing, wrapper.closing.size());
    input.erase(0, opening + wrapper.opening.size());
    return true;
  }
  if (input.starts_with('<') || input.starts_with('[')) {
    record.at("input").refuse(
        "starts with a chat template that kvstress does not know; make the file with RULER's "
        "template type `base`");
  }
  return false;
}

size_t start_of_question(RulerKind kind, std::string_view input) {
  const auto after = [](size_t at, size_t bytes) { return at == kAbsent ? kAbsent : at + bytes; };
  if (kind == RulerKind::kNeedles) return after(input.rfind('\n', input.rfind('?')), 1);
  const size_t label = input.rfind("Question:");  // Solved examples hold earlier ones.
  if (kind != RulerKind::kDocuments || label == kAbsent) return label;
  // The instruction is repeated in the paragraph before it.
  return label < 3 ? kAbsent : after(input.rfind("\n\n", label - 3), 2);
}

size_t start_of_prefix(RulerKind kind, std::string_view input, size_t question) {
  if (kind != RulerKind::kNeedles) return input.find("Answer:", question);
  const size_t mark = input.find('?', question);
  return mark == kAbsent ? kAbsent : input.find_first_not_of(" \n", mark + 1);
}

WordedRecord cut_input(RulerKind kind, const std::string& input, const Record& record) {
  const size_t question = start_of_question(kind, input);
  if (question == kAbsent) record.at("input").refuse("has no question in this task's form");
  const bool has_prefix = record.has("answer_prefix");
  const size_t prefix = has_prefix ? input.size() : start_of_prefix(kind, input, question);
  if (prefix == kAbsent) {
    record.refuse("has no answer_prefix, and its input has none after the question");
  }
  return {.text = SampleText{.context = input.substr(0, question),
                             .question = input.substr(question, prefix - question),
                             .answer_prefix =
                                 has_prefix ? record.text("answer_prefix") : input.substr(prefix),
                             .answers = answers_in(record.at("outputs")),
                             .max_new_tokens = ruler_cap(kind)},
          .place = record.place()};
}

// RULER's records do not say which task they are, so the path is the only check there is.
void refuse_other_task(const std::string& task, const DataFile& file) {
  const std::filesystem::path path = ascii_lower(file.name());
  for (const std::string part : {path.filename(), path.parent_path().filename()}) {
    if (path_names(part, task)) return;
    for (const std::string_view other : kRulerTasks) {
      if (!path_names(part, other)) continue;
      throw Error("{}: its path says that this is {}, not {}; run {}:file={}", file.name(), other,
                  task, other, file.name());
    }
  }
}

}  // namespace

WordedSplit read_ruler_file(const std::string& task, const DataFile& file) {
  WordedSplit split{.task = task, .source = file.name(), .official_items = kRecordsPerTask};
  EmptyColumns empty;
  for_each_record_of(file, {task}, [&](const Record& record) {
    if (is_kvpress_record(record)) {
      split.records.push_back(read_kvpress_record(record));
      empty.note(record, "context");
      empty.note(record, "question");
      return;
    }
    if (split.records.empty()) refuse_other_task(task, file);
    std::string input = record.text("input");
    if (strip_chat_wrapper(input, record)) {
      add_new<std::string>(split.warnings,
                           "The file holds a chat template as text. It is taken out, and the "
                           "model's own is used as --chat says.");
    }
    split.records.push_back(cut_input(*ruler_kind_of(task), input, record));
  });
  empty.refuse_if_always_empty();
  add_all_new(split.warnings, empty.warnings());
  return split;
}

WordedSplit load_published_ruler(const std::string& task, const TaskSetup& setup) {
  const std::string length = std::to_string(setup.length.value());
  if (!setup.data_dir) {
    const DownloadedSplit downloaded =
        download_split({.hub_id = "simonjegou/ruler",
                        .config = length,
                        .split = "test",
                        .count = kRulerTasks.size() * kRecordsPerTask});
    WordedSplit split = read_ruler_file(task, downloaded.file);
    split.source = downloaded.origin;
    return split;
  }
  const auto suitability = [&](const std::string& path) {
    if (!path_names(path, length) || path_names(path, "pred")) return 0;
    if (path_names(path, task)) return 2;
    // kvpress keeps all tasks of a length in one file.
    const auto is_named = [&](std::string_view other) { return path_names(path, other); };
    return std::any_of(kRulerTasks.begin(), kRulerTasks.end(), is_named) ? 0 : 1;
  };
  return read_ruler_file(
      task, require_wanted_file(*setup.data_dir, {.folders = {"ruler"},
                                                  .example = length + "/" + task + ".jsonl",
                                                  .suitability = suitability}));
}

}  // namespace kvstress
