// An OpenAI-compatible server on the loopback interface. It knows the right answer to exactly the
// prompts that `probes --ids` prints, and goes wrong where a test tells it to.
#pragma once

#include "common/json.h"
#include "tests/datasets/local_server.h"
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {

// The samples of most tests.
constexpr std::string_view kServedSamples = "--model tiny --tasks uuid --lengths 400 --samples 6";

// The lines of `probes --ids`.
std::vector<Json> probe_lines(std::string_view flags);
// All that the model reads before the last reply.
Json prompt_ids(const Json& probe);

// A sound reply from /completions.
Json completion(const std::string& text, size_t prompt_tokens);

struct Exchange {
  const Request& request;
  int sample = 0;
  int attempt = 0;  // At this sample, from 0.
  Json reply;       // It is sent, unless `response` is given a body or another status.
  Response response;
};

class FakeServer {
 public:
  using Fault = std::function<void(Exchange&)>;

  explicit FakeServer(const Fault& fault = [](Exchange&) {});

  std::string url() const { return http.url(); }

 private:
  std::map<int, int> attempts_;

 public:
  LocalServer http;  // Last, so that it stops before what its handler uses is gone.
};

// The `run` command for kServedSamples, with the endpoints full and q4, into the folder `a`.
std::string run_on(const FakeServer& full, const FakeServer& q4, std::string_view more = "");

bool has_warning(const Cell& cell, std::string_view part);

}  // namespace kvstress::test
