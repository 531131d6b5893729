// Which failures are worth another try, and how long to wait for it.
#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <optional>

#include "common/progress.h"
#include "common/text.h"
#include "datasets/net/http.h"

namespace kvstress {
namespace {

constexpr double kMaxBackoffSeconds = 8;
constexpr double kMaxAskedSeconds = 600;  // The Hub's rate-limit windows last five minutes.

// RateLimit looks like `"resolvers";r=0;t=55`: no requests remain, for 55 seconds.
std::optional<double> wait_asked_for(const HttpReply& reply) {
  for (const std::string& limit : split(reply.header("ratelimit"), ',')) {
    bool used_up = false;
    std::optional<double> seconds;
    for (const std::string& padded : split(limit, ';')) {
      const std::string_view part = trim(padded);
      used_up = used_up || part == "r=0";
      if (part.starts_with("t=")) seconds = parse_real(part.substr(2));
    }
    if (used_up && seconds) return *seconds + 1;  // `t` is rounded down.
  }
  const std::string after = reply.header("retry-after");
  if (const std::optional<double> seconds = parse_real(after)) return seconds;
  const time_t date = curl_getdate(after.c_str(), nullptr);
  if (date < 0) return std::nullopt;
  // By the server's own clock, if it tells it.
  const time_t now = curl_getdate(reply.header("date").c_str(), nullptr);
  return std::difftime(date, now < 0 ? std::time(nullptr) : now);
}

}  // namespace

bool is_temporary(const HttpReply& reply) {
  if (reply.fault != HttpReply::Fault::kNone) return reply.fault != HttpReply::Fault::kFinal;
  if (reply.header("x-error-code") == "TooBigContentError") return false;
  const int status = reply.status;
  return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

bool Retries::wait_after(const HttpReply& reply) {
  int allowed = client_.settings().retries;
  // Without any contact so far there is probably no network, which the user should hear at once.
  if (!client_.has_connected()) allowed = std::min(allowed, reply.timed_out ? 0 : 1);
  if (!is_temporary(reply) || failures_ >= allowed) return false;

  const double backoff = std::min(std::exp2(failures_), kMaxBackoffSeconds);
  const double seconds = std::max(wait_asked_for(reply).value_or(backoff), 1.0);
  if (seconds > kMaxAskedSeconds) {
    client_.settings().notice(
        fmt::format("{}: the server asks to come back in {}", what_, format_duration(seconds)));
    return false;
  }
  ++failures_;
  client_.settings().notice(fmt::format("{}: {}; trying again in {} ({} of {})", what_,
                                        reply.describe(), format_duration(seconds), failures_,
                                        allowed));
  client_.settings().wait(seconds);
  return true;
}

bool Retries::wait_out(const HttpReply& reply) {
  if (reply.status != 429) return wait_after(reply);
  // Each wait is as long as all before it, up to a minute.
  const double seconds =
      std::max(wait_asked_for(reply).value_or(0), std::clamp(limited_seconds_, 2.0, 60.0));
  if (limited_seconds_ >= kMaxAskedSeconds || seconds > kMaxAskedSeconds) return false;
  limited_seconds_ += seconds;
  client_.settings().notice(fmt::format("{}: the server limits its rate (HTTP 429); waiting {}",
                                        what_, format_duration(seconds)));
  client_.settings().wait(seconds);
  return true;
}

}  // namespace kvstress
