#include "tokenizer/chat.h"

#include <algorithm>
#include <set>

#include "common/digest.h"
#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "common/unicode.h"
#include "tokenizer/borrowed.h"
#include "tokenizer/jinja/builtins.h"
#include "tokenizer/jinja/template.h"
#include "tokenizer/settings.h"

namespace kvstress {
namespace {

using jinja::Value;

constexpr std::string_view kBlankLine = "\n\n";
constexpr size_t kNowhere = TracedText::kNowhere;

TracedText last_message(const PromptText& prompt) {
  TracedText text(prompt.context, TextOrigin::kContext);
  text.append(prompt.question, TextOrigin::kQuestion);
  return text;
}

bool is_blank(std::string_view text) { return start_of_trailing(text, is_python_space) == 0; }

std::string_view without_trailing_space(std::string_view text) {
  return text.substr(0, start_of_trailing(text, is_python_space));
}

// Where the question's part starts, if the text holds anything of the last message.
size_t find_seam(const TracedText& text) {
  const size_t context_end = text.last_from(TextOrigin::kContext);
  return context_end != kNowhere ? context_end + 1 : text.first_from(TextOrigin::kQuestion);
}

}  // namespace

class PromptFormat::Template {
 public:
  Template(const TemplateSource& source, const Tokenizer& tokenizer, bool thinking,
           bool is_borrowed)
      : source_(source),
        tokenizer_(tokenizer),
        thinking_(thinking),
        digest_(sha256(source.text)),
        program_(is_borrowed ? std::nullopt
                             : std::optional(jinja::parse(source.text, source.name))),
        variables_{{"tools", Value::none()},
                   {"documents", Value::none()},
                   {"enable_thinking", Value(thinking)},
                   {"strftime_now", jinja::fixed_clock(kTemplateDate)}} {
    for (const auto& token : tokenizer.named_tokens()) {
      variables_.push_back({token.name, Value::text(token.text)});
    }
    continues_replies_ = shows({{"user", TracedText("question", TextOrigin::kQuestion)},
                                {"assistant", TracedText("reply", TextOrigin::kData)}},
                               false);
    has_system_role_ = shows_system_message(/*before_reply=*/false);
    keeps_system_role_ = continues_replies_ ? shows_system_message(true) : has_system_role_;
  }

  const std::string& digest() const { return digest_; }

  TracedText lay_out(const PromptText& prompt) const {
    const bool has_role = prompt.answer_prefix.empty() ? has_system_role_ : keeps_system_role_;
    std::vector<ChatMessage> messages;
    if (prompt.system && has_role) {
      messages.push_back({"system", TracedText(*prompt.system, TextOrigin::kData)});
    }
    for (const ChatTurn& turn : prompt.turns) {
      messages.push_back({"user", TracedText(turn.user, TextOrigin::kData)});
      messages.push_back({"assistant", TracedText(turn.assistant, TextOrigin::kData)});
    }
    messages.push_back({"user", last_message(prompt)});
    if (prompt.system && !prompt.system->empty() && !has_role) {
      TracedText first(*prompt.system + std::string(kBlankLine), TextOrigin::kData);
      first.append(messages.front().content);
      messages.front().content = std::move(first);
    }
    TracedText text = render_with_prefix(std::move(messages), prompt.answer_prefix);
    const size_t context_end = text.last_from(TextOrigin::kContext);
    const size_t question_begin = text.first_from(TextOrigin::kQuestion);
    if ((context_end == kNowhere && !is_blank(prompt.context)) ||
        (question_begin == kNowhere && !is_blank(prompt.question))) {
      throw Error("{}: the template does not print the user's message", source_.name);
    }
    if (context_end != kNowhere && question_begin < context_end) {
      throw Error("{}: the template prints the user's message twice", source_.name);
    }
    return text;
  }

  // The special token that the template puts after a reply.
  std::optional<int> end_of_turn(const Tokenizer& tokenizer) const {
    const TracedText text = try_render({{"user", TracedText("question", TextOrigin::kData)},
                                        {"assistant", TracedText("reply", TextOrigin::kContext)}},
                                       false);
    const size_t reply_end = find_seam(text);
    if (reply_end == kNowhere) return std::nullopt;
    for (const int id :
         tokenizer.encode(text.slice(reply_end, text.size()), TextPosition::kContinuation)) {
      if (tokenizer.is_special(id)) return id;
      if (!is_blank(tokenizer.decode(std::span(&id, 1)))) break;
    }
    return std::nullopt;
  }

