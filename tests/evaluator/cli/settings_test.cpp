// No setting is passed over in silence, whether it is typed or stands in a config file.
#include "common/json.h"
#include "tests/evaluator/cli/program.h"

namespace kvstress::test {
namespace {

const std::string kPlainRun = "run --model tiny --threads 1 --samples 1 ";

TEST_CASE("a switch that is typed as off outranks a config file") {
  const Workspace here;
  here.write("on.json", R"({"until_decided": true, "max_drop": 0.5, "lengths": 400})");
  const std::string command = kPlainRun + "--config on.json --dry-run ";
  CHECK(here.run(command).out.find("until-decided") != std::string::npos);
  CHECK(contains(here.refuse(command + "--no-until-decided"), "--until-decided"));
  CHECK(contains(here.refuse(command + "--no-until-decided=on"), "has no flag"));
  CHECK(contains(here.refuse(command + "--no-out"), "has no flag"));
  CHECK(contains(here.refuse(command + "--no-thinking --thinking"), "given twice"));
  CHECK(here.succeed("list regimes --no-json") == here.succeed("list regimes"));
}

TEST_CASE("a setting that changes nothing says so, and one that does is quiet") {
  const Workspace here;
  std::filesystem::create_directory_symlink(fixture("standard/data"), here.path("data"));
  std::string text;
  for (int i = 0; i < 200; ++i) text += "Note " + std::to_string(i) + " is about the sea. ";
  here.write("text.txt", text);
  here.write("corpora/c4/validation.jsonl", dump_json({{"text", text}}));
  here.write("prompt.json", R"({"context": "Once", "question": " upon"})");
  here.copy_model("thinker");
  here.replace("thinker/tokenizer_config.json", R"("chat_template": ")",
               R"("chat_template": "{% if enable_thinking %}Think. {% endif %})");

  const std::string probe = kPlainRun + "--lengths 400 ";
  const std::string lines = "probes --lengths 400 --samples 1 --model ";
  const std::string trace = "trace --model tiny --input prompt.json --max-new-tokens 1 ";
  const std::string analyze = "analyze --model tiny --lengths 16 ";
  struct Case {
    std::string named;
    std::string idle;
    std::string busy;
  };
  for (const Case& one : std::vector<Case>{
           {"--fewshot", probe + "--fewshot 2",
            probe + "--fewshot 2 --tasks uuid,piqa --data-dir data"},
           {"--fewshot", lines + "tiny --fewshot 2", lines + "tiny --fewshot 0"},
           {"--lengths", probe + "--tasks piqa --data-dir data", probe},
           {"--samples", probe + "--tasks uuid:samples=1",
            probe + "--tasks uuid:samples=1,passkey"},
           {"--data-dir", probe + "--data-dir data", kPlainRun + "--tasks piqa --data-dir data"},
           {"--data-dir", lines + "tiny --data-dir corpora",
            lines + "tiny --data-dir corpora --filler c4"},
           {"--filler", probe + "--tasks passkey --filler text.txt", probe + "--filler text.txt"},
           {"--filler", lines + "tiny --tasks passkey --filler text.txt",
            probe + "--tasks passkey --filler text.txt --policies frequency"},
           {"--thinking", lines + "tiny --thinking", lines + "thinker --thinking"},
           {"--thinking", lines + "thinker --thinking --chat off", lines + "tiny --chat off"},
           {"--budgets", probe + "--policies full:kv=int8 --budgets 5x", probe + "--budgets 5x"},
           {"--regimes", probe + "--policies full --regimes streaming", probe + "--policies full"},
           {"sinks", probe + "--policies full:sinks=2", probe + "--policies h2o:sinks=2"},
           {"drop", probe + "--policies h2o:drop=2 --regimes after-question",
            probe + "--policies h2o:drop=2 --regimes streaming,after-question"},
           {"--regime", trace + "--regime after-question",
            trace + "--regime after-question --policy h2o --budget 2t"},
           {"--name", analyze + "--name a", analyze + "--name a --out found"},
           {"--samples", analyze + "--samples 2 --analyses maps", analyze + "--samples 2"}}) {
    INFO(one.idle);
    CHECK(contains(here.run(one.idle).err, one.named + " has no effect"));
    const Exit busy = here.run(one.busy);
    CHECK_MESSAGE(busy.code == 0, busy.err);
    CHECK_MESSAGE(busy.err.find("no effect") == std::string::npos, busy.err);
  }

