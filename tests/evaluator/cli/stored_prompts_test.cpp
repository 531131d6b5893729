// The page shows a sample's own prompt, or says why it shows none.
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

TEST_CASE("the page has the prompts that are still the run's, and fetches nothing for the others") {
  const Workspace here;
  here.write("chats.jsonl", R"({"messages": [{"role": "user", "content": "Apples?"}]}
                               {"messages": [{"role": "user", "content": "Pears?"}]})");
  here.succeed(
      "run --model tiny --tasks prompts:file=chats.jsonl:max_new_tokens=4,passkey --lengths 400 "
      "--samples 2 --policies full:kv=int4 --threads 1 --out run");
  const std::string page = here.succeed("report run --format html");
  CHECK((contains(page, "Apples?") && contains(page, "Pears?") && contains(page, "[\"needle\",")));

  here.replace("chats.jsonl", "Pears?", "Plums?");
  const Exit changed = here.run("report run --format html");
  CHECK((contains(changed.out, "Apples?") && contains(changed.out, "has changed since the run")));
  CHECK(changed.out.find("Plums?") == std::string::npos);
  CHECK(contains(changed.err, "1 of 2 are no longer the run's"));

  std::filesystem::remove(here.path("chats.jsonl"));
  const std::string without_file = here.succeed("report run --format html");
  CHECK(
      (contains(without_file, "data could not be read") && contains(without_file, "[\"needle\",")));

  here.replace("run/report.json", "\"./tiny\"", "\"some/model\"");
  CHECK(contains(here.run("report run --format html").err, "`report` downloads nothing"));
  CHECK(contains(here.refuse("report run --no-prompts"), "needs --format html"));
}

}  // namespace
}  // namespace kvstress::test
