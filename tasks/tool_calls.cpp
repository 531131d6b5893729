#include "tasks/tool_calls.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "common/error.h"
#include "common/json.h"
#include "common/text.h"
#include "datasets/read/formats.h"

namespace kvstress {
namespace {

struct CallMarks {
  std::string_view opening;
  std::string_view closing;  // May be empty.
};
constexpr CallMarks kHermesMarks = {"<tool_call>", "</tool_call>"};  // Also Qwen, GLM and SmolLM.
constexpr CallMarks kGemmaMarks = {"<|tool_call>", "<tool_call|>"};
constexpr CallMarks kHarmonyMarks = {"to=functions.", ""};  // gpt-oss
constexpr std::array<CallMarks, 8> kCallMarks = {{
    kHermesMarks,
    kGemmaMarks,
    kHarmonyMarks,
    {"<|python_tag|>", ""},                        // Llama 3
    {"<|python_start|>", "<|python_end|>"},        // Llama 4
    {"[TOOL_CALLS]", ""},                          // Mistral
    {"<|tool_call_start|>", "<|tool_call_end|>"},  // LFM
    {"<function_calls>", "</function_calls>"},     // OLMo
}};
constexpr std::string_view kGemmaQuote = "<|\"|>";
constexpr std::string_view kMistralId = "[CALL_ID]";
constexpr std::string_view kMistralArguments = "[ARGS]";
constexpr std::string_view kFunctionTag = "<function=";
constexpr std::string_view kSpaces = " \t\r\n";

// Null if the text does not start with an opening.
const CallMarks* marks_opening(std::string_view text) {
  const auto* found = std::ranges::find_if(
      kCallMarks, [&](const CallMarks& marks) { return text.starts_with(marks.opening); });
  return found == kCallMarks.end() ? nullptr : found;
}

std::string_view after_any_of(std::string_view text, std::string_view skipped) {
  return text.substr(std::min(text.find_first_not_of(skipped), text.size()));
}

// OpenAI allows these characters in a tool's name, and other interfaces a full stop.
std::string_view name_opening(std::string_view text) {
  const auto* end = std::ranges::find_if_not(
      text, [](char c) { return is_ascii_letter_or_digit(c) || c == '_' || c == '-' || c == '.'; });
  return text.substr(0, end - text.begin());
}

// Whether text without a mark is meant as a call.
bool opens_call(std::string_view text) {
  if (text.starts_with('[')) text = after_any_of(text.substr(1), kSpaces);
  const std::string_view name = name_opening(text);
  const std::string_view next = text.substr(name.size());
  return next.starts_with('{') || (!name.empty() && next.starts_with('(')) ||
         text.starts_with(kFunctionTag);
}

// Each reader throws an Error where the syntax is broken, as parse_json() does.
class CallReader {
 public:
  explicit CallReader(std::string_view answer) : rest_(answer) {}

  void read_marked(std::vector<ToolCall>& calls) {
    while (!rest_.empty()) {
      const CallMarks* marks = marks_opening(rest_);
      rest_.remove_prefix(marks == nullptr ? 1 : marks->opening.size());
      if (marks == nullptr) continue;
      if (marks->opening == kHarmonyMarks.opening) {
        calls.push_back(harmony_call());
      } else if (marks->opening == kGemmaMarks.opening) {
        calls.push_back(gemma_call());
      } else {
        read_series(calls);
      }
      require_end(marks->closing);
    }
  }

  void read_unmarked(std::vector<ToolCall>& calls) {
    for (skip_spaces(); !rest_.empty(); skip_spaces()) {
      if (opens_call(rest_)) {
        read_series(calls);
        require_end("");
      }
      rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    }
  }

 private:
  static void require(bool holds) {
    if (!holds) throw Error("a tool call is broken");
  }

  void skip_spaces() { rest_ = after_any_of(rest_, kSpaces); }

  bool take(std::string_view word) {
    const std::string_view next = after_any_of(rest_, kSpaces);
    if (next.starts_with(word)) rest_ = next.substr(word.size());
    return next.starts_with(word);
  }

