#include "tasks/probes/code_records.h"

#include <fmt/core.h>

namespace kvstress {

Exchange ask_for_code(const std::string& owner, const std::string& code) {
  return {.question = fmt::format("What is the code of {}?", owner),
          .answer_prefix = fmt::format("Here is the code of {}: \"", owner),
          .answer = code,
          .gold_reply = code + "\"."};
}

Probe draw_code_records(std::span<const std::string> owners, const ValueKind& kind,
                        const Depth& depth, Rng& rng) {
  Probe probe;
  std::vector<std::string> codes;
  for (const std::string& owner : owners) {
    const Exchange record = ask_for_code(owner, kind.draw_another(rng, codes));
    const bool asked = probe.needles.empty();
    probe.needles.push_back({record.answer_prefix + record.gold_reply, record.answer,
                             asked ? depth.draw(rng) : rng.fraction()});
    if (!asked) continue;
    probe.question = record.question;
    probe.answer_prefix = record.answer_prefix;
    probe.answers = {record.answer};
  }
  return probe;
}

}  // namespace kvstress
