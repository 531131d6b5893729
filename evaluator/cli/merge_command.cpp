#include "evaluator/cli/commands.h"
#include "evaluator/cli/run_flags.h"
#include "evaluator/tools/merge/merge.h"
#include "reports/formats.h"

namespace kvstress {
namespace {

int merge(const Arguments& arguments) {
  const std::string out = arguments.required("out");
  std::vector<MergeSource> sources;
  for (const std::string& path : arguments.operands()) sources.push_back(stored_run(path));
  print_result(terminal_table(merge_runs(std::move(sources), out,
                                         {.allow_mixed = arguments.has("allow-mixed"),
                                          .allow_partial = arguments.has("allow-partial")})));
  return kExitDone;
}

}  // namespace

Command merge_command() {
  return {
      .name = "merge",
      .summary = "Join shards, or runs of other cells over the same samples",
      .details = "The result has the records of one unbroken run.",
      .operands = {"RUN..", 1, INT32_MAX},
      .flags = std::vector<Flag>{{"out", "RUN", "The joined run. One that is there is extended"},
                                 {"allow-partial", "",
                                  "If records are missing, write an unfinished run, which "
                                  "`kvstress run` can complete"}} +
               run_flags({"allow-mixed"}),
      .examples = {{"Join the shards of a run", "kvstress merge runs/shards/* --out runs/whole"}},
      .handler = merge,
  };
}

}  // namespace kvstress