  std::string_view take_bytes(size_t count) {
    require(count <= rest_.size());
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  std::string take_until(std::string_view end) {
    const std::string_view text = take_bytes(rest_.find(end));
    rest_.remove_prefix(end.size());
    return std::string(text);
  }

  std::string take_name() {
    skip_spaces();
    require(!name_opening(rest_).empty());
    return std::string(take_bytes(name_opening(rest_).size()));
  }

  // All of a value in brackets, or else up to the comma or bracket that follows it.
  std::string_view take_value() {
    skip_spaces();
    int depth = 0;
    char quote = 0;
    for (size_t at = 0; at < rest_.size(); ++at) {
      const char c = rest_[at];
      if (quote != 0) {
        if (c == quote) quote = 0;
        if (c == '\\') ++at;
      } else if (c == '"' || c == '\'') {
        quote = c;
      } else if (c == '{' || c == '[' || c == '(') {
        ++depth;
      } else if (c == '}' || c == ']' || c == ')' || c == ',') {
        if (depth == 0) return take_bytes(at);
        if (c != ',' && --depth == 0) return take_bytes(at + 1);
      }
    }
    return take_bytes(rest_.size());
  }

  // A stray bracket fails a server's parser too. A closing mark may be missing, or cut by the cap.
  void require_end(std::string_view closing) const {
    const std::string_view next = after_any_of(rest_, kSpaces);
    if (!closing.empty()) return require(next.starts_with(closing) || closing.starts_with(next));
    const bool ends_line = after_any_of(rest_, " \t\r").starts_with('\n');
    require(next.empty() || ends_line || next.starts_with('<') || marks_opening(next) != nullptr);
  }

  // Lists of calls and single ones, with a comma, a semicolon or only space between them.
  void read_series(std::vector<ToolCall>& calls) {
    for (;;) {
      if (!take("[")) {
        calls.push_back(call());
      } else if (!take("]")) {
        do calls.push_back(call());
        while (take(","));
        require(take("]"));
      }
      const std::string_view next = after_any_of(rest_, " \t\r\n,;");
      if (!opens_call(next)) return;
      rest_ = next;
    }
  }

  ToolCall call() {
    skip_spaces();
    if (rest_.starts_with('{')) return json_call(parse_json(take_value(), "a tool call"));
    if (take(kFunctionTag)) return tagged_call();
    std::string name = take_name();
    if (take("(")) return {std::move(name), keyword_arguments()};
    if (take(kMistralId)) take_name();
    // A program that decodes without special tokens leaves only the name and the object.
    if (take(kMistralArguments) || rest_.starts_with('{')) return {name, object_in(take_value())};
    std::string members;  // GLM's
    while (take("<arg_key>")) {
      const std::string key = take_until("</arg_key>");
      require(take("<arg_value>"));
      add_member(members, key, take_until("</arg_value>"));
    }
    require(after_any_of(rest_, kSpaces).starts_with(kHermesMarks.closing));
    return {std::move(name), object_in('{' + members + '}')};
  }

  // Also OpenAI's form, which wraps the call and has its arguments as a string.
  static ToolCall json_call(const Json& json) {
    const Json& call = json.contains("function") ? json["function"] : json;
    require(call.contains("name") && call["name"].is_string());
    const char* key = call.contains("arguments") ? "arguments" : "parameters";
    if (!call.contains(key)) return {call["name"], "{}"};
    const Json& given = call[key];
    return {call["name"],
            object_in(given.is_string() ? given.get<std::string>() : dump_json(given))};
  }

  // Qwen3-Coder's, with a tag for each parameter, or Llama 3.1's, with an object.
  ToolCall tagged_call() {
    std::string name = take_name();
    require(take(">"));
    const bool has_object = after_any_of(rest_, kSpaces).starts_with('{');
    std::string members;
    while (take("<parameter=")) {
      const std::string key = take_until(">");
      add_member(members, key, trim(take_until("</parameter>")));
    }
    ToolCall call{std::move(name), {}};
    call.arguments = has_object ? object_in(take_value()) : object_in('{' + members + '}');
    require(take("</function>"));
    return call;
  }

  // Python's, after the bracket. Arguments without a name fit no schema.
  std::string keyword_arguments() {
    std::string members;
    while (!take(")")) {
      const std::string key = take_name();
      require(take("="));
      const std::optional<Json> value = parse_printed_value(fmt::format("[{}]", take_value()));
      require(value && value->size() == 1);
      add_member(members, key, value->front());
      require(take(",") || after_any_of(rest_, kSpaces).starts_with(')'));
    }
    return object_in('{' + members + '}');
  }

  // The name is followed by a header, whose parts come in any order.
  ToolCall harmony_call() {
    std::string name = take_name();
    take_bytes(rest_.find_first_of("{\n"));
    return {std::move(name), object_in(take_value())};
  }

  // As JSON, but its keys are bare, and a token of its own stands for the quotation mark.
  ToolCall gemma_call() {
    require(take("call:"));
    std::string name = take_name();
    std::string json;
    while (!rest_.empty() && !rest_.starts_with(kGemmaMarks.closing)) {
      if (rest_.starts_with(kGemmaQuote)) {
        take(kGemmaQuote);
        json += dump_json(take_until(kGemmaQuote));
        continue;
      }
      const std::string word(take_bytes(std::max<size_t>(1, name_opening(rest_).size())));
      json += rest_.starts_with(':') && !name_opening(word).empty() ? dump_json(word) : word;
    }
    return {std::move(name), object_in(json)};
  }

  // As text, so that parse_json() refuses a key that has two values.
  static void add_member(std::string& members, const std::string& key, const Json& value) {
    members += fmt::format("{}{}:{}", members.empty() ? "" : ",", dump_json(key), dump_json(value));
  }

  static std::string object_in(std::string_view text) {
    const Json json = parse_json(text, "a tool call's arguments");
    require(json.is_object());
    return dump_json(json);
  }

  std::string_view rest_;
};

}  // namespace

ToolCalls parse_tool_calls(std::string_view answer) {
  const bool has_marks = std::ranges::any_of(kCallMarks, [&](const CallMarks& marks) {
    return answer.find(marks.opening) != answer.npos;
  });
  ToolCalls found;
  CallReader reader(answer);
  try {
    has_marks ? reader.read_marked(found.calls) : reader.read_unmarked(found.calls);
  } catch (const Error&) {
    found.is_broken = true;
  }
  return found;
}

std::string write_tool_call(const ToolCall& call) {
  // Text that is not an object goes in as a string, so that it cannot close the call.
  const bool is_object = trim(call.arguments).starts_with('{') && Json::accept(call.arguments);
  return fmt::format(R"({}{{"name": {}, "arguments": {}}}{})", kHermesMarks.opening,
                     dump_json(call.name), is_object ? call.arguments : dump_json(call.arguments),
                     kHermesMarks.closing);
}

const std::vector<std::string>& tool_call_marks() {
  static const std::vector<std::string> kMarks = [] {
    std::vector<std::string> all = {std::string(kGemmaQuote), std::string(kMistralId),
                                    std::string(kMistralArguments)};
    for (const CallMarks& marks : kCallMarks) {
      all.emplace_back(marks.opening);
      if (!marks.closing.empty()) all.emplace_back(marks.closing);
    }
    return all;
  }();
  return kMarks;
}

}  // namespace kvstress
