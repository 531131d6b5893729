#include "evaluator/runners/server/grading.h"

#include <algorithm>
#include <cmath>

#include "common/error.h"
#include "common/lists.h"
#include "evaluator/runners/server/examiner.h"
#include "tasks/metrics/graded.h"

namespace kvstress {
namespace {

size_t longest_list(std::span<const ServerToken> tokens) {
  size_t longest = 0;
  for (const ServerToken& token : tokens) longest = std::max(longest, token.top.size());
  return longest;
}

// A mean over made-up numbers could pass a gate.
void check_tokens(const ServerReply& reply, const Examination& examination) {
  constexpr double kMostProbability = 1.05;  // A server may round to 8 bits.
  if (reply.tokens.empty() && (reply.said.text.empty() || reply.is_from_llama_cpp)) return;
  if (examination.needs_lists && longest_list(reply.tokens) < 2) {
    throw Error("{} needs lists of the most probable tokens, and the server gives none",
                kKlDivergence);
  }
  if (examination.needs_tokens && reply.tokens.empty()) {
    throw Error("{} needs a reply's tokens, and the server gives no ids or log-probabilities",
                kTopTokenAgreement);
  }
  for (const ServerToken& token : reply.tokens) {
    double sum = 0;
    for (const ListedToken& listed : token.top) sum += std::exp(listed.logprob);
    if (sum > kMostProbability) {
      throw Error("the server's log-probabilities are none: those of one list sum to {:.3g}", sum);
    }
  }
}

void check_against(const ServerReply& full, const ServerReply& own, const ServerQuery& query,
                   const Examination& examination) {
  // Our own count says little of such a prompt, so the servers must at least agree.
  if (query.tool_slack > 0 && full.read && own.read &&
      std::abs(*own.read - *full.read) > examination.endpoint.slack_tokens) {
    throw Error("the server read {} tokens of a conversation of which full read {}", *own.read,
                *full.read);
  }
  if (examination.needs_lists && longest_list(full.tokens) > 0 && longest_list(own.tokens) > 0 &&
      std::ranges::any_of(full.tokens, lists_ids) != std::ranges::any_of(own.tokens, lists_ids)) {
    throw Error(
        "one of this server and full lists tokens by id and the other by text, so their lists "
        "cannot be compared");
  }
}

// The tokens of all the turns' replies: the server's own if it gave them, or else ours.
struct SpokenTokens {
  std::vector<int> given;
  bool is_whole = true;
  std::vector<int> ours;

