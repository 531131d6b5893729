#include "tasks/reply.h"

#include <algorithm>
#include <array>

#include "common/lists.h"
#include "common/text.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/traced_text.h"

namespace kvstress {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

struct ThinkBlock {
  std::string_view opening;
  std::string_view closing;
};
constexpr std::array<ThinkBlock, 6> kThinkBlocks = {{
    {"<think>", "</think>"},
    {"[THINK]", "[/THINK]"},                                            // Mistral
    {"<seed:think>", "</seed:think>"},                                  // Seed-OSS
    {"<|START_THINKING|>", "<|END_THINKING|>"},                         // Command
    {"<|channel>thought", "<channel|>"},                                // Gemma 4
    {"<|channel|>analysis<|message|>", "<|channel|>final<|message|>"},  // gpt-oss
}};

struct Mark {
  size_t begin;
  size_t end;
  bool opens;
};

std::vector<Mark> marks_in(std::string_view text) {
  std::vector<Mark> marks;
  const auto add = [&](std::string_view mark, bool opens) {
    for (size_t at = text.find(mark); at != kNowhere; at = text.find(mark, at + mark.size())) {
      marks.push_back({at, at + mark.size(), opens});
    }
  };
  for (const ThinkBlock& block : kThinkBlocks) {
    add(block.opening, true);
    add(block.closing, false);
  }
  // gpt-oss goes from its thoughts straight to a call, whose recipient belongs to the answer.
  size_t call = kNowhere;
  for (const std::string_view header :
       {"<|channel|>commentary to=", "<|channel|>analysis to=", "assistant to=functions."}) {
    if (const size_t at = text.find(header); at != kNowhere) {
      call = std::min(call, at + header.find("to="));
    }
  }
  if (call != kNowhere) marks.push_back({call, call, false});
  std::ranges::sort(marks, {}, &Mark::begin);
  return marks;
}

// The first line of an answer keeps its indentation.
size_t after_blank_lines(std::string_view text, size_t at) {
  const std::string_view space = text.substr(at, text.find_first_not_of(" \t\r\n", at) - at);
  const size_t newline = space.rfind('\n');
  return newline == kNowhere ? at : at + newline + 1;
}

bool is_part_of_a_mark(std::string_view token) {
  return !token.empty() && std::ranges::any_of(kThinkBlocks, [&](const ThinkBlock& block) {
    return block.opening.find(token) != kNowhere || block.closing.find(token) != kNowhere;
  });
}

std::string spelling(const Tokenizer& tokenizer, int id) {
  return tokenizer.decode(std::span(&id, 1), SpecialTokens::kKeep);
}

std::vector<std::string> special_tokens_in(const Tokenizer& tokenizer, std::string_view marks) {
  std::vector<std::string> tokens;
  for (const int id : tokenizer.encode(TracedText(marks), TextPosition::kContinuation)) {
    if (tokenizer.is_special(id)) add_new(tokens, spelling(tokenizer, id));
  }
  return tokens;
}

}  // namespace

ReplyForm reply_form(const Sample& sample, const Tokenizer& tokenizer) {
  const std::vector<std::vector<int>> questions = sample.scripts.at(0).questions();
  const std::vector<int> last_fed = questions.empty() ? std::vector<int>() : questions.back();
  return {sample.text.stop_strings,
          ends_in_thoughts(tokenizer.decode(last_fed, SpecialTokens::kKeep),
                           sample.text.answer_prefix)};
}

bool ends_in_thoughts(std::string_view prompt, std::string_view answer_prefix) {
  // Only the very end counts, as a question may speak of the marks.
  prompt = trim(prompt);
  if (prompt.ends_with(trim(answer_prefix))) prompt.remove_suffix(trim(answer_prefix).size());
  const bool is_open = std::ranges::any_of(
      kThinkBlocks, [&](const ThinkBlock& block) { return trim(prompt).ends_with(block.opening); });
  return parse_reply(answer_prefix, {.starts_in_thoughts = is_open}).ends_in_thoughts;
}

Reply parse_reply(std::string_view text, const ReplyForm& form) {
  const std::vector<Mark> marks = marks_in(text);
  bool thinks = form.starts_in_thoughts || !std::ranges::all_of(marks, &Mark::opens);
  size_t begin = 0;  // Of the answer so far.
  std::string_view before_thoughts;
  for (const Mark& mark : marks) {
    if (!thinks) {
      before_thoughts = text.substr(begin, mark.begin - begin);
      if (cut_at_stop(before_thoughts, form.stop_strings).size() < before_thoughts.size()) break;
    }
    thinks = mark.opens;
    if (!thinks) begin = after_blank_lines(text, mark.end);
  }
  if (thinks) return {std::string(text), std::string(before_thoughts), /*ends_in_thoughts=*/true};
  const std::string_view answer = cut_at_stop(text.substr(begin), form.stop_strings);
  return {.text = std::string(text.substr(0, begin + answer.size())),
          .answer = std::string(answer),
          .met_stop_string = begin + answer.size() < text.size()};
}

std::string outside_thoughts(std::string_view text, const ReplyForm& form) {
  const std::vector<Mark> marks = marks_in(text);
  if (marks.empty()) return std::string(form.starts_in_thoughts ? "" : text);
  std::string outside(text.substr(0, marks.front().opens ? marks.front().begin : 0));
  if (!marks.back().opens) outside += text.substr(marks.back().end);
  return outside;
}

Response response_to(std::span<const Reply> turns) {
  Response response;
  if (turns.empty()) return response;
  for (const Reply& turn : turns.first(turns.size() - 1)) response.earlier.push_back(turn.answer);
  response.text = turns.back().answer;
  response.tool_calls = parse_tool_calls(response.text);
  return response;
}

std::string join_thoughts(std::string_view thoughts, std::string_view answer) {
  std::string text = std::string(kThinkBlocks[0].opening).append(thoughts);
  return answer.empty() ? text : text.append(kThinkBlocks[0].closing).append(answer);
}

std::vector<std::string> special_thought_marks(const Tokenizer& tokenizer) {
  std::string marks;
  for (const ThinkBlock& block : kThinkBlocks) marks.append(block.opening).append(block.closing);
  std::vector<std::string> tokens = special_tokens_in(tokenizer, marks);
  std::erase_if(tokens, [](const std::string& token) { return !is_part_of_a_mark(token); });
  return tokens;
}

std::vector<std::string> special_call_marks(const Tokenizer& tokenizer) {
  std::vector<std::string> tokens = special_tokens_in(tokenizer, join(tool_call_marks(), ""));
  std::erase_if(tokens, [](const std::string& token) { return !holds(tool_call_marks(), token); });
  return tokens;
}

std::string decode_reply(const Tokenizer& tokenizer, std::span<const int> ids,
                         const std::vector<int>& stop_ids) {
  const bool stopped = !ids.empty() && holds(stop_ids, ids.back());
  std::vector<int> shown(ids.begin(), ids.end() - (stopped ? 1 : 0));
  std::erase_if(shown, [&](int id) {
    if (!tokenizer.is_special(id)) return false;
    const std::string token = spelling(tokenizer, id);
    return !is_part_of_a_mark(token) && !holds(tool_call_marks(), token);
  });
  return tokenizer.decode(shown, SpecialTokens::kKeep);
}

}  // namespace kvstress
