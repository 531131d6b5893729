#include "common/json.h"
#include "evaluator/cli/commands.h"
#include "evaluator/cli/finding_output.h"
#include "evaluator/cli/limit_flags.h"
#include "evaluator/cli/run_display.h"
#include "evaluator/cli/run_flags.h"
#include "evaluator/tools/search/search.h"

namespace kvstress {
namespace {

std::vector<Flag> search_flags() {
  return limit_flags() +
         std::vector<Flag>{{"over", "budget|length", "What to search (default: budget)"}};
}

SearchRequest read_search_request(const Arguments& arguments) {
  SearchRequest request;
  const auto apply = [&](std::string_view name, const TypedSetting& typed) {
    if (name != "over") return apply_limit(request.limits, name, typed);
    const bool over_length = typed.choice({"budget", "length"}) == "length";
    request.over = over_length ? SearchAxis::kLength : SearchAxis::kBudget;
  };
  request.config = read_run_flags(arguments, {names_of(search_flags()), apply});
  return request;
}

int search(const Arguments& arguments) {
  const FindingOutput output(arguments);
  SearchRequest request = read_search_request(arguments);
  RunDisplay display;
  const SearchResult result = run_search(std::move(request), display.observer());
  display.clear();
  output.show(search_to_json(result), result.name(), result.folder);
  return result.is_decided() ? kExitDone : kExitUndecided;
}

}  // namespace

Command search_command() {
  std::vector<Flag> flags = search_flags() + sample_flags() +
                            run_flags({"policies", "budgets", "regimes", "kv"}) + machine_flags() +
                            run_flags({"allow-mixed", "out"}) + finding_flags();
  reword(flags, "samples",
         "Samples of each task and length: half to screen, and half to confirm (default: enough "
         "for --max-drop, such as 576 for 0.05)");
  reword(flags, "budgets",
         "The budgets to try (default: 16, from 1.25x to 32x). With --over length, a search is "
         "made for each (default: 50%,20%)");
  reword(flags, "lengths",
         "A search is made at each (default: 2048). With --over length, the lengths to try "
         "(default: 512, 768, 1024 and so on, up to the model's window or 32768)");
  reword(flags, "out", "The search's folder. One that is there is resumed (default: under runs/)");
  return {
      .name = "search",
      .summary = "Find the smallest safe budget, or the longest context that a budget survives",
      .details =
          "\"Safe up to 2.5x\" says that 2.5x and every milder budget that was tried stay within "
          "--max-drop of `full`, and that 2.5x also passed the gate on fresh samples. Such a claim "
          "is false at most 5% of the time. Exits 0 if every search has an answer, and 3 if any is "
          "undecided.",
      .flags = flags,
      .examples = {{"How far can two policies go before they lose ten points?",
                    "kvstress search --max-drop 0.1 --policies snapkv,h2o --lengths 1024"},
                   {"How long a context do 512 entries a head survive?",
                    "kvstress search --max-drop 0.1 --over length --budgets 512t"}},
      .handler = search,
  };
}

}  // namespace kvstress
