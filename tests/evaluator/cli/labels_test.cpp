// `label=`, and the flags of `report` that choose cells.
#include <fmt/core.h>

#include "tests/evaluator/cli/program.h"
#include "tests/support/support.h"

namespace kvstress::test {
namespace {

constexpr const char* kSmallRun = "run --model tiny --threads 1 --lengths 300 --samples 2 ";

bool lacks(std::string_view text, std::string_view part) { return text.find(part) == text.npos; }

TEST_CASE("a label names a policy or a task in every output, and changes nothing else") {
  const Workspace here;
  const std::string plain = std::string(kSmallRun) + "--tasks passkey --policies h2o:sinks=1,tova ";
  const std::string labelled =
      std::string(kSmallRun) +
      "--tasks PASSKEY:label=Recall --policies h2o:label=H2O+:sinks=1,tova ";
  here.succeed(plain + "--out plain");
  const std::string table = here.succeed(labelled + "--out named");
  CHECK(here.records("named") == here.records("plain"));
  CHECK(contains(table, "Recall at 300 tokens"));
  CHECK(lacks(table, "h2o"));
  for (const char* format : {"markdown", "latex", "csv", "svg", "html", "lm-eval"}) {
    INFO(format);
    const std::string text = here.succeed(fmt::format("report named --format {}", format));
    CHECK(contains(text, "H2O+"));
    CHECK(contains(text, "Recall"));
  }
  const std::string gate = here.run("gate named --baseline plain --max-drop 0.05").out;
  CHECK(contains(gate, "Recall 300 H2O+ 20%"));
  CHECK(lacks(gate, "lacks this cell"));
  CHECK(contains(here.succeed("explain named --policy H2O+ --sample 0"), "Recall at 300 tokens"));

  // It can be given later, and outlasts an extension and a merge.
  CHECK(contains(here.run(labelled + "--out plain").err, "already holds this run"));
  CHECK(contains(
      here.succeed(std::string(kSmallRun) + "--tasks passkey --policies knorm --out plain"),
      "H2O+"));
  CHECK(contains(here.succeed("merge plain --out joined"), "H2O+"));
  CHECK(contains(here.succeed("run --config named --out again"), "H2O+"));
  const std::string moved = here.succeed(std::string(kSmallRun) +
                                         "--tasks passkey --policies tova:label=H2O+ --out named");
  CHECK(contains(moved, "h2o:sinks=1"));
  CHECK(lacks(moved, "tova"));
  CHECK(contains(here.succeed("memory --model tiny --policies h2o:label=Ours --lengths 300"),
                 "Ours"));
}

TEST_CASE("a label that would name two things is refused") {
  const Workspace here;
  const auto refusal = [&](const std::string& flags) { return here.refuse(kSmallRun + flags); };
  CHECK(contains(refusal("--policies h2o:label=A,tova:label=A"), "h2o has label=A"));
  CHECK(contains(refusal("--policies h2o:label=A,h2o:label=B"), "h2o has label=A"));
  CHECK(contains(refusal("--policies h2o:sinks=0+4:label=A"), "stands for 2"));
  CHECK(contains(refusal("--tasks ruler:label=A"), "stands for 13"));
  CHECK(contains(refusal("--policies h2o:label=full"), "the name of another"));
  CHECK(contains(refusal("--policies h2o:label="), "needs 1 to 80 characters"));
}

TEST_CASE("`report` chooses cells, keeps their full, and writes a paper's files") {
  const Workspace here;
  here.succeed(std::string(kSmallRun) +
               "--tasks passkey,uuid --policies tova,tova:kv=int8,knorm,full:kv=int8 --regimes "
               "streaming,before-question --out a");
  const auto rows = [&](const std::string& flags) {
    return lines_of(here.succeed("report a --format csv --metric exact_match " + flags)).size() - 1;
  };
  CHECK(rows("") == 2 * (2 + 3 * 2 * 2));
  CHECK(rows("--policies tova") == 2 * (1 + 2 * 2));
  CHECK(rows("--tasks uuid --budgets 5x --regimes streaming") == 2 + 3);
  CHECK(contains(here.refuse("report a --policies h2o"),
                 "the policies are: full, full:kv=int8, knorm"));
  CHECK(contains(here.refuse("report a --tasks uu"), "the tasks are: passkey, uuid"));
  CHECK(contains(here.refuse("report a --budgets 3x"), "the budgets are: 20%, 50%"));
  CHECK(contains(here.refuse("report a --regimes decoding"), "no regime \"decoding\""));
  CHECK(contains(here.refuse("report a --max-drop 5"), "write 0.05 for 5%"));
  CHECK(contains(here.refuse("report a --paper p --format csv"), "does not apply to --paper"));

  CHECK(here.succeed("report a --paper p --policies tova:label=Ours,knorm --regimes streaming") ==
        "p/table.tex\np/figure.svg\np/figure.csv\n");
  CHECK(contains(here.read("p/table.tex"), "Ours"));
  CHECK(lines_of(here.read("p/figure.csv")).size() == 1 + 1 + 2 * 2);

  // Only what it wrote itself is replaced or removed.
  here.succeed("report a --paper p --metric contains");
  CHECK(contains(here.read("p/table.tex"), "contains"));
  REQUIRE(here.size("p/figure-4.svg") > 0);
  here.write("p/figure-3.svg", "edited");
  here.succeed("report a --paper p --regimes streaming");
  CHECK(here.size("p/figure-2.svg") + here.size("p/figure-4.svg") == 0);
  CHECK(here.read("p/figure-3.svg") == "edited");
  here.write("p/table.tex", "mine");
  const auto before = here.snapshot("p");
  CHECK(contains(here.refuse("report a --paper p"), "p/table.tex is not as --paper wrote it"));
  CHECK(here.snapshot("p") == before);
  CHECK(contains(here.refuse("report a --paper q --metric all"), "has one --metric"));
}

}  // namespace
}  // namespace kvstress::test
