#include "tests/evaluator/servers/fake_server.h"

#include <fmt/core.h>

namespace kvstress::test {
namespace {

Handler handler_of(const FakeServer::Fault& fault, std::map<int, int>& attempts) {
  static const std::vector<Json> probes = probe_lines(kServedSamples);
  return [fault, &attempts](const Request& request) -> Response {
    if (request.path == "/v1/models") return {.body = R"({"data": [{"id": "served-name"}]})"};
    if (request.path != "/v1/completions") return {.status = 404};
    const Json prompt = parse_json(request.body, "the request").at("prompt");
    for (const Json& probe : probes) {
      if (prompt != prompt_ids(probe)) continue;
      const int sample = probe["sample"];
      Exchange exchange{request, sample, attempts[sample]++,
                        completion(probe["answer"][0], prompt.size())};
      fault(exchange);
      Response& response = exchange.response;
      if (response.status == 200 && response.body.empty())
        response.body = dump_json(exchange.reply);
      return response;
    }
    return {.status = 400, .body = "these are not the tokens of a local run"};
  };
}

}  // namespace

std::vector<Json> probe_lines(std::string_view flags) {
  std::vector<Json> probes;
  for (const std::string& line :
       lines_of(Workspace().succeed(fmt::format("probes --ids {}", flags)))) {
    probes.push_back(parse_json(line, "probes"));
  }
  return probes;
}

Json prompt_ids(const Json& probe) {
  Json ids = probe["context_ids"];
  for (const Json& id : probe["question_ids"]) ids.push_back(id);
  return ids;
}

Json completion(const std::string& text, size_t prompt_tokens) {
  Json reply;
  reply["choices"][0]["text"] = text;
  reply["choices"][0]["finish_reason"] = "stop";
  reply["usage"]["prompt_tokens"] = prompt_tokens;
  reply["usage"]["completion_tokens"] = 2;
  return reply;
}

FakeServer::FakeServer(const Fault& fault) : http(handler_of(fault, attempts_)) {}

std::string run_on(const FakeServer& full, const FakeServer& q4, std::string_view more) {
  return fmt::format("run {} --endpoint full={} --endpoint q4={} --out a {}", kServedSamples,
                     full.url(), q4.url(), more);
}

bool has_warning(const Cell& cell, std::string_view part) {
  return std::any_of(cell.warnings.begin(), cell.warnings.end(), [&](const CellWarning& warning) {
    return warning.text.find(part) != std::string::npos;
  });
}

}  // namespace kvstress::test