  // From the end of a reply to the end of the next one's answer prefix.
  TracedText between_replies(std::string_view question, std::string_view answer_prefix) const {
    const TracedText text =
        render_with_prefix({{"user", TracedText("question", TextOrigin::kData)},
                            {"assistant", TracedText("reply", TextOrigin::kContext)},
                            {"user", TracedText(question, TextOrigin::kQuestion)}},
                           answer_prefix);
    const size_t reply_last = text.last_from(TextOrigin::kContext);
    if (reply_last == kNowhere)
      throw Error("{}: the template does not print earlier turns", source_.name);
    return text.slice(reply_last + 1, text.size());
  }

 private:
  TracedText render(const std::vector<ChatMessage>& messages, bool add_generation_prompt) const {
    if (!program_) {
      const std::optional<TracedText> text = tokenizer_fallback.render(
          {source_, tokenizer_, messages, add_generation_prompt, thinking_});
      if (!text) throw jinja::Raised("{}: the template refuses the conversation", source_.name);
      return *text;
    }
    std::vector<Value> list = list_of(messages, [](const ChatMessage& message) {
      return Value::dict({{Value::text("role"), Value::text(message.role)},
                          {Value::text("content"), Value(message.content)}});
    });
    std::vector<jinja::Named> variables = variables_;
    variables.push_back({"messages", Value::list(std::move(list))});
    variables.push_back({"add_generation_prompt", Value(add_generation_prompt)});
    return jinja::render(*program_, variables);
  }

  // The prefix starts an assistant's message, as with transformers' `continue_final_message`: a
  // template may head, space or trim a message otherwise than its generation prompt does. A tag
  // shows where the message ends, and the tag's last space whether the template trims.
  TracedText render_with_prefix(std::vector<ChatMessage> messages, std::string_view prefix) const {
    constexpr std::string_view kTag = "CONTINUE_FINAL_MESSAGE_TAG ";
    if (!prefix.empty() && continues_replies_) {
      messages.push_back(
          {"assistant", TracedText(std::string(prefix).append(kTag), TextOrigin::kData)});
      const TracedText text = render(messages, false);
      messages.pop_back();
      const std::string_view bytes = text.bytes();
      const size_t tag = bytes.rfind(trim(kTag));
      const std::string_view trimmed = without_trailing_space(bytes.substr(0, tag));
      const std::string_view words = prefix.substr(end_of_leading(prefix, is_python_space));
      if (tag != kNowhere && trimmed.ends_with(without_trailing_space(words))) {
        return text.slice(0, bytes.substr(tag).starts_with(kTag) ? tag : trimmed.size());
      }
    }
    // Where transformers fails, as the template drops a reply or a part of it, the prefix is kept.
    TracedText text = render(messages, true);
    text.append(prefix, TextOrigin::kData);
    return text;
  }

  // Empty if the template refuses the conversation.
  TracedText try_render(const std::vector<ChatMessage>& messages,
                        bool add_generation_prompt) const {
    try {
      return render(messages, add_generation_prompt);
    } catch (const jinja::Raised&) {
      return {};
    }
  }

  // Whether the text has both the question and the data.
  bool shows(const std::vector<ChatMessage>& messages, bool add_generation_prompt) const {
    const TracedText text = try_render(messages, add_generation_prompt);
    return text.first_from(TextOrigin::kData) != kNowhere &&
           text.first_from(TextOrigin::kQuestion) != kNowhere;
  }

  // Mistral v0.2 raises an exception on a system message, and others drop it without a word: some
  // only when the user's message is not the last.
  bool shows_system_message(bool before_reply) const {
    std::vector<ChatMessage> messages = {{"system", TracedText("rule", TextOrigin::kData)},
                                         {"user", TracedText("question", TextOrigin::kQuestion)}};
    if (before_reply) messages.push_back({"assistant", TracedText("reply", TextOrigin::kContext)});
    return shows(messages, !before_reply);
  }

