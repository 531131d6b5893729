// A scorer must follow the keys that apply, whether they are typed, implied or a run's defaults.
#include "engine/policies/python/function.h"
#include "tests/engine/sweep/tiny_model.h"

namespace kvstress::test {
namespace {

// In Python's place: an entry's score is its key's first component.
PythonFunction load_first_component(Options& options) {
  const auto call = [](const PythonCall& given) {
    const HostArray& keys = given.arrays.at(1);
    PythonResult result;
    for (size_t first = 0; first < keys.floats.size(); first += keys.shape.back())
      result.scores.push_back(keys.floats[first]);
    return result;
  };
  return {.inputs = PythonInputs{.keys = true, .entrywise = options.flag("entrywise", false, "")},
          .call = call};
}

Outcome outcome_with_defaults(const std::string& spec, std::vector<std::string> keys,
                              Regime regime) {
  Engine engine = tiny_engine(tiny_config(2));
  const PolicyDefaults defaults{.keys = std::move(keys)};
  const Compression one{std::make_shared<Policy>(spec, defaults), Budget("20t"), regime};
  return run_cells(engine, {one}, random_prompt(70, 6, 30, 1))[0];
}

}  // namespace

TEST_CASE("entrywise scores are those of scoring afresh, however the held keys come to change") {
  set_python_loaders(load_first_component, nullptr);
  for (const std::string& keys :
       {std::string(":positions=slots"), kQuantoKeys, std::string(":kv=int4:kv-from=answer")}) {
    INFO(keys);
    const Outcome afresh = outcome_with_defaults("py" + keys, {}, Regime::kStreaming);
    for (const Outcome& found :
         {outcome_with_defaults("py:entrywise=on" + keys, {}, Regime::kStreaming),
          outcome_with_defaults("py:entrywise=on", {"py" + keys}, Regime::kStreaming)}) {
      CHECK(found.kept == afresh.kept);
      CHECK(found.logprobs == afresh.logprobs);
    }
  }
  set_python_loaders(nullptr, nullptr);
}

TEST_CASE("criticalkv follows a base that a run's defaults name") {
  const std::string typed = "criticalkv:base=expected-attention";
  CHECK(outcome_with_defaults("criticalkv", {typed}, Regime::kBeforeQuestion).kept ==
        outcome_with_defaults(typed + ":vnorm=off", {}, Regime::kBeforeQuestion).kept);
  const PolicyDefaults over_tova{.keys = {"criticalkv:base=tova"}};
  CHECK(Policy("criticalkv", over_tova).why_not(Regime::kStreaming).has_value());
}

}  // namespace kvstress::test
