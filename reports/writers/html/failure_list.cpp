// Chooses the failures and prompts that the page holds, within its limits, and says what it lacks.
#include <fmt/core.h>

#include <algorithm>

#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"
#include "reports/answer.h"
#include "reports/escape.h"
#include "reports/wording.h"
#include "reports/writers/html/failure_texts.h"
#include "reports/writers/html/parts.h"

namespace kvstress {
namespace {

// A page stays small enough to attach to a message, and making its prompts takes seconds at most.
constexpr size_t kMostFailuresOfCell = 200;
constexpr size_t kFailureBytes = 5'000'000;
constexpr size_t kPromptBytes = 4'000'000;
constexpr size_t kMostPrompts = 2000;
constexpr int64_t kMostPromptTokens = 3'000'000;
constexpr size_t kMostBytesOfPrompt = 100'000;

struct ListedCell {
  size_t run = 0;
  const Cell* cell = nullptr;
  std::vector<FailedSample> failures;
  Json listed = Json::array();  // The first of those.
};

// The prompts of the listed failures, each once, the most wanted first.
class WantedPrompts {
 public:
  size_t add(size_t run, const SampleRecord& record) {
    const auto [place, is_new] = places_.try_emplace(
        {run, record.cell.full(), record.sample, record.prompt_sha256}, wanted_.size());
    if (is_new) wanted_.emplace_back(run, &record);
    return place->second;
  }

  std::vector<ShownPrompt> find(std::span<const StoredRun> runs, const PromptFinder& finder) const {
    std::vector<ShownPrompt> prompts(
        wanted_.size(),
        {.why_missing = finder ? "The page has reached its limit on prompts. `kvstress probes "
                                 "--config RUN/report.json` prints them all."
                               : "This page was made without prompts."});
    if (!finder) return prompts;
    std::map<size_t, std::vector<size_t>> by_run;
    int64_t tokens = 0;
    for (size_t i = 0; i < std::min(wanted_.size(), kMostPrompts) && tokens < kMostPromptTokens;
         ++i) {
      by_run[wanted_[i].first].push_back(i);
      tokens += wanted_[i].second->prompt_tokens.value_or(0);
    }
    for (const auto& [run, places] : by_run) {
      std::vector<ShownPrompt> found =
          finder(runs[run], list_of(places, [&](size_t i) { return wanted_[i].second; }));
      for (size_t i = 0; i < places.size(); ++i) prompts[places[i]] = std::move(found.at(i));
    }
    return prompts;
  }

