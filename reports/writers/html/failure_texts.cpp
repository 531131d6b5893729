#include "reports/writers/html/failure_texts.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"
#include "reports/escape.h"
#include "reports/reply_marks.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

using Pieces = std::vector<TextPiece>;

constexpr size_t kReplyBytes = 4000;
constexpr size_t kAnswerBytes = 400;
constexpr size_t kMostAnswers = 12;

// As printable(), but lines stay lines.
std::string printable_lines(std::string_view text) {
  return join(list_of(split(text, '\n'), printable), "\n");
}

// The most that one piece may keep.
size_t share_of_piece(std::span<const TextPiece> pieces, size_t bytes) {
  constexpr size_t kLeast = 200;
  std::vector<size_t> sizes = list_of(pieces, [](const auto& piece) { return piece.text.size(); });
  std::ranges::sort(sizes);
  for (size_t i = 0; i < sizes.size(); ++i) {
    const size_t share = bytes / (sizes.size() - i);
    if (sizes[i] > share) return std::max(share, kLeast);
    bytes -= sizes[i];
  }
  return SIZE_MAX;
}

Pieces against_answer(const std::string& reply, std::span<const std::string> answers) {
  if (reply.empty()) return {{TextPiece::kNote, "an empty reply"}};
  constexpr std::array kKinds = {TextPiece::kPlain, TextPiece::kRight, TextPiece::kWrong,
                                 TextPiece::kMissing};  // In the order of Mark.
  const std::vector<MarkedText> marks = mark_reply(reply, answers);
  // Marking all of a reply points at nothing.
  if (marks.size() == 1) return {{TextPiece::kPlain, reply}};
  return list_of(marks, [&](const MarkedText& part) {
    return TextPiece{kKinds.at(static_cast<size_t>(part.mark)), part.text};
  });
}

Pieces from_parting(const std::string& shared, const std::string& rest) {
  return {{TextPiece::kPlain, shared},
          rest.empty() ? TextPiece{TextPiece::kNote, "the reply ends"}
                       : TextPiece{TextPiece::kParted, rest}};
}

Pieces choices_of(const SampleRecord& record) {
  std::vector<std::string> lines;
  for (size_t i = 0; i < record.loglikelihoods.size(); ++i)
    lines.push_back(fmt::format("choice {}: {:.2f}", i + 1, record.loglikelihoods[i]));
  return {{TextPiece::kPlain, join(lines, "\n")}};
}

// Empty pieces mean that there is nothing to show of that side.
struct ReplyPair {
  std::string heading;
  Pieces own;
  Pieces reference;
};

std::optional<std::string> output_of(const SampleRecord* record, size_t repeat) {
  if (record == nullptr) return std::nullopt;
  if (repeat < record->repeats.size()) return record->repeats[repeat].output;
  return repeat == 0 ? record->output : std::nullopt;
}

ReplyPair reply_pair(const FailedSample& failure, size_t repeat) {
  const SampleRecord& record = *failure.own;
  const std::optional<std::string> own = output_of(&record, repeat);
  const std::optional<std::string> other = output_of(failure.reference, repeat);
  if (own && other && *own != *other) {
    const size_t at = floor_character(*own, std::ranges::mismatch(*own, *other).in1 - own->begin());
    return {"The replies, marked from where they part",
            from_parting(own->substr(0, at), own->substr(at)),
            from_parting(own->substr(0, at), other->substr(at))};
  }
  // The run decoded only a few tokens of the cell's reply, or the two part in their thoughts.
  if (const std::optional<Parting>& parting = record.parting; parting && repeat == 0) {
    return {
        fmt::format("The replies around token {}, where they part", int64_t{parting->token} + 1),
        from_parting(parting->before, parting->own), from_parting(parting->before, parting->full)};
  }
  if (own) {
    return {other ? "The reply, which is the same in both" : "The reply",
            against_answer(*own, record.expected)};
  }
  if (!record.loglikelihoods.empty()) {
    return {"Log-likelihoods", choices_of(record),
            failure.reference == nullptr ? Pieces() : choices_of(*failure.reference)};
  }
  if (other && record.find_score(kSameReply) != nullptr)
    return {"The reply, which is the same in both", {{TextPiece::kPlain, *other}}};
  return {"The run holds no reply of this cell"};
}