  TemplateSource source_;
  Tokenizer tokenizer_;
  bool thinking_;
  std::string digest_;
  std::optional<jinja::Program> program_;  // Without it, transformers renders the source.
  std::vector<jinja::Named> variables_;
  bool continues_replies_ = false;
  bool has_system_role_ = false;
  bool keeps_system_role_ = false;  // With an answer prefix.
};

PromptFormat::PromptFormat(Tokenizer tokenizer)
    : tokenizer_(std::move(tokenizer)), stop_ids_(tokenizer_.eos_ids()) {}

PromptFormat::PromptFormat(Tokenizer tokenizer, const std::filesystem::path& folder,
                           ChatOptions options)
    : PromptFormat(std::move(tokenizer)) {
  if (options.mode == ChatMode::kOff) return;
  const std::optional<TemplateSource> source = read_chat_template(folder);
  if (!source) {
    if (options.mode == ChatMode::kAuto) return;
    throw Error("{} has no chat template; use --chat off or auto", folder.string());
  }
  std::set<int> ids(stop_ids_.begin(), stop_ids_.end());
  const auto open = [&](bool is_borrowed) {
    const auto with_thinking = [&](bool thinking) {
      return std::make_shared<const Template>(*source, tokenizer_, thinking, is_borrowed);
    };
    template_ = with_thinking(options.thinking);
    without_thinking_ = options.thinking ? with_thinking(false) : template_;
    encode({.context = "context", .question = "question"});  // A fault shows before any work.
    if (const std::optional<int> id = template_->end_of_turn(tokenizer_)) ids.insert(*id);
  };
  try {
    try {
      open(/*is_borrowed=*/false);
    } catch (const Error& error) {
      if (tokenizer_fallback.render == nullptr) throw;
      within(error.what(), [&] { open(/*is_borrowed=*/true); });
    }
  } catch (const Error& error) {
    throw Error("{} (--chat off runs without the template)", error.what());
  }
  stop_ids_.assign(ids.begin(), ids.end());
}

PromptFormat PromptFormat::without_thinking() const {
  PromptFormat format = *this;
  format.template_ = without_thinking_;
  return format;
}

TracedText PromptFormat::lay_out(const PromptText& prompt) const {
  if (template_) return template_->lay_out(prompt);
  TracedText text;
  const auto add_paragraph = [&](const std::string& paragraph) {
    text.append(paragraph, TextOrigin::kData);
    text.append(kBlankLine, TextOrigin::kData);
  };
  if (prompt.system && !prompt.system->empty()) add_paragraph(*prompt.system);
  for (const ChatTurn& turn : prompt.turns) add_paragraph(turn.user + turn.assistant);
  text.append(last_message(prompt));
  text.append(prompt.answer_prefix, TextOrigin::kData);
  return text;
}

PromptIds PromptFormat::encode(const PromptText& prompt) const {
  const TracedText text = lay_out(prompt);
  size_t seam = find_seam(text);
  if (seam == kNowhere) {
    // The message is empty, or trimmed away. It would have started where one that is not starts.
    PromptText filled = prompt;
    filled.context.clear();
    filled.question = "question";
    seam = std::min(find_seam(lay_out(filled)), text.size());
  }
  return {tokenizer_.encode_with_prefix(text.slice(0, seam)),
          tokenizer_.encode(text.slice(seam, text.size()),
                            seam == 0 ? TextPosition::kStart : TextPosition::kContinuation)};
}

std::vector<int> PromptFormat::encode_next_turn(std::string_view rest_of_reply,
                                                std::string_view question,
                                                std::string_view answer_prefix) const {
  TracedText text(rest_of_reply, TextOrigin::kData);
  if (template_) {
    text.append(template_->between_replies(question, answer_prefix));
  } else {
    text.append(std::string(kBlankLine).append(question), TextOrigin::kData);
    text.append(answer_prefix, TextOrigin::kData);
  }
  return tokenizer_.encode(text, TextPosition::kContinuation);
}

std::string PromptFormat::render(const PromptText& prompt) const { return lay_out(prompt).bytes(); }

TokenPair PromptFormat::encode_pair(const PromptText& prompt, std::string_view continuation) const {
  return tokenizer_.encode_pair(lay_out(prompt), continuation);
}

std::string PromptFormat::template_digest() const { return template_ ? template_->digest() : ""; }

}  // namespace kvstress
