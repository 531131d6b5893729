// How much a cache may hold, and when that applies.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kvstress {

enum class Regime { kStreaming, kBeforeQuestion, kAfterQuestion };
inline constexpr std::array kAllRegimes = {Regime::kStreaming, Regime::kBeforeQuestion,
                                           Regime::kAfterQuestion};

Regime parse_regime(std::string_view name);
std::string to_string(Regime regime);

// Entries per KV head: `20%` (kept), `5x` (the same) or `256t`. Shares are exact fractions.
class Budget {
 public:
  explicit Budget(std::string_view text);

  // As typed.
  const std::string& text() const { return text_; }
  // The share kept, in (0, 1]; nothing for a count of entries.
  std::optional<double> share() const;
  // A share of `tokens`, rounded down to at least 1; or the count, whatever `tokens` is.
  int entries(int tokens) const;

 private:
  std::string text_;
  int64_t numerator_ = 0;
  std::optional<int64_t> denominator_;  // None for a count of entries.
};

}  // namespace kvstress
