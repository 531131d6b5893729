#include "evaluator/settings/endpoint.h"

#include <algorithm>
#include <array>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "records/run.h"

namespace kvstress {
namespace {

constexpr size_t kMaxEndpoints = 16;
constexpr size_t kMaxNameBytes = 40;
constexpr size_t kMaxSpecBytes = 2000;
constexpr int kMaxSlackTokens = 1000;
constexpr std::array<std::string_view, 3> kApiNames = {"ids", "text", "chat"};
constexpr size_t kNone = std::string_view::npos;

bool is_word(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return is_ascii_letter_or_digit(c) || punctuation.find(c) != kNone;
  });
}

bool drop_suffix(std::string& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.resize(text.size() - suffix.size());
  return true;
}

// The name, and then each key=value. A colon within a value, as in llama3:8b, parts nothing.
std::vector<std::string> split_head(std::string_view head) {
  std::vector<std::string> parts;
  for (const std::string& piece : split(head, ':')) {
    if (parts.size() > 1 && piece.find('=') == kNone) {
      parts.back() += ':' + piece;
    } else {
      parts.push_back(piece);
    }
  }
  return parts;
}

void set_key(Endpoint& endpoint, const std::string& key, std::string_view value,
             std::string_view where) {
  const auto require = [&](bool holds, std::string_view rule) {
    if (!holds) throw Error("{}: {} must be {}", where, key, rule);
  };
  const std::string word = ascii_lower(value);
  if (key == "model") {
    const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7F; };
    require(!value.empty() && !find_invalid_utf8(value) && std::ranges::none_of(value, is_control),
            "the name under which the server knows the model");
    endpoint.model = value;
  } else if (key == "api") {
    const auto* known = std::find(kApiNames.begin(), kApiNames.end(), word);
    require(known != kApiNames.end(), "ids, text or chat");
    endpoint.api = static_cast<ServerApi>(known - kApiNames.begin());
  } else if (key == "key-env") {
    require(is_word(value, "_"), "the name of an environment variable, and not the key itself");
    endpoint.key_variable = value;
  } else if (key == "slack") {
    const int64_t tokens = parse_integer(value).value_or(-1);
    require(tokens >= 0 && tokens <= kMaxSlackTokens,
            fmt::format("a whole number from 0 to {}", kMaxSlackTokens));
    endpoint.slack_tokens = static_cast<int>(tokens);
  } else if (key == "extras") {
    require(word == "on" || word == "off", "on or off");
    endpoint.extras = word == "on";
  } else {
    throw Error("{} has an unknown key; the keys are model, api, key-env, slack and extras", where);
  }
}

// A URL may name the route, the base above it, or the host alone.
void set_url(Endpoint& endpoint, std::string url, bool has_api, std::string_view where) {
  if (url.find_first_of("@?#") != kNone) {
    throw Error(
        "{}: the URL is stored with the run, so it may hold no user, password, query or fragment. "
        "Put the key in the environment variable KVSTRESS_API_KEY",
        where);
  }
  const size_t host = url.find("://") + 3;
  while (url.size() > host && url.ends_with('/')) url.pop_back();
  if (url.size() == host || url[host] == '/' || !is_word(url, "-._~:/[]%+=!$&()*;")) {
    throw Error("{}: the URL is not valid; it should be like http://localhost:8000/v1", where);
  }
  if (url.find('/', host) == kNone) url += "/v1";
  std::string path = url.substr(url.find('/', host));
  url.resize(url.size() - path.size());
  const bool is_chat = drop_suffix(path, "/chat/completions");
  if (is_chat && !has_api) endpoint.api = ServerApi::kChat;
  if ((is_chat || drop_suffix(path, "/completions")) &&
      is_chat != (endpoint.api == ServerApi::kChat)) {
    throw Error("{}: the URL names another route than api={} takes", where,
                to_string(endpoint.api));
  }
  while (path.ends_with('/')) path.pop_back();
  endpoint.url = ascii_lower(url) + path;
}

Endpoint parse_endpoint(std::string_view text, std::string_view what) {
  if (text.size() > kMaxSpecBytes) throw Error("{} is longer than {} bytes", what, kMaxSpecBytes);
  const std::string lower = ascii_lower(text);
  const size_t equals = std::min(lower.find("=http://"), lower.find("=https://"));
  const std::vector<std::string> parts = split_head(text.substr(0, equals));
  if (equals == kNone || !is_word(trim(parts[0]), "._-") || parts[0].size() > kMaxNameBytes) {
    throw Error(
        "{} takes NAME=URL or NAME:model=SERVED=URL, such as full=http://localhost:8000/v1. A name "
        "has up to {} letters, digits and ._-, and a URL starts with http:// or https://",
        what, kMaxNameBytes);
  }
  Endpoint endpoint{.name = std::string(trim(parts[0]))};
  if (ascii_lower(endpoint.name) == kFullPolicy) endpoint.name = kFullPolicy;
  const std::string where = fmt::format("{} {}", what, endpoint.name);
  std::vector<std::string> keys;
  for (const std::string_view part : std::span(parts).subspan(1)) {
    const size_t end = part.find('=');
    const std::string key = normal_key(part.substr(0, end));
    set_key(endpoint, key, end == kNone ? "" : trim(part.substr(end + 1)), where);
    if (holds(keys, key)) throw Error("{}: {} is given twice", where, key);
    keys.push_back(key);
  }
  set_url(endpoint, std::string(text.substr(equals + 1)), holds(keys, "api"), where);
  return endpoint;
}

}  // namespace

std::string_view to_string(ServerApi api) { return kApiNames.at(static_cast<size_t>(api)); }

std::string Endpoint::text() const {
  std::string spec = name;
  if (!model.empty()) spec += ":model=" + model;
  if (api != ServerApi::kIds) spec += fmt::format(":api={}", to_string(api));
  if (!key_variable.empty()) spec += ":key-env=" + key_variable;
  if (slack_tokens > 0) spec += fmt::format(":slack={}", slack_tokens);
  if (!extras) spec += ":extras=off";
  // A base that is the host alone would be read back as the host's /v1.
  const bool has_path = url.find('/', url.find("://") + 3) != kNone;
  const char* route = api == ServerApi::kChat ? "/chat/completions" : "/completions";
  return fmt::format("{}={}{}", spec, url, has_path && !url.ends_with("/completions") ? "" : route);
}

std::vector<Endpoint> parse_endpoints(const SettingValue& setting) {
  const std::string& what = setting.what;
  std::vector<Endpoint> endpoints;
  for (const std::string& value : setting.values) {
    for (const std::string& item : split(value, ',')) {
      Endpoint endpoint = parse_endpoint(trim(item), what);
      endpoint.is_typed = setting.source == SettingValue::Source::kFlag;
      if (find_named(endpoints, endpoint.name) != nullptr) {
        throw Error("{}: two endpoints are named {}", what, endpoint.name);
      }
      if (endpoints.size() == kMaxEndpoints) {
        throw Error("{} takes at most {} endpoints", what, kMaxEndpoints);
      }
      endpoints.push_back(std::move(endpoint));
    }
  }
  if (endpoints.empty()) throw Error("{} is empty", what);
  return endpoints;
}

}  // namespace kvstress