  // Its default folder now holds a run, and is opened twice.
  const std::string again = here.run(probe + "--fewshot 2").err;
  CHECK(again.find("no effect") == again.rfind("no effect"));
}

TEST_CASE("memory and search take their own flags from a config file, and typed ones outrank it") {
  const Workspace here;
  here.write("m.json", R"({"model": "tiny", "batch": [2, 3], "kv": "f16", "fit": "1M"})");
  CHECK(here.succeed("memory --config m.json --kv int8") ==
        here.succeed("memory --model tiny --batch 2,3 --kv int8 --fit 1M"));
  here.write("bad.json", R"({"batch": 0})");
  CHECK(contains(here.refuse("memory --config bad.json"), R"(bad.json: "batch" must be)"));

  here.write("s.json", R"({"model": "tiny", "lengths": 400, "max_drop": 0.4, "over": "length"})");
  const Json found = parse_json(here.run("search --config s.json --json").out, "search");
  CHECK(found["max_drop"] == 0.4);
  CHECK(found["over"] == "length");
}

TEST_CASE("memory and search take the cells of a report that they are given") {
  const Workspace here;
  const std::string cells = "--lengths 400 --policies h2o --budgets 3x,7x ";
  here.succeed(kPlainRun + cells + "--out run");
  CHECK(here.succeed("memory --config run") == here.succeed("memory --model tiny " + cells));

  const Exit search = here.run("search --config run --samples 20 --max-drop 0.4 --json");
  CHECK(parse_json(search.out, "search")["searches"][0]["rungs"].size() == 2);
}

TEST_CASE("a key is the same with - and with _") {
  const Workspace here;
  const auto sizes = [&](const std::string& keys) {
    const std::string text = here.succeed("memory --model tiny --json --kv int4" + keys);
    return parse_json(text, "memory")["caches"][0]["cache_bytes"];
  };
  CHECK(sizes(":kv_group=2") == sizes(":kv-group=2"));
  CHECK(sizes(":kv_group=2") != sizes(""));
  CHECK(contains(here.refuse("memory --model tiny --kv int4:kv_group=2:kv-group=4"), "twice"));
}

TEST_CASE("16,384 is not two lengths, wherever it is written, and 16k is one") {
  const Workspace here;
  here.write("list.json", R"({"lengths": [16,384]})");
  here.write("text.json", R"({"lengths": "16,384"})");
  for (const std::string command :
       {"run", "probes", "fetch", "search", "memory", "bench", "analyze"}) {
    for (const char* given : {"--lengths 16,384", "--lengths 16 --lengths 384",
                              "--config list.json", "--config text.json"}) {
      INFO(command, " ", given);
      CHECK(contains(here.refuse(command + " --model tiny " + given), "Write 16384"));
    }
  }
  CHECK(contains(here.refuse("analyze --model tiny --positions 1,536"), "Write 1536"));
  CHECK(contains(here.refuse("memory --model tiny --batch 1,536"), "Write 1536"));

  const std::string probes = "probes --model tiny --samples 1 --lengths ";
  CHECK(here.succeed(probes + "0.5k,1K") == here.succeed(probes + "512,1024"));
  // A run that has come to hold such a list is still repeated.
  here.write("text.txt", std::string(2000, '%'));
  const std::string run = kPlainRun + "--tasks perplexity:file=text.txt --policies full --out a ";
  here.succeed(run + "--lengths 16");
  here.succeed(run + "--lengths 384");
  here.succeed("run --config a --out b");
  CHECK(here.records("b") == here.records("a"));
}

TEST_CASE("Infinity and NaN in a model's files matter only in the keys that are used") {
  const Workspace here;
  const std::string flags = "--threads 1 --samples 1 --lengths 400 --policies full --out ";
  here.succeed("run --model tiny " + flags + "a");
  here.copy_model("m");
  here.replace("m/config.json", "{", R"({"time_step_limit": [-Infinity, Infinity, NaN],)");
  here.replace("m/tokenizer_config.json", "{", R"({"longest": Infinity,)");
  here.write("m/generation_config.json", R"({"max_time": Infinity, "eos_token_id": 2})");
  here.succeed("run --model m " + flags + "b");
  CHECK(here.records("b") == here.records("a"));

  for (const std::string word : {"Infinity", "-Infinity", "NaN"}) {
    here.copy_model(word + "-model");
    here.replace(word + "-model/config.json", "50000.0", word);
    const std::string message = here.refuse(fmt::format("run --model ./{}-model {}c", word, flags));
    CHECK(contains(message, "rope_theta must be a number"));
    CHECK(contains(message, word));
  }
}

}  // namespace
}  // namespace kvstress::test
