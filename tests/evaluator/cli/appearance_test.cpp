// What holds for every command's help and output. The commands are read from the program's help,
// so a new one is covered, or fails here until it is.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "common/text.h"
#include "reports/escape.h"
#include "tests/evaluator/cli/program.h"
#include "tests/support/terminal.h"

namespace kvstress::test {
namespace {

using Variables = std::map<std::string, std::string>;

// The first column of the lines under `heading`, such as "run" or "--model M".
std::vector<std::string> labels_under(const std::string& heading, const std::string& help) {
  std::vector<std::string> labels;
  for (const std::string& line : lines_of(help.substr(help.find(heading + '\n')))) {
    if (line.empty()) break;
    if (!line.starts_with("  ") || line[2] == ' ') continue;
    labels.push_back(line.substr(2, line.find("  ", 2) - 2));
  }
  return labels;
}

// Those under `first` and under every later heading.
std::vector<std::string> labels_from(const std::string& first, const std::string& help) {
  std::vector<std::string> labels;
  for (const std::string& line : lines_of(help.substr(help.find(first + '\n')))) {
    if (line.starts_with(' ') || !line.ends_with(':')) continue;
    for (const std::string& label : labels_under(line, help)) labels.push_back(label);
  }
  return labels;
}

std::vector<std::string> command_names(const Workspace& here) {
  std::vector<std::string> names = labels_from("Start here:", here.succeed("--help"));
  REQUIRE(names.size() > 10);
  return names;
}

void check_width(const std::string& text) {
  for (const std::string& line : lines_of(text)) {
    CHECK_MESSAGE(display_width(line) <= kTerminalColumns, line);
  }
}

// Both streams, as a terminal of 100 columns receives them.
std::string on_terminal(const Workspace& here, const std::string& command_line,
                        const Variables& variables) {
  const Terminal terminal(kTerminalColumns);
  const int line = terminal.open_line();
  const auto attach = [&] {
    dup2(line, STDOUT_FILENO);
    dup2(line, STDERR_FILENO);
  };
  const pid_t process = here.start(command_line, {.environment = variables, .in_child = attach});
  close(line);
  std::string seen = terminal.read_screen();
  here.wait(process);
  // The terminal itself puts a return before each line end.
  for (size_t at = 0; (at = seen.find("\r\n", at)) != std::string::npos;) seen.erase(at, 1);
  return seen;
}

TEST_CASE("every help fits 100 columns, keeps to the project's words and shows only its flags") {
  const Workspace here;
  check_width(here.succeed("--help"));
  for (const std::string& command : command_names(here)) {
    INFO(command);
    const std::string help = here.succeed(command + " --help");
    check_width(help);
    // What other tools call a policy, a budget or a regime.
    for (const char* word : {"method", " press", "strateg", "algorithm", "compression ratio",
                             "cache size", "prefill"}) {
      CHECK_MESSAGE(ascii_lower(help).find(word) == std::string::npos, word);
    }
    std::set<std::string> flags;
    for (const std::string& label : labels_from("Flags:", help)) flags.insert(split(label, ' ')[0]);
    REQUIRE(contains(help, "Examples:"));
    for (const std::string& line : labels_under("Examples:", help)) {
      for (const std::string& word : split(line, ' ')) {
        if (word.starts_with("--")) CHECK_MESSAGE(flags.contains(word), word);
      }
    }
  }
}

TEST_CASE("the help of run leads with the flags of a first run, and groups all the others") {
  const Workspace here;
  const std::string help = here.succeed("run --help");
  CHECK(join(labels_under("Flags:", help), " ") ==
        "--model M --tasks T,.. --lengths N,.. --samples N --config FILE --policies P,.. "
        "--budgets B,.. --regimes R,.. --kv TYPE --out RUN --dry-run");
  std::set<std::string> shown;
  for (const std::string& label : labels_from("Flags:", help))
    CHECK_MESSAGE(shown.insert(split(label, ' ')[0]).second, label);
  CHECK(shown.contains("--endpoint"));
  CHECK(shown.contains("--shard"));
  CHECK(labels_under("Flags:", here.succeed("search --help")).front() == "--max-drop D");
}

TEST_CASE("a flag takes the same kind of value in every command") {
  const Workspace here;
  std::map<std::string, std::string> kinds;
  for (const std::string& command : command_names(here)) {
    for (std::string label : labels_from("Flags:", here.succeed(command + " --help"))) {
      // A run is a folder, `report` can show several metrics, and `memory` several types.
      if (label == "--out RUN") label = "--out DIR";
      if (label == "--metric M,..") label = "--metric M";
      if (label == "--kv TYPE,..") label = "--kv TYPE";
      const std::string& usual = kinds.try_emplace(split(label, ' ')[0], label).first->second;
      CHECK_MESSAGE(label == usual, command);
    }
  }
  CHECK(kinds.at("--json") == "--json");
}

TEST_CASE("no command draws in a log or under NO_COLOR, and all that is for people fits") {
  if (!has_terminals()) return;
  const std::string probes = " --model tiny --lengths 400 --samples 2";
  const std::string cells =
      " --threads 1 --policies scissorhands:history=40:threshold=held:recent=4,observed-attention";
  const std::vector<std::string> command_lines = {
      "run --out run" + probes + cells,
      "report run --metric all --by-memory --generation",
      "gate run --max-drop 0.1",
      "explain run",
      "merge run --out merged",
      "probes" + probes,
      "score probes.jsonl --predictions full=replies.jsonl --out scored",
      "trace --model tiny --input prompt.json",
      "tokenize --model tiny",
      "analyze --model tiny --lengths 32 --samples 2 --positions 9" + cells,
      "search --model tiny --lengths 400 --max-drop 0.4 --budgets 2x,5x" + cells,
      "hunt --model tiny --lengths 400 --samples 120 --policies h2o --budgets 50% --threads 1",
      "memory --model tiny --policies scissorhands:history=40:threshold=held:recent=4",
      "bench --model tiny --lengths 100" + cells,
      "selftest --threads 1",
      "fetch --model tiny",
      "list"};
  const std::set<std::string> print_data = {"probes", "trace", "tokenize"};

  // One for each kind of output, so that no command finds its work done.
  const std::array<Workspace, 2> places;
  for (const Workspace& here : places) {
    here.write("prompt.json", R"({"context": "Once", "question": " upon"})");
    here.write("probes.jsonl", here.succeed("probes" + probes));
    here.write("replies.jsonl", R"([{"id": "uuid/400/0", "prediction": "a"},
                                    {"id": "uuid/400/1", "prediction": "b"}])");
  }
  std::vector<std::string> covered;
  for (const std::string& command_line : command_lines) {
    INFO(command_line);
    covered.push_back(split(command_line, ' ')[0]);
    const Exit logged = places[0].run(command_line, {.environment = {{"TERM", "xterm"}}});
    CHECK_MESSAGE(logged.code != 2, logged.err);
    const std::string plain =
        on_terminal(places[1], command_line, {{"TERM", "xterm"}, {"NO_COLOR", "1"}});
    CHECK_FALSE(plain.empty());
    CHECK((logged.out + logged.err + plain).find_first_of("\033\r") == std::string::npos);
    if (!print_data.contains(covered.back())) check_width(logged.out + plain);
  }
  CHECK(std::ranges::is_permutation(covered, command_names(places[0])));
  CHECK(contains(on_terminal(places[0], "run --out drawn" + probes, {{"TERM", "xterm"}}), "\033["));
}

TEST_CASE("an error is wrapped on a terminal, and stays one line in a log") {
  if (!has_terminals()) return;
  const Workspace here;
  const std::string wrapped = on_terminal(here, "run --policies none", {});
  check_width(wrapped);
  CHECK(lines_of(wrapped).size() > 1);
  CHECK(lines_of(here.refuse("run --policies none")).size() == 1);
}

}  // namespace
}  // namespace kvstress::test