 private:
  std::map<std::tuple<size_t, CellKey, int, std::string>, size_t> places_;
  std::vector<std::pair<size_t, const SampleRecord*>> wanted_;
};

// Every cell's worst, then every cell's second worst, so that a limit falls evenly on all.
void list_in_turn(std::vector<ListedCell>& cells, std::span<const StoredRun> runs,
                  WantedPrompts& prompts) {
  size_t bytes = 0;
  for (size_t rank = 0; rank < kMostFailuresOfCell && bytes < kFailureBytes; ++rank) {
    for (ListedCell& listed : cells) {
      if (rank >= listed.failures.size()) continue;
      const FailedSample& failure = listed.failures[rank];
      Json json =
          failure_json(failure, runs[listed.run].report.task(listed.cell->key.task).metrics[0]);
      json["prompt"] = prompts.add(listed.run, *failure.own);
      bytes += dump_json(json).size();
      listed.listed.push_back(std::move(json));
    }
  }
}

std::string failure_counts(const ListedCell& listed) {
  const Cell& cell = *listed.cell;
  if (listed.failures.empty()) return fmt::format("None of its {} samples fails.", cell.n);
  const auto is_paired = [](const FailedSample& one) { return one.value_of_reference.has_value(); };
  const std::array phrases = {"worse than " + cell.reference,
                              std::ranges::all_of(listed.failures, is_paired)
                                  ? "wrong, but no worse than " + cell.reference
                                  : "wrong",
                              "as good as " + cell.reference + " with another reply"};
  std::vector<std::string> counts;
  for (size_t group = 0; group < phrases.size(); ++group) {
    const auto count =
        std::ranges::count(listed.failures, static_cast<FailureGroup>(group), &FailedSample::group);
    if (count > 0)
      counts.push_back(fmt::format("{} {} {}", count, count == 1 ? "is" : "are", phrases[group]));
  }
  return fmt::format("Of {} samples, {}.", cell.n, join(counts, "; "));
}

Json listed_cell_json(ListedCell& listed, const StoredRun& run, const std::string& prefix,
                      const std::string& program) {
  const Cell& cell = *listed.cell;
  Json facts = Json::array();
  const auto add = [&](const std::string& style, const std::string& text) {
    facts.push_back(Json::array({style, printable(text)}));
  };
  if (run.records.empty()) {
    add("warning", run.name + " has no samples.jsonl, so its samples cannot be listed.");
  } else {
    add("", failure_counts(listed) + (listed.failures.size() > 1 ? " The worst come first." : ""));
  }
  if (const CellVerdict* verdict = run.conclusions.find(cell.key))
    add(fmt::format("verdict {}", style_of(verdict->standing)), verdict->reason);
  if (const size_t more = listed.failures.size() - listed.listed.size(); more > 0) {
    add("warning", fmt::format("The page holds the worst {}. samples.jsonl has {} more.",
                               listed.listed.size(), more));
  }
  for (const std::string& warning : messages_of(cell.warnings, cell.n)) add("quiet", warning);
  const auto has_needle = [](const FailedSample& one) {
    return one.own->needle_survival.has_value();
  };
  if (!std::ranges::all_of(listed.failures, has_needle))
    add("quiet",
        "`explain` replays only samples whose needle kvstress followed through its own cache.");
  std::string command = explain_command(run, cell.key, 0, program);
  command.resize(command.rfind(' '));  // The script adds each sample's number.
  return {{"name", printable(prefix + cell.key.name())},
          {"facts", std::move(facts)},
          {"command", command},
          {"failures", std::move(listed.listed)}};
}

// The cell that loses the most samples, or else one with any failure.
size_t first_to_show(const std::vector<ListedCell>& cells) {
  const auto interest = [](const ListedCell& listed) {
    return std::pair(std::ranges::count(listed.failures, FailureGroup::kLost, &FailedSample::group),
                     !listed.failures.empty());
  };
  return std::ranges::max_element(cells, {}, interest) - cells.begin();
}

// No text can then end the element, or open a comment in it.
std::string json_in_script(const Json& data) {
  return join(split(dump_json(data), '<'), "\\u003c");
}

constexpr std::string_view kFailurePanel =
    R"(<aside id="failures" tabindex="-1" aria-labelledby="cell-name" data-first="{}" hidden>
<button id="back">Back to the cell</button><h2 id="cell-name"></h2><div id="cell-facts"></div>
<div id="filter"><label>Search these samples <input id="search" type="search"></label>
<output id="count"></output></div>
<div id="failure-list"></div><button id="more">Show more</button></aside>
<script type="application/json" id="cell-data">{}</script>
)";

}  // namespace

FailureList failure_list(std::span<const StoredRun> runs, const ReportOptions& options) {
  std::vector<ListedCell> cells;
  for (size_t run = 0; run < runs.size(); ++run) {
    auto failed = failed_samples(runs[run]);
    for (const Cell& cell : runs[run].report.cells)
      cells.push_back({run, &cell, std::move(failed[cell.key])});
  }
  WantedPrompts wanted;
  list_in_turn(cells, runs, wanted);

  const std::vector<ShownPrompt> prompts = wanted.find(runs, options.find_prompts);
  const size_t found =
      std::ranges::count_if(prompts, [](const ShownPrompt& one) { return !one.pieces.empty(); });
  const size_t bytes = std::min(kPromptBytes / std::max<size_t>(found, 1), kMostBytesOfPrompt);
  Json data = {{"cells", Json::array()}, {"prompts", Json::array()}};
  for (const ShownPrompt& prompt : prompts) {
    data["prompts"].push_back(prompt.pieces.empty()
                                  ? Json{{"missing", prompt.why_missing}}
                                  : Json{{"pieces", pieces_json(prompt.pieces, bytes)}});
  }

  const std::vector<std::string> labels = run_labels(runs);
  size_t failures = 0;
  size_t held = 0;
  for (ListedCell& listed : cells) {
    failures += listed.failures.size();
    held += listed.listed.size();
    data["cells"].push_back(listed_cell_json(listed, runs[listed.run],
                                             runs.size() > 1 ? labels[listed.run] + ": " : "",
                                             options.program));
  }
  const auto share = [](size_t part, size_t whole) {
    return part == whole ? fmt::format("all {}", whole) : fmt::format("{} of the {}", part, whole);
  };
  std::string contents = "Before you share this file: it holds the run's names and paths as typed";
  if (held > 0) {
    contents += fmt::format(
        ", the replies and right answers of {} failures, and {}", share(held, failures),
        found == 0 ? "no prompt. Replies may quote their prompts"
                   : share(found, prompts.size()) +
                         " prompts behind those. `report --no-prompts` leaves the prompts out");
  }
  return {fmt::format(kFailurePanel, first_to_show(cells), json_in_script(data)), contents + "."};
}

}  // namespace kvstress