Json reply_json(const SampleRecord& record, const Pieces& pieces, size_t repeat,
                const MetricDescription& metric, const char* tone_without_answer) {
  Json json = {{"who", printable(show_method(record.cell))},
               {"score", ""},
               {"tone", tone_without_answer},
               {"pieces", pieces_json(pieces, kReplyBytes)}};
  const Score* score = score_named(
      repeat < record.repeats.size() ? record.repeats[repeat].scores : record.scores, metric.name);
  if (score == nullptr || !metric.is_bounded() || metric.is_graded) return json;
  const double good = metric.higher_is_better ? score->value : 1 - score->value;
  json["score"] = good == 1 ? "right" : good == 0 ? "wrong" : "partly right";
  json["tone"] = good == 1 ? "safe" : good == 0 ? "loses" : "needs-samples";
  return json;
}

std::vector<std::string> facts_of(const FailedSample& failure, const MetricDescription& metric) {
  const SampleRecord& record = *failure.own;
  std::vector<std::string> facts = {metric.name + " " + show_number(failure.value, metric.kind)};
  if (failure.value_of_reference) {
    facts[0] += fmt::format(" against {}'s {}", record.reference,
                            show_number(*failure.value_of_reference, metric.kind));
  }
  if (record.needle_survival && record.cell.budget) {
    facts.push_back(fmt::format("needle {}, with {}% of the answer held",
                                name_of(fate_of(*record.needle_survival)),
                                show_share(record.needle_survival->answer)));
  }
  for (const char* name : {kKlDivergence, kWorstTokenKl}) {
    const Score* score = record.find_score(name);
    if (score == nullptr || metric.name == name) continue;
    facts.push_back(
        fmt::format("{} {}", name, show_number(score->value / score->weight, MetricKind::kRatio)));
  }
  if (record.hit_cap && !record.settled) facts.emplace_back("the reply met its cap");
  facts.insert(facts.end(), record.warnings.begin(), record.warnings.end());
  return list_of(facts, printable);
}

}  // namespace

Json pieces_json(std::span<const TextPiece> pieces, size_t bytes) {
  // Classes of page.css, in the order of TextPiece::Kind.
  constexpr std::array kStyles = {"plain",  "note",  "needle", "answer",
                                  "parted", "right", "wrong",  "missing"};
  const size_t most = share_of_piece(pieces, bytes);
  Json list = Json::array();
  for (const TextPiece& piece : pieces) {
    const std::string_view text = piece.text;
    if (text.empty()) continue;
    const char* style = kStyles.at(piece.kind);
    if (text.size() <= most) {
      list.push_back(Json::array({style, printable_lines(text)}));
      continue;
    }
    const size_t from = floor_character(text, most / 2);
    const size_t to = ceil_character(text, text.size() - most / 2);
    list.push_back(Json::array({style, printable_lines(text.substr(0, from)),
                                count_characters(text.substr(from, to - from)),
                                printable_lines(text.substr(to))}));
  }
  return list;
}

Json failure_json(const FailedSample& failure, const MetricDescription& metric) {
  const SampleRecord& record = *failure.own;
  const size_t repeat = telling_repeat(record, failure.reference, metric.name);
  ReplyPair pair = reply_pair(failure, repeat);
  if (!record.repeats.empty()) {
    pair.heading +=
        fmt::format(" (repeat {} of {}, which lost most)", repeat + 1, record.repeats.size());
  }
  Json replies = Json::array();
  if (failure.reference != nullptr && !pair.reference.empty())
    replies.push_back(reply_json(*failure.reference, pair.reference, repeat, metric, "safe"));
  if (!pair.own.empty()) replies.push_back(reply_json(record, pair.own, repeat, metric, "loses"));

  Json expected = Json::array();
  for (size_t i = 0; i < std::min(record.expected.size(), kMostAnswers + 1); ++i) {
    const TextPiece answer =
        i < kMostAnswers
            ? TextPiece{TextPiece::kPlain, record.expected[i]}
            : TextPiece{TextPiece::kNote, fmt::format("and {} more", record.expected.size() - i)};
    expected.push_back(pieces_json({&answer, 1}, kAnswerBytes));
  }
  return {{"sample", record.sample},
          {"title", show_sample(record.sample, record.item)},
          {"facts", facts_of(failure, metric)},
          {"expected", std::move(expected)},
          {"heading", pair.heading},
          {"replies", std::move(replies)},
          // Only the engine measures it, and only of a needle that `explain` can follow.
          {"explains", record.needle_survival.has_value()}};
}

}  // namespace kvstress
