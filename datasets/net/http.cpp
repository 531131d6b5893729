#include "datasets/net/http.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <ctime>
#include <exception>

#include "common/error.h"
#include "common/interruption.h"
#include "common/progress.h"
#include "common/text.h"

namespace kvstress {
namespace {

using Clock = std::chrono::steady_clock;
using Fault = HttpReply::Fault;

constexpr int kMaxRedirects = 10;
constexpr size_t kMaxErrorBodyBytes = 4096;
constexpr size_t kMaxHeaders = 1000;
// Whatever the stall limits are: a firewall that drops packets must not hold the user for long.
constexpr long kConnectSeconds = 10;

// The state of one request, which libcurl's callbacks share.
struct Exchange {
  CURL* curl;
  const HttpRequest& request;
  double stall_seconds;
  HttpReply reply;
  Clock::time_point started = Clock::now();
  Clock::time_point last_heard = started;
  bool stalled = false;
  bool ended_by_us = false;
  std::exception_ptr thrown;  // Exceptions must not pass through C.

  void take_header(std::string_view line) {
    if (line.starts_with("HTTP/")) reply.headers.clear();  // A proxy's reply may come first.
    const size_t colon = line.find(':');
    if (colon != std::string_view::npos && reply.headers.size() < kMaxHeaders) {
      reply.headers[ascii_lower(line.substr(0, colon))] = trim(line.substr(colon + 1));
    }
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    reply.status = static_cast<int>(status);
  }

  bool take_body(std::string_view bytes) {
    if (reply.ok() && request.sink) return request.sink(reply, bytes);
    if (reply.ok() && reply.body.size() + bytes.size() > request.max_body_bytes) {
      reply.fault = Fault::kFinal;
      reply.cause =
          "the reply is larger than " + format_bytes(static_cast<double>(request.max_body_bytes));
      return false;
    }
    if (reply.ok() || reply.body.size() < kMaxErrorBodyBytes) reply.body += bytes;
    return true;
  }
};

template <bool kIsHeader>
size_t on_bytes(char* data, size_t /*size*/, size_t count, void* state) {
  auto& exchange = *static_cast<Exchange*>(state);
  try {
    if constexpr (kIsHeader) {
      exchange.take_header({data, count});
    } else {
      exchange.ended_by_us = !exchange.take_body({data, count});
    }
  } catch (...) {
    exchange.thrown = std::current_exception();
  }
  exchange.last_heard = Clock::now();
  return exchange.thrown || exchange.ended_by_us ? 0 : count;
}

// libcurl's own low-speed limit takes whole seconds and averages over several.
int on_tick(void* state, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  auto& exchange = *static_cast<Exchange*>(state);
  try {
    check_interruption();
  } catch (...) {
    exchange.thrown = std::current_exception();
    return 1;
  }
  const std::optional<double> deadline = exchange.request.deadline_seconds;
  const std::chrono::duration<double> waited =
      Clock::now() - (deadline ? exchange.started : exchange.last_heard);
  exchange.stalled = waited.count() > deadline.value_or(exchange.stall_seconds);
  if (exchange.request.is_cancelled()) {
    exchange.reply.fault = Fault::kFinal;
    exchange.reply.cause = "cancelled";
    exchange.ended_by_us = true;
  }
  return exchange.stalled || exchange.ended_by_us ? 1 : 0;
}

Fault fault_of(CURLcode code, bool request_was_sent) {
  switch (code) {
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return Fault::kFinal;
    default:
      return request_was_sent ? Fault::kBroken : Fault::kUnreachable;
  }
}

CURL* new_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) throw Error("cannot start libcurl");
  return curl;
}

std::string url_part(const std::string& url, CURLUPart part, unsigned flags = 0) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  char* text = nullptr;
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK ||
      curl_url_get(parsed.get(), part, &text, flags) != CURLUE_OK) {
    return {};
  }
  const std::unique_ptr<char, void (*)(void*)> owned(text, curl_free);
  return text;
}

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

std::string HttpReply::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string HttpReply::describe() const {
  if (fault != Fault::kNone) return cause;
  std::string words = header("x-error-message");
  if (words.empty() && !trim(body).starts_with('<')) words = trim(body);
  const std::string code = header("x-error-code");
  return fmt::format("HTTP {}{}{}{}{}", status, code.empty() ? "" : " ", server_text(code),
                     words.empty() ? "" : ": ", server_text(words));
}

HttpClient::HttpClient(const DownloadSettings& settings, bool with_token)
    : settings_(settings), with_token_(with_token), curl_(nullptr, curl_easy_cleanup) {}

HttpReply HttpClient::send(const HttpRequest& request) {
  std::string url = request.url;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    if (origin_of(url).empty()) {
      return {.fault = Fault::kFinal, .cause = "the address is not an http or https URL"};
    }
    HttpReply reply = send_once(request, url);
    if (reply.fault != Fault::kNone || reply.redirect.empty()) return reply;
    if (!request.follows_redirects) return reply;
    if (request.metadata_only && origin_of(reply.redirect) != origin_of(url)) return reply;
    url = reply.redirect;
  }
  return {.fault = Fault::kFinal, .cause = fmt::format("more than {} redirects", kMaxRedirects)};
}

