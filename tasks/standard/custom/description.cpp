#include "tasks/standard/custom/description.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "tasks/prompts/chat_log.h"
#include "tasks/standard/item.h"

namespace kvstress {
namespace {

constexpr size_t kMaxColumnsNamed = 256;

// `{name}` is plain text, but where `name` is a column it is surely a slip.
void refuse_single_braces(std::string_view text, const Record& record) {
  if (text.find('{') == std::string_view::npos) return;
  for (const std::string& column : record.columns()) {
    if (text.find("{" + column + "}") == std::string_view::npos) continue;
    record.refuse(fmt::format(
        "the description writes {{{0}}}; for this column's value write {{{{{0}}}}}", column));
  }
}

constexpr int kMaxNewTokens = 1 << 20;

void refuse_unknown_keys(const Record& root, bool generates) {
  std::vector<std::string> keys = {"data",    "examples", "instruction",
                                   "context", "prompt",   "metric"};
  if (generates) {
    keys.insert(keys.end(), {"answers", "answer_prefix", "max_new_tokens", "stop"});
  } else {
    keys.insert(keys.end(), {"choices", "label", "label_form"});
  }
  for (const std::string& key : root.columns()) {
    if (holds(keys, ascii_lower(trim(key)))) continue;
    root.refuse(fmt::format("unknown key \"{}\"; the keys of a task with {} are: {}", key,
                            generates ? "answers" : "choices", join(keys, ", ")));
  }
}

std::string optional_text(const Record& root, std::string_view key) {
  return root.has(key) ? root.text(key) : "";
}

ChoiceRules choice_rules(const Record& root) {
  ChoiceRules rules{.label_column = root.text("label")};
  if (root.is_list("choices")) {
    for (const Record& choice : root.items("choices")) rules.templates.emplace_back(choice);
    if (rules.templates.size() < 2) root.at("choices").refuse("list at least two choices");
  } else {
    rules.list_column = root.text("choices");
  }
  if (const std::optional<Record> form = root.find("label_form")) {
    rules.label_form = static_cast<LabelForm>(one_of(*form, {"index", "number", "letter", "text"}));
  }
  return rules;
}

ReplyRules reply_rules(const Record& root) {
  ReplyRules rules{.answer_prefix = optional_text(root, "answer_prefix")};
  if (const std::optional<Record> cap = root.find("max_new_tokens")) {
    if (cap->integer() < 1 || cap->integer() > kMaxNewTokens) {
      cap->refuse(fmt::format("it must be from 1 to {}", kMaxNewTokens));
    }
    rules.max_new_tokens = static_cast<int>(cap->integer());
  }
  if (const std::optional<Record> stop = root.find("stop")) {
    rules.stop_strings = stop->one_or_more_texts();
  }
  return rules;
}

void put_first(const Record& chosen, std::vector<MetricDescription>& metrics) {
  std::vector<std::string> names = names_in(metrics);
  const auto metric = metrics.begin() + one_of(chosen, names);
  std::rotate(metrics.begin(), metric, metric + 1);
}

}  // namespace

TextTemplate::TextTemplate(const Record& source) {
  const std::string text = source.text();
  std::string_view rest = text;
  if (rest.find("{%") != std::string_view::npos) {
    source.refuse("a template has no {% statements %}, only {{column}}");
  }
  for (size_t open = rest.find("{{"); open != std::string_view::npos; open = rest.find("{{")) {
    while (rest.substr(open).starts_with("{{{")) ++open;
    const size_t close = rest.find("}}", open);
    if (close == std::string_view::npos) source.refuse("a {{ has no }}");
    const std::string_view column = trim(rest.substr(open + 2, close - open - 2));
    if (column.empty()) source.refuse("a {{ }} names no column");
    if (columns_.size() == kMaxColumnsNamed) {
      source.refuse(
          fmt::format("it names a column more than the limit of {} times", kMaxColumnsNamed));
    }
    texts_before_.emplace_back(rest.substr(0, open));
    columns_.emplace_back(column);
    rest.remove_prefix(close + 2);
  }
  last_text_ = rest;
}

std::string TextTemplate::fill(const Record& record) const {
  std::string filled;
  for (size_t i = 0; i < columns_.size(); ++i) {
    const Record value = record.at(columns_[i]);
    if (is_conversation(value)) {
      value.refuse(
          "this is a conversation, which a template cannot word; run it with --tasks "
          "prompts:file=" +
          record.origin().file);
    }
    filled.append(texts_before_[i]).append(value.text());
  }
  filled += last_text_;
  for (size_t i = 0; i <= columns_.size(); ++i) {
    refuse_single_braces(i < columns_.size() ? texts_before_[i] : last_text_, record);
  }
  return filled;
}

Description read_description(const std::filesystem::path& file) {
  const std::vector<Record> values = read_records({file}, {.format = RecordFormat::kJson});
  if (values.size() > 1) {
    values[1].refuse("a task's description is one JSON object, whose `data` names the records");
  }
  const Record& root = values[0];
  if (root.has("choices") == root.has("answers")) {
    root.refuse("give either `choices`, for multiple choice, or `answers`, for generation");
  }
  refuse_unknown_keys(root, root.has("answers"));

  Description description{.data = file.parent_path() / root.text("data"),
                          .instruction = optional_text(root, "instruction"),
                          .prompt = TextTemplate(root.at("prompt"))};
  if (root.has("examples")) description.examples = file.parent_path() / root.text("examples");
  if (root.has("context")) description.context = TextTemplate(root.at("context"));
  if (description.prompt.columns().empty() &&
      description.context.value_or(TextTemplate()).columns().empty()) {
    root.at("prompt").refuse("it is the same for every record; write a column as {{name}}");
  }
  if (root.has("choices")) {
    description.choices = choice_rules(root);
    description.metrics = choice_metrics(ChoiceScoring::kAccAndNorm);
  } else {
    description.answers_column = root.text("answers");
    description.reply = reply_rules(root);
    description.metrics = reply_metrics();
    if (ascii_lower(trim(optional_text(root, "metric"))) == math_metrics()[0].name) {
      description.reply.score = score_as_math;
      description.metrics = math_metrics();
    }
  }
  if (root.has("metric")) put_first(root.at("metric"), description.metrics);
  return description;
}

}  // namespace kvstress
