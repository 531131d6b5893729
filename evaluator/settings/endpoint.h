// A server that answers in the engine's place, as `--endpoint` names it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/setting.h"

namespace kvstress {

// The form in which a server gets a prompt.
enum class ServerApi {
  kIds,   // /completions, with the very token ids that a local run reads.
  kText,  // /completions, with the text of those ids.
  kChat,  // /chat/completions: the server applies its own chat template.
};
std::string_view to_string(ServerApi api);

// It holds no secret, so it may be stored and shown.
struct Endpoint {
  std::string name;   // The cells' policy. `full` is the reference.
  std::string url;    // The base, such as http://host:8000/v1.
  std::string model;  // As the server knows it. Empty: the name of the run's model.
  ServerApi api = ServerApi::kIds;
  std::string key_variable;  // Empty: KVSTRESS_API_KEY.
  int slack_tokens = 0;      // By how many the server's count of a prompt may differ from ours.
  bool extras = true;        // Whether requests have fields that OpenAI's specification lacks.
  // Whether this command line gave it, and not a file. Only then may it get a key. Never stored.
  bool is_typed = false;

  // What parse_endpoints reads back.
  std::string text() const;

  bool operator==(const Endpoint&) const = default;
};

// Each item is NAME=URL or NAME:key=value:key=value=URL. Errors never repeat what was typed: a
// password or a key may be in it by mistake.
std::vector<Endpoint> parse_endpoints(const SettingValue& setting);

}  // namespace kvstress
