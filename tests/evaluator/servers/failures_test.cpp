// Each way in which a server may fail.
#include <fmt/core.h>

#include <atomic>
#include <csignal>

#include "tests/evaluator/servers/fake_server.h"

namespace kvstress::test {
namespace {

constexpr std::string_view kKey = "sk-Zq81/xT0p+Lm4Vw7Rb2Ny6Hd9Kc3";

struct Failure {
  std::string message;
  FakeServer::Fault fault;
};

FakeServer::Fault sends(const Response& response) {
  return [response](Exchange& exchange) { exchange.response = response; };
}

FakeServer::Fault sets(const std::string& pointer, const Json& value) {
  return [=](Exchange& exchange) { exchange.reply[Json::json_pointer(pointer)] = value; };
}

FakeServer::Fault miscounts(int by) {
  return [by](Exchange& exchange) {
    Json& count = exchange.reply["usage"]["prompt_tokens"];
    count = count.get<int>() + by;
  };
}

FakeServer::Fault writes_nothing(const Json& reason) {
  return [reason](Exchange& exchange) {
    exchange.reply["choices"][0]["text"] = "";
    exchange.reply["choices"][0]["finish_reason"] = reason;
    exchange.reply["usage"]["completion_tokens"] = 0;
  };
}

void check_all_right(const StoredRun& run) {
  for (const SampleRecord& record : run.records) CHECK(record.scores.at(0).value == 1);
}

TEST_CASE("a failed request stops the run, names its place, and is never scored") {
  const Failure failures[] = {
      {"HTTP 500: out of memory",
       sends({.status = 500, .body = R"({"error": {"message": "out of memory"}})"})},
      {"Give the server a longer context",
       sends({.status = 400, .body = R"({"message": "exceeds the context size"})"})},
      {"api=text", sends({.status = 400, .body = R"({"error": "prompt must be a string"})"})},
      {"No key was sent", sends({.status = 401})},
      {"It serves: served-name", sends({.status = 404})},
      {"not a JSON object: \"<html>", sends({.body = "<html>Sign in</html>"})},
      {"not a JSON object", sends({.body = R"({"choices": [{"text": "a)"})},
      {"not a JSON object", sends({.body = std::string(100'000, '[')})},
      {"reports an error: busy", sends({.body = R"({"error": {"message": "busy"}})"})},
      {"an error message in place of a reply: Error: no slot",
       sets("/choices/0/text", "Error: no slot")},
      {"larger than 8", sends({.body = std::string(9 << 20, ' ')})},
      {"remaining", [](Exchange& exchange) { exchange.response.cut_after = 10; }},
      {"one item in \"choices\"", sets("/choices", Json::array())},
      {"choices[0].text", sets("/choices/0/text", nullptr)},
      {"token_ids", sets("/choices/0/token_ids", {1, -2})},
      {"usage.prompt_tokens", sets("/usage/prompt_tokens", "many")},
      {"content_filter", sets("/choices/0/finish_reason", "content_filter")},
      {"abort", sets("/choices/0/finish_reason", "abort")},
      {"cut the reply after 2 of", sets("/choices/0/finish_reason", "length")},
      {"upstream died", sets("/choices/0/error/message", "upstream died")},
      {"no text and no finish_reason", writes_nothing(nullptr)},
      {"before its first token", writes_nothing("length")},
      {"wrote 500 tokens", sets("/usage/completion_tokens", 500)},
      {"It cut the prompt", miscounts(-1)},
      {"a second BOS", miscounts(1)},
  };
  const FakeServer full;
  for (const auto& failure : failures) {
    INFO(failure.message);
    const Workspace here;
    const FakeServer q4([&](Exchange& exchange) {
      if (exchange.sample == 3 && exchange.attempt == 0) failure.fault(exchange);
    });
    const std::string error = here.refuse(run_on(full, q4, "--concurrency 1 --retries 0"));
    CHECK(contains(
        error,
        fmt::format("endpoint q4 ({}/v1/completions), uuid at length 400, sample 3: ", q4.url())));
    CHECK(contains(error, failure.message));
    const StoredRun stopped = here.stored("a");
    CHECK_FALSE(stopped.report.finished);
    CHECK(stopped.report.cells.at(1).n == 3);
    check_all_right(stopped);
    CHECK(here.run("gate a --max-drop 0.9 --observed").code == 3);

    here.succeed(run_on(full, q4, "--allow-mixed"));
    CHECK(q4.http.count("POST") == 6 + 1);
    CHECK(here.stored("a").records.size() == 12);
    check_all_right(here.stored("a"));
  }
}

TEST_CASE("passing failures are retried, after the time that the server asks for") {
  const Failure failures[] = {
      {"HTTP 429; trying again in 2s", sends({.status = 429, .headers = {{"Retry-After", "2"}}})},
      {"HTTP 503; trying again in 2s",
       sends({.status = 503,
              .headers = {{"Date", "Sun, 06 Nov 1994 08:49:37 GMT"},
                          {"Retry-After", "Sun, 06 Nov 1994 08:49:39 GMT"}}})},
      {"HTTP 502; trying again in 1s", sends({.status = 502})},
      {"trying again in 1s", [](Exchange& exchange) { exchange.response.cut_after = 10; }},
  };
  const FakeServer full;
  for (const auto& failure : failures) {
    INFO(failure.message);
    const Workspace here;
    std::vector<std::chrono::steady_clock::time_point> asked;
    FakeServer q4([&](Exchange& exchange) {
      if (exchange.sample != 2) return;
      asked.push_back(std::chrono::steady_clock::now());
      if (exchange.attempt == 0) failure.fault(exchange);
    });
    const Exit exit = here.run(run_on(full, q4));
    q4.http.stop();
    CHECK(exit.code == 0);
    CHECK(contains(exit.err, failure.message));
    REQUIRE(asked.size() == 2);
    CHECK(asked[1] - asked[0] >= std::chrono::seconds(failure.message.ends_with("2s") ? 2 : 1));
    CHECK(here.stored("a").records.size() == 12);
    check_all_right(here.stored("a"));
  }
}

TEST_CASE("retries end") {
  const Workspace here;
  const FakeServer full;
  const auto error_from = [&](const FakeServer& q4, const std::string& flags) {
    std::filesystem::remove_all(here.path("a"));
    return here.refuse(fmt::format("run {} --endpoint full={} --out a --concurrency 1 {}",
                                   kServedSamples, q4.url(), flags));
  };
  const FakeServer down(sends({.status = 503}));
  CHECK(contains(error_from(down, "--retries 1"), "sample 0: HTTP 503"));
  CHECK(down.http.count("POST") == 2);

  const FakeServer closed(sends({.status = 429, .headers = {{"Retry-After", "7200"}}}));
  CHECK(contains(error_from(closed, ""), "come back in 2h 00m"));
  CHECK(closed.http.count("POST") == 1);

  const FakeServer silent(sends({.body = "{}", .cut_after = 1, .stall = true}));
  CHECK(contains(error_from(silent, "--timeout 0.2 --retries 0"), "no whole reply within 0.2 s"));

  FakeServer gone;
  gone.http.stop();
  CHECK(contains(error_from(gone, ""), "endpoint full (" + gone.url()));
  CHECK(here.size("a/samples.jsonl") == 0);
}

TEST_CASE("counts that are missing, or within the slack, are said") {
  const Workspace here;
  const FakeServer full([](Exchange& exchange) {
    if (exchange.sample == 0) exchange.reply.erase("usage");
    if (exchange.sample == 1) exchange.reply["usage"]["prompt_tokens"] = 0;
  });
  const FakeServer q4(miscounts(1));
  const std::string table = here.succeed(fmt::format(
      "run {} --endpoint full={},q4:slack=1={} --out a", kServedSamples, full.url(), q4.url()));
  const StoredRun run = here.stored("a");
  for (const SampleRecord& record : run.records) {
    CHECK(record.warnings.size() == (record.cell.is_full() && record.sample > 1 ? 0 : 1));
  }
  CHECK(contains(table, "no token count"));
  CHECK(has_warning(run.report.cells.at(1), "counted more prompt tokens"));
}

TEST_CASE("Ctrl-C abandons requests and waits, and keeps each reply that came") {
  const Response hindrances[] = {{.body = "{}", .cut_after = 1, .stall = true},
                                 {.status = 429, .headers = {{"Retry-After", "500"}}}};
  for (const Response& hindrance : hindrances) {
    const Workspace here;
    std::atomic<bool> is_hindered = false;
    const FakeServer full;
    const FakeServer q4([&](Exchange& exchange) {
      if (exchange.sample != 2 || exchange.attempt > 0) return;
      exchange.response = hindrance;
      is_hindered = true;
      is_hindered.notify_all();
    });
    const pid_t process = here.start(run_on(full, q4, "--concurrency 1"));
    here.await_growth(process, "a/samples.jsonl", 0);
    REQUIRE(here.size("a/samples.jsonl") > 0);
    is_hindered.wait(false);
    kill(process, SIGINT);
    const Exit exit = here.wait(process);
    CHECK(exit.code == 2);
    CHECK(contains(exit.err, "interrupted"));
    CHECK(contains(exit.err, "--out a --allow-mixed"));
    CHECK(here.stored("a").report.cells.at(1).n == 2);
    here.succeed(run_on(full, q4, "--allow-mixed"));
    CHECK(here.stored("a").records.size() == 12);
  }
}

TEST_CASE("the key is never stored or printed, wherever a server puts it") {
  const std::string key(kKey);
  const FakeServer full;
  const FakeServer third_party;
  const FakeServer::Fault echoes[] = {
      sends({.status = 401, .body = R"({"error": {"message": "bad key )" + key + "\"}}"}),
      sends({.status = 401, .body = R"({"sent": "\u0073k-Zq81\/xT0p+Lm4Vw7Rb2Ny6Hd9Kc3"})"}),
      sends({.status = 401, .body = std::string(285, '.') + key}),
      sends({.status = 503,
             .headers = {{"X-Error-Message", key}, {"X-Error-Code", key}},
             .body = key}),
      sends({.status = 307,
             .headers = {{"Location", third_party.url() + "/v1/completions?k=" + key}}}),
      sends({.body = "{\"a\": \"" + key}),
      sends({.body = dump_json({{"error", key}})}),
      sends({.body = dump_json({{key, 1}})}),
      sets("/choices/0/finish_reason", key),
      sets("/model", key),
      sets("/choices/0/text", "Your key is " + key),
  };
  const Launch launch{.environment = {{"KVSTRESS_API_KEY", key}}};
  const auto check_hidden = [&](const std::string& text) {
    for (size_t at = 0; at + 8 <= key.size(); ++at)
      CHECK(text.find(key.substr(at, 8)) == std::string::npos);
  };
  for (const FakeServer::Fault& echo : echoes) {
    const Workspace here;
    const FakeServer q4([&](Exchange& exchange) {
      if (exchange.sample == 1) echo(exchange);
    });
    const Exit exit = here.run(run_on(full, q4, "--retries 1"), launch);
    CHECK(q4.http.requests().at(0).header("authorization") == "Bearer " + key);
    std::string all = exit.out + exit.err;
    for (const auto& [name, content] : here.snapshot("a")) all += content;
    check_hidden(all);
    CHECK((all.find("***") != std::string::npos ||
           contains(all, "a redirect, which is not followed")));
  }
  CHECK(third_party.http.requests().empty());

  const Workspace here;
  const std::string host = full.url().substr(std::string_view("http://").size());
  for (const std::string& typed :
       {fmt::format("full=http://me:{}@{}", key, host), fmt::format("http://me:{}@{}", key, host),
        fmt::format("full=http://{}/v1?key={}", host, key),
        fmt::format("full:key={}=http://{}", key, host),
        fmt::format("full:key-env={}=http://{}", key, host),
        fmt::format("full:key-env=Lm4Vw7Rb2Ny6=http://{}", host)}) {
    check_hidden(here.refuse("run --model tiny --out a --endpoint " + typed));
    CHECK_FALSE(std::filesystem::exists(here.path("a")));
  }
}

}  // namespace
}  // namespace kvstress::test