HttpReply HttpClient::send_once(const HttpRequest& request, const std::string& url) {
  if (!curl_) curl_.reset(new_handle());
  CURL* curl = curl_.get();
  curl_easy_reset(curl);

  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  for (const std::string& header : request.headers)
    curl_slist_append(headers.get(), header.c_str());
  if (with_token_ && !settings_.token.empty() && takes_hub_token(url, settings_)) {
    curl_slist_append(headers.get(), ("Authorization: Bearer " + settings_.token).c_str());
  }

  Exchange exchange{.curl = curl,
                    .request = request,
                    .stall_seconds = request.metadata_only ? settings_.metadata_timeout_seconds
                                                           : settings_.download_timeout_seconds};
  std::array<char, CURL_ERROR_SIZE> words{};
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.metadata_only ? 1L : 0L);
  if (!request.json.empty()) {
    curl_slist_append(headers.get(), "Content-Type: application/json");
    curl_slist_append(headers.get(), "Expect:");  // Or libcurl waits for leave to send a long one.
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.json.c_str());
  }
  // A proxy would reach its own loopback interface, not ours.
  if (is_loopback(url)) curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "kvstress");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L << 10);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, words.data());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_bytes<true>);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_bytes<false>);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  if (!settings_.ca_bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, settings_.ca_bundle.c_str());
  }
  const CURLcode code = curl_easy_perform(curl);

  char* redirect = nullptr;
  curl_off_t ready_after = 0;  // Stays 0 without a connection, and is set for a reused one.
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  curl_easy_getinfo(curl, CURLINFO_PRETRANSFER_TIME_T, &ready_after);
  HttpReply& reply = exchange.reply;
  if (redirect != nullptr) reply.redirect = redirect;
  curl_easy_reset(curl);  // The handle outlives the buffers that it was given.
  if (exchange.thrown) std::rethrow_exception(exchange.thrown);

  if (code != CURLE_OK && !exchange.ended_by_us) {
    reply.fault = fault_of(code, ready_after > 0 && code != CURLE_COULDNT_CONNECT);
    reply.timed_out = exchange.stalled || code == CURLE_OPERATION_TIMEDOUT;
    reply.cause = exchange.stalled
                      ? fmt::format("no data for {:g} s", exchange.stall_seconds)
                      : server_text(words[0] != '\0' ? words.data() : curl_easy_strerror(code));
    if (exchange.stalled && request.deadline_seconds) {
      reply.cause = fmt::format("no whole reply within {:g} s", *request.deadline_seconds);
    }
    if (code == CURLE_PEER_FAILED_VERIFICATION) {
      reply.cause += " (behind a proxy with its own certificate, set SSL_CERT_FILE)";
    }
  }
  has_connected_ = has_connected_ || reply.fault != Fault::kUnreachable;
  return std::move(reply);
}

bool takes_hub_token(const std::string& url, const DownloadSettings& settings) {
  const DownloadSettings official;
  const std::string hub = origin_of(settings.hub_endpoint);
  return origin_of(url) == hub || (hub == origin_of(official.hub_endpoint) &&
                                   origin_of(url) == origin_of(official.viewer_endpoint));
}

std::string origin_of(const std::string& url) {
  const std::string scheme = ascii_lower(url_part(url, CURLUPART_SCHEME));
  if (scheme != "http" && scheme != "https") return {};
  return fmt::format("{}://{}:{}", scheme, ascii_lower(url_part(url, CURLUPART_HOST)),
                     url_part(url, CURLUPART_PORT, CURLU_DEFAULT_PORT));
}

bool is_loopback(const std::string& url) {
  const std::string host = ascii_lower(url_part(url, CURLUPART_HOST));
  const bool is_numeric = host.find_first_not_of("0123456789.") == std::string::npos;
  return host == "localhost" || host == "[::1]" || host == "0.0.0.0" ||
         (is_numeric && host.starts_with("127."));
}

std::string printable_url(const std::string& url) {
  if (origin_of(url).empty()) return server_text(url);
  const std::string port = url_part(url, CURLUPART_PORT);
  const std::string path = url_part(url, CURLUPART_PATH);
  return fmt::format("{}://{}{}{}{}", url_part(url, CURLUPART_SCHEME),
                     url_part(url, CURLUPART_HOST), port.empty() ? "" : ":", port,
                     path == "/" ? "" : path);
}

std::string percent_encode(std::string_view text, bool keep_slashes) {
  std::string encoded;
  for (const char c : text) {
    if (is_name_character(c) || c == '~' || (keep_slashes && c == '/')) {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

bool is_name_character(char c) {
  return is_ascii_letter_or_digit(c) || c == '.' || c == '_' || c == '-';
}

std::string server_text(std::string_view text) {
  std::string safe = replace_invalid_utf8(text.substr(0, 300));
  std::replace_if(
      safe.begin(), safe.end(), [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  return safe;
}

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
