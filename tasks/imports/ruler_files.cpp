#include "tasks/imports/ruler_files.h"

#include <array>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "datasets/splits.h"
#include "tasks/imports/benchmark_files.h"
#include "tasks/imports/kvpress.h"
#include "tasks/ruler/ruler_task.h"
#include "tasks/standard/item.h"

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

// As RULER's --remove_newline_tab leaves a piece of a template.
std::string on_one_line(std::string_view text) {
  std::string line;
  for (const char c : text) {
    if (c != '\n' && c != ' ') {
      line += c;
    } else if (!line.ends_with(' ')) {
      line += ' ';
    }
  }
  return line;
}

bool strip_wrapper(std::string& input, const ChatWrapper& wrapper) {
  constexpr size_t kReach = 600;  // Past the longest system message, and the longest prefix.
  const size_t opening = std::string_view(input).substr(0, kReach).find(wrapper.opening);
  const size_t closing = input.rfind(wrapper.closing);
  if (opening == kAbsent || closing == kAbsent || closing < opening + wrapper.opening.size() ||
      closing + kReach < input.size()) {
    return false;
  }
  input.erase(closing, wrapper.closing.size());
  input.erase(0, opening + wrapper.opening.size());
  return true;
}

// Data never becomes a special token, so a template that was saved as text must go.
bool strip_chat_wrapper(std::string& input, const Record& column) {
  const bool is_one_line = input.find('\n') == kAbsent;
  for (const ChatWrapper& wrapper : kChatWrappers) {
    if (strip_wrapper(input, wrapper)) return true;
    if (!is_one_line) continue;
    // The closing's last space has become the prefix's first.
    std::string closing = on_one_line(wrapper.closing);
    if (closing.ends_with(' ')) closing.pop_back();
    if (strip_wrapper(input, {on_one_line(wrapper.opening), closing})) return true;
  }
  if (input.starts_with('<') || input.starts_with('[')) {
    column.refuse(
        "starts with a chat template that kvstress does not know; make the file with RULER's "
        "template type `base`");
  }
  return false;
}

// Where the instruction that opens the input stands again, just before `label`.
size_t start_of_repeated_instruction(std::string_view input, size_t label) {
  const std::string_view before = trim(input.substr(0, label));
  const size_t at = before.rfind(before.substr(0, before.find(". ")));
  return at > 0 && at != kAbsent && before.starts_with(before.substr(at))
             ? before.data() - input.data() + at
             : kAbsent;
}

size_t start_of_question(RulerKind kind, std::string_view input) {
  const auto after = [](size_t at, size_t bytes) { return at == kAbsent ? kAbsent : at + bytes; };
  const bool is_one_line = input.find('\n') == kAbsent;
  if (kind == RulerKind::kNeedles) {
    // A haystack may end in mid-sentence, so no full stop marks the place.
    const size_t mark = input.rfind('?');
    if (mark == kAbsent) return kAbsent;
    return is_one_line ? input.rfind("What ", mark) : after(input.rfind('\n', mark), 1);
  }
  const size_t label = input.rfind("Question:");  // Solved examples hold earlier ones.
  if (kind != RulerKind::kDocuments || label == kAbsent) return label;
  if (is_one_line) return start_of_repeated_instruction(input, label);
  // The instruction is repeated in the paragraph before it.
  return label < 3 ? kAbsent : after(input.rfind("\n\n", label - 3), 2);
}

size_t start_of_prefix(RulerKind kind, std::string_view input, size_t question) {
  if (kind != RulerKind::kNeedles) return input.find("Answer:", question);
  return input.find_first_not_of(" \n", input.find('?', question) + 1);
}

// What RULER's generator calls its columns, and what NeMo-Skills renames them to.
struct Layout {
  std::string_view input;
  std::string_view answers;
  std::string_view prefix;
};
constexpr Layout kRulerLayout = {"input", "outputs", "answer_prefix"};
constexpr Layout kNemoLayout = {"question", "expected_answer", "generation"};

bool is_nemo_record(const Record& record) { return record.has(kNemoLayout.answers); }

// NeMo-Skills strips the prefix's space, and in its results puts the model's reply in that column.
std::string nemo_prefix(const Record& record) {
  if (record.has("num_generated_tokens") || record.has("is_correct") ||
      record.has("predicted_answer")) {
    record.at(kNemoLayout.prefix)
        .refuse("holds a model's reply, not an answer prefix; give the prepared test.jsonl");
  }
  const std::string prefix(trim(record.text(kNemoLayout.prefix)));
  return prefix.empty() ? prefix : " " + prefix;
}

WordedRecord read_ruler_record(RulerKind kind, const Record& record,
                               std::vector<std::string>& warnings) {
  const bool is_nemo = is_nemo_record(record);
  const Layout& layout = is_nemo ? kNemoLayout : kRulerLayout;
  const Record column = record.at(layout.input);
  std::string input = column.text();
  if (strip_chat_wrapper(input, column)) {
    add_new<std::string>(warnings,
                         "The file holds a chat template as text. It is taken out, and the "
                         "model's own is used as --chat says.");
  }
  const size_t question = start_of_question(kind, input);
  if (question == kAbsent) column.refuse("has no question in this task's form");
  std::string prefix;
  if (record.has(layout.prefix)) {
    prefix = is_nemo ? nemo_prefix(record) : record.text(layout.prefix);
  } else if (const size_t at = start_of_prefix(kind, input, question); at != kAbsent) {
    prefix = input.substr(at);
    input.resize(at);
  } else if (!is_nemo) {  // Its form for chat models has none.
    record.refuse("has no answer_prefix, and its input has none after the question");
  }
  return {.text = SampleText{.context = input.substr(0, question),
                             .question = input.substr(question),
                             .answer_prefix = std::move(prefix),
                             .answers = answers_in(record.at(layout.answers)),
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
    if (!is_nemo_record(record) && is_kvpress_record(record)) {
      split.records.push_back(read_kvpress_record(record));
      empty.note(record, "context");
      empty.note(record, "question");
      return;
    }
    if (split.records.empty()) refuse_other_task(task, file);
    split.records.push_back(read_ruler_record(*ruler_kind_of(task), record, split.warnings));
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
    return std::ranges::any_of(kRulerTasks, is_named) ? 0 : 1;
  };
  return read_ruler_file(
      task, require_wanted_file(*setup.data_dir, {.folders = {"ruler"},
                                                  .example = length + "/" + task + ".jsonl",
                                                  .suitability = suitability}));
}

}  // namespace kvstress
