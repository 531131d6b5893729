// HTTP requests, redirects and the rules for trying again.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "datasets/download_settings.h"

namespace kvstress {

struct HttpReply {
  enum class Fault {
    kNone,
    kUnreachable,  // No connection was made.
    kBroken,       // The connection stalled or ended early.
    kFinal,        // Trying again cannot help: a bad certificate, a loop of redirects.
  };

  Fault fault = Fault::kNone;
  std::string cause;  // Of the fault.
  bool timed_out = false;
  int status = 0;
  std::map<std::string, std::string, std::less<>> headers;  // Names in lower case.
  std::string redirect;  // An absolute URL. It may be signed, so it never goes into a message.
  std::string body;      // All of it, unless a sink took it; the start of an error's.

  bool ok() const { return fault == Fault::kNone && status / 100 == 2; }
  std::string header(std::string_view name) const;  // Empty if absent.
  // The cause, or the status and the server's own words.
  std::string describe() const;
};

struct HttpRequest {
  std::string url;
  std::vector<std::string> headers;
  // Asks for the headers alone, and stops at a redirect to another origin.
  bool metadata_only = false;
  // Takes the body of a 2xx reply piece by piece. Returning false ends the transfer.
  std::function<bool(const HttpReply&, std::string_view)> sink;
  std::string json;  // If there is any, it is posted.
  bool follows_redirects = true;
  size_t max_body_bytes = size_t{512} << 20;  // Of a reply that no sink takes.
  // For the whole exchange, in place of the settings' limit on a stall.
  std::optional<double> deadline_seconds;
  // Asked about once a second. True ends the exchange for good.
  std::function<bool()> is_cancelled = [] { return false; };
};

// Keeps connections open between requests.
class HttpClient {
 public:
  // Only if `with_token` is the Hub's token sent, and only where takes_hub_token allows.
  HttpClient(const DownloadSettings& settings, bool with_token);

  // Follows redirects. Failures are returned, not thrown.
  HttpReply send(const HttpRequest& request);

  const DownloadSettings& settings() const { return settings_; }
  bool has_connected() const { return has_connected_; }

 private:
  HttpReply send_once(const HttpRequest& request, const std::string& url);

  const DownloadSettings& settings_;
  bool with_token_;
  bool has_connected_ = false;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// The failures of one download, and the waits between them.
class Retries {
 public:
  Retries(const HttpClient& client, std::string_view what) : client_(client), what_(what) {}

  // Waits and returns true if the request is worth sending again.
  bool wait_after(const HttpReply& reply);
  // The same, for a service whose 429 does not say how long it lasts. It is waited out for ten
  // minutes, and uses up none of the retries.
  bool wait_out(const HttpReply& reply);
  // A transfer that gets further each time is never given up.
  void reset() { failures_ = 0; }

 private:
  const HttpClient& client_;
  std::string what_;
  int failures_ = 0;
  double limited_seconds_ = 0;
};

// As in huggingface_hub: the Hub's own scheme, host and port, and Hugging Face's dataset viewer if
// the Hub is Hugging Face's. A mirror's token is none of that viewer's business.
bool takes_hub_token(const std::string& url, const DownloadSettings& settings);

// Whether the same request may succeed later.
bool is_temporary(const HttpReply& reply);

// "scheme://host:port", or empty for what is no HTTP URL.
std::string origin_of(const std::string& url);
// Whether the URL's host is this machine by its very name.
bool is_loopback(const std::string& url);
// Without the user name, password and query, which may be secrets.
std::string printable_url(const std::string& url);
std::string percent_encode(std::string_view text, bool keep_slashes = false);
// An ASCII letter or digit, or one of `._-`: safe in a URL and in a file name.
bool is_name_character(char c);
// A server's words, made safe for a terminal and short.
std::string server_text(std::string_view text);

}  // namespace kvstress
