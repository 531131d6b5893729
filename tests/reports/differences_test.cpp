#include "common/text.h"
#include "reports/views.h"
#include "tests/reports/made_up_run.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

// The warnings for two runs, of which the second has one text replaced in what it stores.
std::string warnings_if(const std::string& from, const std::string& to) {
  StoredRun a = MadeUpRun::with_flips(4, 1, 0).done();
  a.report.config_json =
      R"({"tasks": ["uuid"], "policies": ["h2o"], "chat": "auto", "thinking": false, "filler": "a"})";
  a.report.model_json =
      R"({"weights_sha256": "w", "tokenizer_sha256": "t", "template_sha256": "c"})";
  a.report.environment_json =
      R"({"build": "1", "device": "cpu", "threads": 1, "policy_sources": {"py:file=f": "s"}})";
  StoredRun b = a;
  b.name = "runs/b";
  int replaced = 0;
  for (std::string* text : {&b.report.config_json, &b.report.model_json, &b.report.environment_json,
                            &b.report.model_name, &b.report.cells[0].cache->use.number_type}) {
    const size_t at = text->find(from);
    if (at == std::string::npos) continue;
    text->replace(at, from.size(), to);
    ++replaced;
  }
  REQUIRE(replaced == 1);
  std::vector runs = {a, b};
  warn_of_differences(runs);
  return join(messages_of(runs[1].report.warnings), "\n");
}

TEST_CASE("runs side by side name whatever else changes their results") {
  CHECK(warnings_if("\"c\"", "null") ==
        "runs/a and runs/b did not see the same samples: chat on and off");
  const std::string unlike = "runs/a and runs/b were not run alike: ";
  CHECK(warnings_if("false", "true") == unlike + "thinking off and on");
  CHECK(warnings_if("false", R"(false, "temperature": 0.6)") ==
        unlike + "temperature unset and 0.6");
  CHECK(warnings_if("f32", "bf16") == unlike + "kv f32 and bf16");
  CHECK(warnings_if("\"w\"", "\"v\"") == unlike + "other weights under the model's name");
  CHECK(warnings_if("\"c\"", "\"d\"") == unlike + "another chat template under the model's name");
  CHECK(warnings_if("cpu", "cuda") == unlike + "device cpu and cuda");
  CHECK(warnings_if("\"1\"", "\"2\"") == unlike + "build 1 and 2");
  CHECK(warnings_if("\"s\"", "\"r\"") == unlike + "another source of py:file=f");
}

TEST_CASE("what changes no result, or heads the columns, is not warned of") {
  CHECK(warnings_if("h2o", "tova").empty());
  CHECK(warnings_if("auto", "on").empty());
  CHECK(warnings_if("\"a\"", "\"moved/a\"").empty());
  CHECK(warnings_if(": 1,", ": 8,").empty());
  CHECK(warnings_if("org/model", "org/other").empty());
}

}  // namespace
}  // namespace kvstress::test
