// The body of a server's reply, on the route that the file's name gives. Nothing is sent anywhere.
#include "evaluator/servers/replies.h"

#include <cmath>
#include <cstdlib>

#include "common/json.h"
#include "common/text.h"
#include "tests/fuzz/harness.h"

namespace kvstress::fuzz {
namespace {

constexpr const char* kKey = "made-up-key-0123456789";

void check_accepted(const std::string& body, const ServerReply& reply, const ServerQuery& query) {
  expect(!find_invalid_utf8(reply.text), "a reply is UTF-8");
  expect(std::isfinite(reply.logprob.value_or(0)), "a log-probability is finite");
  expect(reply.model.find(kKey) == std::string::npos, "the model's name does not show the key");
  const Json usage = Json::parse(body).value("usage", Json());
  const auto count = [&](const char* name) { return usage.contains(name) ? usage[name] : Json(); };
  const Json prompt = count("prompt_tokens");
  expect(prompt == query.prompt_tokens || !reply.warnings.empty(), "a missing count is warned of");
  expect(prompt.is_null() || prompt == 0 || prompt == query.prompt_tokens,
         "a prompt that was cut or added to is not scored");
  expect(count("completion_tokens") <= query.max_new_tokens, "a reply keeps within its cap");
}

bool run(const Files& files) {
  setenv("KVSTRESS_FUZZ_KEY", kKey, 1);
  const ServerQuery query{.prompt_tokens = 64, .max_new_tokens = 8, .prefill = "It is"};
  bool accepted = true;
  for (const auto& [name, body] : files) {
    const Endpoint endpoint{.api = name == "chat" ? ServerApi::kChat : ServerApi::kIds,
                            .key_variable = "KVSTRESS_FUZZ_KEY",
                            .is_typed = true};
    models_in(body);
    error_message_in(body);
    try {
      check_accepted(body, read_server_reply(body, query, endpoint, ApiKey(endpoint)), query);
    } catch (const Error& error) {
      const std::string message = error.what();
      expect(message.find(kKey) == std::string::npos, "no message shows the key");
      expect(message.find('\x1B') == std::string::npos, "no message holds a terminal escape");
      accepted = false;
    }
  }
  return accepted;
}

std::vector<Files> seeds() {
  const std::string rest = fmt::format(
      R"("usage":{{"prompt_tokens":64,"completion_tokens":8}},"data":[{{"id":"{}"}}]}})", kKey);
  return {{{"ids", R"({"choices":[{"text":" 7","token_ids":[5],"finish_reason":"length",)"
                   R"("logprobs":{"token_logprobs":[-0.5]}}],"model":"m",)" +
                       rest}},
          {{"chat", R"({"choices":[{"message":{"content":"It is 7","reasoning":""},)"
                    R"("logprobs":{"content":[{"logprob":-0.5}]}}],)" +
                        rest}}};
}

}  // namespace

extern const Harness replies_harness = {run, seeds};

}  // namespace kvstress::fuzz
