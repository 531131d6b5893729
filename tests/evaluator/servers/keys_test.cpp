// Which key goes to which server.
#include <fmt/core.h>

#include <set>

#include "tests/evaluator/servers/fake_server.h"

namespace kvstress::test {
namespace {

using Keys = std::set<std::string>;

struct TwoServers {
  Workspace here;
  FakeServer full;
  FakeServer q4;
  Launch launch{.environment = {{"OPENAI_API_KEY", "general"},
                                {"KVSTRESS_API_KEY", "ours"},
                                {"MINE", "own\n"}}};
  std::string endpoints = fmt::format("full={},q4:key-env=MINE={}", full.url(), q4.url());
  std::string run = fmt::format("run {} ", kServedSamples);

  // What each server gets with the requests of one command.
  std::pair<Keys, Keys> sent_by(const std::string& command) const {
    const size_t to_full = full.http.requests().size();
    const size_t to_q4 = q4.http.requests().size();
    here.succeed(command, launch);
    const auto since = [](const FakeServer& server, size_t first) {
      const std::vector<Request> requests = server.http.requests();
      Keys keys;
      for (size_t i = first; i < requests.size(); ++i) {
        keys.insert(requests[i].header("authorization"));
      }
      return keys;
    };
    return {since(full, to_full), since(q4, to_q4)};
  }
};

std::pair<Keys, Keys> keys(const std::string& of_full, const std::string& of_q4) {
  return {Keys{of_full}, Keys{of_q4}};
}

TEST_CASE_FIXTURE(TwoServers, "keys: a typed endpoint gets the variable that it names, or ours") {
  const std::string command = run + "--endpoint " + endpoints;
  CHECK(sent_by(command) == keys("Bearer ours", "Bearer own"));
  launch.environment.erase("KVSTRESS_API_KEY");
  CHECK(sent_by(command) == keys("", "Bearer own"));
  CHECK(sent_by(fmt::format("{}--endpoint full:key-env=OPENAI_API_KEY={},q4={}", run, full.url(),
                            q4.url())) == keys("Bearer general", ""));
  launch.environment["MINE"] = "two\nlines";
  CHECK(contains(here.refuse(command, launch), "MINE must hold one key"));
  CHECK(contains(here.refuse(command), "key-env names is not set"));
}

TEST_CASE_FIXTURE(TwoServers, "keys: an endpoint from a config or a report gets none") {
  here.write("c.json", dump_json({{"endpoint", endpoints}}));
  here.succeed(run + "--out a --endpoint " + endpoints, launch);
  for (const std::string config : {"c.json", "a/report.json", "a"}) {
    INFO(config);
    CHECK(sent_by(run + "--config " + config) == keys("", ""));
    CHECK(sent_by(run + "--config " + config + " --endpoint " + endpoints) ==
          keys("Bearer ours", "Bearer own"));
  }
  // Nor can a file learn whether a variable is set.
  launch.environment.erase("MINE");
  CHECK(sent_by(run + "--config c.json") == keys("", ""));
}

TEST_CASE_FIXTURE(TwoServers, "keys: a resumed run's own endpoints get none") {
  here.succeed(run + "--out a --endpoint " + endpoints, launch);
  here.write("a/samples.jsonl", lines_of(here.records("a")).at(0) + "\n");
  here.replace("a/report.json", R"("finished": true)", R"("finished": false)");
  CHECK(sent_by(run + "--out a --allow-mixed --endpoint full=" + full.url()) ==
        keys("Bearer ours", ""));
}

TEST_CASE("keys: a server that wants one is answered with why it got none") {
  const Workspace here;
  const FakeServer strict([](Exchange& exchange) { exchange.response = {.status = 401}; });
  const std::string run = fmt::format("run {} ", kServedSamples);
  const Launch launch{.environment = {{"OPENAI_API_KEY", "general"}}};
  CHECK(contains(here.refuse(run + "--endpoint full=" + strict.url(), launch),
                 "--endpoint full:key-env=OPENAI_API_KEY=URL"));
  here.write("c.json", dump_json({{"endpoint", "full=" + strict.url()}}));
  CHECK(contains(here.refuse(run + "--config c.json", launch), "since a file named this endpoint"));
}

}  // namespace
}  // namespace kvstress::test