  SpokenTokens(const Transcript& transcript, const Tokenizer& tokenizer, const auto& hide) {
    for (const ServerReply& reply : transcript.replies) {
      const std::string text = hide(reply.said.text);
      is_whole = is_whole && !reply.ids.empty() && text == reply.said.text;
      given.insert(given.end(), reply.ids.begin(), reply.ids.end());
      const std::vector<int> ids = tokenizer.encode(text, TextPosition::kContinuation);
      ours.insert(ours.end(), ids.begin(), ids.end());
    }
  }
};

void add_reply_grades(Answer& answer, const Examination& examination, const Transcript& reference,
                      const Transcript& own) {
  SampleRecord& record = answer.record;
  std::vector<TokenScore>& scores = answer.responses.at(0).tokens;
  Shift shift;
  size_t full_length = 0;
  size_t own_length = 0;
  double shared = 0;
  int& unfollowed = answer.responses[0].unfollowed_tokens;
  bool has_same_text = true;
  for (size_t turn = 0; turn < own.replies.size(); ++turn) {
    const std::vector<ServerToken>& guide = reference.predictions[turn];
    const std::vector<ServerToken>& tokens = own.predictions[turn];
    for (size_t i = 0; i < tokens.size(); ++i) {
      shift.add(guide[i], tokens[i]);
      shared += shared_probability(guide[i], tokens[i]);
      scores.push_back({.divergence = static_cast<float>(least_divergence(guide[i], tokens[i])),
                        .same_top = guide[i].is_same_token(tokens[i])});
    }
    full_length = std::max(full_length, longest_list(guide));
    own_length = std::max(own_length, longest_list(tokens));
    const size_t all =
        std::max({tokens.size(), guide.size(), reference.replies[turn].tokens.size()});
    unfollowed += static_cast<int>(all - tokens.size());
    has_same_text &= own.replies[turn].said.text == reference.replies[turn].said.text;
  }
  record.reply_shift = shift.value().value_or(has_same_text ? 0 : 1);
  if (!examination.needs_tokens) return;
  if (unfollowed > 0) {
    record.warnings.emplace_back(
        "full's reply was followed only until the two parted, as this route cannot go on from "
        "given tokens");
  }
  if (!examination.needs_lists || scores.empty()) return;
  record.top_lists = TopLists{static_cast<int>(std::min(full_length, own_length)),
                              shared / static_cast<double>(scores.size())};
  record.warnings.push_back(
      fmt::format("{} is a lower bound, from the server's most probable tokens", kKlDivergence));
}

void add_forced_grades(Answer& answer, const Transcript& reference, const Transcript& own) {
  Response& response = answer.responses.at(0);
  Shift shift;
  for (size_t choice = 0; choice < own.forced.size(); ++choice) {
    ChoiceScore whole{.greedy = true};
    for (size_t i = 0; i < own.forced[choice].size(); ++i) {
      const ServerToken& token = own.forced[choice][i];
      if (!reference.forced.empty()) shift.add(reference.forced[choice][i], token);
      whole.loglikelihood += *token.logprob;
      whole.greedy &= *token.logprob >= token.top[0].logprob;
      if (!own.replies.empty())
        response.answer_tokens.push_back({.logprob = static_cast<float>(*token.logprob)});
    }
    if (!own.replies.empty()) continue;
    response.choices.push_back(whole);
    answer.record.loglikelihoods.push_back(whole.loglikelihood);
  }
  answer.record.forced_shift = shift.value();
}

std::string_view forced_subject(const Examination& examination) {
  return examination.queries.empty() ? "multiple choice" : kAnswerLogprob;
}

}  // namespace

Examination examination_of(const Sample& sample, const TaskSet& set, const Endpoint& endpoint,
                           const QuerySettings& settings, bool wants_answer, std::string place) {
  const auto measures = [&](const char* name) {
    return set.grading.follows_reply && find_named(set.metrics, name) != nullptr;
  };
  Examination examination{.endpoint = endpoint,
                          .settings = settings,
                          .place = std::move(place),
                          .forced = sample.scripts.at(0).choices(),
                          .needs_tokens = measures(kKlDivergence) || measures(kTopTokenAgreement),
                          .needs_lists = measures(kKlDivergence)};
  if (examination.forced.empty()) {
    examination.queries = queries_of(sample, endpoint, settings, examination.place);
  }
  for (ServerQuery& query : examination.queries) {
    if (set.grading.is_on()) query.listed = kLongestList;
  }
  if (set.thinks && wants_answer) {
    throw Error("{}: a server cannot be made to score {} after full's thoughts", examination.place,
                kAnswerLogprob);
  }
  if (set.grading.scores_answer && !set.thinks) {
    std::vector<int> answer = answer_ids(sample, settings.format);
    if (!answer.empty())
      examination.forced = {{sample.scripts.back().turns().back().prompt(), std::move(answer)}};
    examination.may_skip_forced = !wants_answer;
  }
  if (!examination.forced.empty() && !examination.may_skip_forced &&
      endpoint.api != ServerApi::kIds) {
    throw Error("endpoint {}, {}: {} needs the log-probabilities of given tokens, and so api=ids",
                endpoint.name, examination.place, forced_subject(examination));
  }
  return examination;
}

Transcript examine(ServerClient& client, const Examination& examination,
                   const Transcript* reference) {
  const std::string where = place_at(examination.endpoint, examination.place);
  Examiner examiner(client, examination.settings, examination.place);
  Transcript transcript;
  for (const ServerQuery& query : examination.queries) {
    const size_t turn = transcript.replies.size();
    const ServerReply& reply = transcript.replies.emplace_back(examiner.ask(query));
    if (reply.is_blank) transcript.warnings = {"the reply is empty"};
    within(where, [&] {
      if (query.listed > 1) check_tokens(reply, examination);
      if (reference != nullptr) check_against(reference->replies[turn], reply, query, examination);
    });
    if (reference == nullptr) {
      transcript.predictions.push_back(examination.needs_tokens ? examiner.tokens_of(query, reply)
                                                                : reply.tokens);
    } else {
      const std::vector<ServerToken>& guide = reference->predictions[turn];
      transcript.predictions.push_back(examination.needs_tokens
                                           ? examiner.follow(query, reply, guide)
                                           : up_to_parting(reply.tokens, guide));
    }
  }
  for (const Choice& choice : examination.forced) {
    std::optional<std::vector<ServerToken>> tokens = examiner.score(choice);
    within(where, [&] {
      if (tokens || examination.may_skip_forced) return;
      throw Error(
          "{} needs the log-probabilities of given tokens, and the server's `echo` has none",
          forced_subject(examination));
    });
    if (tokens) transcript.forced.push_back(std::move(*tokens));
  }
  if (examination.control) transcript.control_logprob = examiner.ask(*examination.control).logprob;
  transcript.models = examiner.models();
  add_all_new(transcript.warnings, examiner.warnings());
  return transcript;
}

void add_grades(Answer& answer, const Examination& examination, const Grading& grading,
                const Transcript& reference, const Transcript& own,
                const std::function<std::string(std::string_view)>& hide) {
  add_forced_grades(answer, reference, own);
  if (own.forced.size() < examination.forced.size()) {
    answer.record.warnings.push_back(
        fmt::format("there is no {}, as the endpoint gives no log-probabilities of given tokens",
                    kAnswerLogprob));
  }
  if (own.replies.empty()) return;
  add_reply_grades(answer, examination, reference, own);
  if (!grading.follows_reply) return;
  const Tokenizer& tokenizer = examination.settings.format.tokenizer();
  const SpokenTokens full(reference, tokenizer, hide);
  const SpokenTokens spoken(own, tokenizer, hide);
  answer.record.parting = full.is_whole && spoken.is_whole
                              ? parting_of(tokenizer, full.given, spoken.given)
                              : parting_of(tokenizer, full.ours, spoken.ours);
  answer.responses[0].is_same_reply = !answer.record.parting;
}

}  // namespace kvstress
