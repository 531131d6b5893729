#include "evaluator/runners/server/api_key.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "common/error.h"
#include "common/text.h"

namespace kvstress {
namespace {

constexpr size_t kMessagePieceBytes = 8;
constexpr size_t kOutputPieceBytes = 16;

}  // namespace

ApiKey::ApiKey(const Endpoint& endpoint)
    : variable_(endpoint.key_variable.empty() ? "KVSTRESS_API_KEY" : endpoint.key_variable) {
  if (!endpoint.is_typed) return;
  const char* value = std::getenv(variable_.c_str());
  if (value == nullptr && !endpoint.key_variable.empty()) {
    // The name is not repeated: it may be the key itself.
    throw Error("endpoint {}: the environment variable that its key-env names is not set",
                endpoint.name);
  }
  if (value != nullptr) key_ = trim(value);
  if (std::ranges::any_of(key_, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    throw Error("{} must hold one key, in ASCII and with no spaces or line breaks in it",
                variable_);
  }
}

std::string ApiKey::hide_in_message(std::string_view text) const {
  return hide(text, kMessagePieceBytes);
}

std::string ApiKey::hide_in_output(std::string_view text) const {
  return key_.size() < kMessagePieceBytes ? std::string(text) : hide(text, kOutputPieceBytes);
}

std::string ApiKey::hide(std::string_view text, size_t piece_bytes) const {
  if (key_.empty()) return std::string(text);
  const size_t size = std::min(piece_bytes, key_.size());
  std::set<std::string_view> pieces;
  for (size_t at = 0; at + size <= key_.size(); ++at) {
    pieces.insert(std::string_view(key_).substr(at, size));
  }
  std::string shown;
  size_t hidden_until = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (pieces.contains(text.substr(at, size))) {
      if (at >= hidden_until) shown += "***";
      hidden_until = at + size;
    } else if (at >= hidden_until) {
      shown += text[at];
    }
  }
  return shown;
}

}  // namespace kvstress
