#include "evaluator/settings/endpoint.h"
#include "common/rng.h"
#include "evaluator/runners/server/protocol.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

Endpoint parse(const std::string& text) { return parse_endpoints({"--endpoint", {text}}).at(0); }

TEST_CASE("a URL may name the host, the base or the route") {
  CHECK(route_url(parse("a=http://Host:80")) == "http://host:80/v1/completions");
  CHECK(route_url(parse("a=https://host/Api/v2//")) == "https://host/Api/v2/completions");
  CHECK(route_url(parse("a=http://host/completions")) == "http://host/completions");
  CHECK(route_url(parse("a=http://[::1]:1/v1/chat/completions")) ==
        "http://[::1]:1/v1/chat/completions");
  CHECK(route_url(parse("a:api=chat=http://host")) == "http://host/v1/chat/completions");
  CHECK(
      contains(error_of([] { parse("a:api=chat=http://host/v1/completions"); }), "another route"));
  CHECK(parse("FULL:model=org/m:8b:slack=2=http://host") ==
        Endpoint{.name = "full", .url = "http://host/v1", .model = "org/m:8b", .slack_tokens = 2});
}

TEST_CASE("whatever is accepted as an endpoint is read back from a report unchanged") {
  const std::vector<std::string> keys = {":model=m", ":8b",         ":model=a=b", "=",
                                         ":",        " ",           ":api=chat",  ":api=text",
                                         ":slack=3", ":extras=off", ":key_env=K"};
  const std::vector<std::string> paths = {"/", "/v1", "/chat", "/completions", ":80", "=http://x"};
  Rng rng(11);
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string text = "name";
    for (uint64_t i = rng.next() % 4; i > 0; --i) text += keys[rng.next() % keys.size()];
    text += "=http://host";
    for (uint64_t i = rng.next() % 4; i > 0; --i) text += paths[rng.next() % paths.size()];
    Endpoint endpoint;
    if (error_of([&] { endpoint = parse(text); }) != "(no error)") continue;
    ++accepted;
    INFO(text, " as ", endpoint.text());
    CHECK(parse(endpoint.text()) == endpoint);
  }
  CHECK(accepted > 1000);
}

}  // namespace
}  // namespace kvstress::test
