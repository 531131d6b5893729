#include <filesystem>

#include "common/digest.h"
#include "common/error.h"
#include "common/files.h"
#include "common/lists.h"
#include "common/text.h"
#include "evaluator/cli/command.h"
#include "evaluator/cli/process.h"
#include "evaluator/cli/terminal.h"
#include "evaluator/tools/show.h"
#include "evaluator/tools/stored_prompts.h"
#include "records/folder_lock.h"
#include "reports/plots/plots.h"
#include "reports/writers/writers.h"

namespace kvstress {
namespace {

constexpr int kMostRuns = 64;

std::string format_summaries() {
  std::vector<std::string> summaries =
      list_of(all_report_formats(), [](const ReportFormat& format) {
        return fmt::format("{} ({})", format.name, format.summary);
      });
  return "The formats are " + join(summaries, ", ") + ".";
}

// Lists what --paper wrote in a folder, as sha256sum does. A file that is not listed, or has been
// edited since, is the user's.
constexpr const char* kPaperLedger = ".kvstress-paper";

std::string ledger_line(const std::string& name, std::string_view content) {
  return fmt::format("{}  {}\n", sha256(content), name);
}

void store_paper(const std::filesystem::path& folder, const std::vector<PaperFile>& files) {
  namespace fs = std::filesystem;
  const std::string before =
      has_file(folder / kPaperLedger) ? read_file(folder / kPaperLedger) : "";
  std::string now;
  for (const PaperFile& file : files) now += ledger_line(file.name, file.content);
  const auto is_listed = [](const fs::path& path, const std::string& ledger) {
    const std::string name = path.filename().string();
    return ledger.find(fmt::format("  {}\n", name)) != std::string::npos && is_file(path) &&
           ledger.find(ledger_line(name, read_file(path))) != std::string::npos;
  };
  const std::string known = before + now;
  for (const PaperFile& file : files) {
    const fs::path path = folder / file.name;
    if (has_file(path) && !is_listed(path, known)) {
      throw Error(
          "{} is not as --paper wrote it, so nothing was written; move it, or name another "
          "folder",
          path.string());
    }
  }
  std::vector<fs::path> stale;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (find_named(files, name) == nullptr && is_listed(entry.path(), before))
      stale.push_back(entry.path());
  }
  for (const fs::path& path : stale) fs::remove(path);
  for (const PaperFile& file : files) write_file_atomically(folder / file.name, file.content);
  write_file_atomically(folder / kPaperLedger, now);
}

void write_paper(const CommandLine& line, const std::filesystem::path& folder,
                 const ReportOptions& options, const CellChoice& choice) {
  for (const char* flag : {"format", "plot", "by-memory", "generation", "legend"}) {
    if (line.has(flag)) throw Error("--{} does not apply to --paper", flag);
  }
  check_report_options(options, "latex");
  const std::vector<PaperFile> files =
      paper_files(open_runs(line.operands(), options, choice), options);
  require_writable(folder);
  std::filesystem::create_directories(folder);
  store_paper(folder, files);
  for (const PaperFile& file : files) print_result((folder / file.name).string() + "\n");
  if (files.size() == 1) print_notice("There is no figure, as no method's memory is known");
}

int report(CommandLine& line) {
  std::string format = "table";
  ReportOptions options{.program = program_as_typed()};
  bool without_prompts = false;
  CellChoice choice;
  std::optional<std::filesystem::path> paper;
  const auto lower = [](Given v) { return ascii_lower(v.text()); };
  line.read({
      {"format", "F", "One of the formats above (default: table)", into(format)},
      {"paper", "DIR", "Write a paper's table.tex, figure.svg and figure.csv there", into(paper)},
      {"metric", "M,..",
       "The metrics to show, or `all` (default: a probe's main metric, and the usual ones of other "
       "tasks). A single one is also what cells are judged by",
       into(options.metrics)},
      {"max-drop", "D",
       "The margin of the answer, as `gate` takes it (default: 0.05, or 5% of a perplexity)",
       [&](Given v) { options.max_drop = v.real(0, 1e9); }},
      {"tasks", "T,..", "Show only these tasks or suites; T:label=NAME renames one",
       into(choice.tasks)},
      {"policies", "P,..", "Show only these policies, and full; P:label=NAME renames one",
       into(choice.policies)},
      {"lengths", "N,..", "Show only these lengths",
       [&](Given v) { choice.lengths = v.lengths(1, kMaxLength); }},
      {"budgets", "B,..", "Show only these budgets, and the cells that have none",
       [&](Given v) {
         choice.budgets = v.list([](Given one) { return Budget(one.text()).text(); });
       }},
      {"regimes", "R,..", "Show only these regimes, and the cells that have none",
       [&](Given v) {
         choice.regimes = v.list([](Given one) { return parse_regime(one.text()); });
       }},
      {"tables", "KIND,..", "Show only these tables: " + join(table_kind_names(), ", "),
       [&](Given v) { options.tables = v.list(lower); }},
      {"by-memory", "", "Rank cells by measured bytes, and mark the observed frontier",
       into(options.by_memory)},
      {"generation", "", "Also show how the replies changed: length, loops, divergence",
       into(options.generation)},
      {"legend", "", "For table, say how to read the columns", into(options.legend)},
      {"plot", "KIND", "For svg, only one of: " + join(names_in(all_plot_kinds()), ", "),
       [&](Given v) { options.plots = {v.choice(names_in(all_plot_kinds()))}; }},
      {"standalone", "", "For latex, a whole document in place of tables to \\input",
       into(options.standalone)},
      {"no-prompts", "", "For html, leave out the failed samples' prompts, which may be private",
       into(without_prompts)},
  });
  if (without_prompts && ascii_lower(format) != "html")
    throw Error("--no-prompts needs --format html");
  if (!without_prompts) {
    options.find_prompts = [](const StoredRun& run, std::span<const SampleRecord* const> records) {
      return stored_prompts(run, records, print_notice);
    };
  }
  if (paper) {
    write_paper(line, *paper, options, choice);
  } else {
    print_result(show_stored(line.operands(), ascii_lower(format), options, choice));
  }
  return kExitDone;
}

}  // namespace

Command report_command() {
  return {
      .name = "report",
      .summary = "Show runs as tables, plots or a web page",
      .details = "Several runs are set side by side. " + format_summaries() +
                 " In place of a run, name what `explain`, `search`, `analyze`, `memory` or "
                 "`bench` stored, to see it again; for those, json is a format too.",
      .operands = {"RUN..", 1, kMostRuns},
      .examples = {{"The table again, with every metric", "kvstress report runs/a --metric all"},
                   {"A table and a figure for a paper", "kvstress report runs/a --paper paper"},
                   {"Two models side by side, in LaTeX",
                    "kvstress report runs/a runs/b --format latex > table.tex"},
                   {"Look through the failed samples",
                    "kvstress report runs/a --format html > report.html"}},
      .handler = report,
  };
}

}  // namespace kvstress
