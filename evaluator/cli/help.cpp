#include "evaluator/cli/help.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/lists.h"
#include "evaluator/cli/terminal.h"

namespace kvstress {
namespace {

struct FlagGroup {
  std::string_view heading;
  std::vector<std::string_view> names;
};

// The flags that a first run does without. A group applies to a command that has its first flag, so
// --max-drop is a detail of `run`, and leads in `search`.
std::vector<FlagGroup> flag_groups() {
  return {
      {"Prompts and data",
       {"seed", "filler", "data-dir", "fewshot", "chat", "thinking", "max-thought-tokens",
        "beyond-window"}},
      {"Graded metrics, and stopping early", {"metrics", "until-decided", "max-drop", "metric"}},
      {"Sampling", {"temperature", "top-k", "top-p", "min-p", "repeats"}},
      {"Servers", {"endpoint", "concurrency", "timeout", "retries"}},
      {"Engines and machines",
       {"engine", "trust-remote-code", "device", "precision", "threads", "simd", "memory-limit",
        "shard", "allow-mixed"}},
  };
}

std::string flag_line(const Setting& flag) {
  const std::string label =
      "  --" + flag.name + (flag.placeholder.empty() ? "" : " " + flag.placeholder);
  return labelled_paragraph(label, flag.help, 26);
}

std::string flag_sections(Settings flags) {
  constexpr size_t kMostWithoutGroups = 16;
  const bool is_long = flags.size() > kMostWithoutGroups;
  std::string grouped;
  for (const FlagGroup& group : flag_groups()) {
    if (!is_long || find_named(flags, group.names[0]) == nullptr) continue;
    grouped += fmt::format("\n{}:\n", group.heading);
    for (const std::string_view name : group.names) {
      const auto flag = std::ranges::find(flags, name, &Setting::name);
      if (flag == flags.end()) continue;
      grouped += flag_line(*flag);
      flags.erase(flag);
    }
  }
  std::string leading = flags.empty() ? "" : "\nFlags:\n";
  for (const Setting& flag : flags) leading += flag_line(flag);
  return leading + grouped;
}

std::string format_example(const Example& example) {
  return fmt::format("  # {}\n  {}\n", example.purpose, example.command_line);
}

}  // namespace

std::string program_help(std::span<const CommandGroup> groups) {
  std::string text =
      "kvstress measures what KV-cache compression costs in accuracy, and where it breaks.\n\n"
      "Usage: kvstress COMMAND [FLAGS]\n"
      "       kvstress COMMAND --help\n"
      "       kvstress --version\n\nExamples:\n";
  for (const Command& command : groups.front().commands) {
    if (!command.examples.empty()) text += format_example(command.examples[0]);
  }
  for (const CommandGroup& group : groups) {
    text += fmt::format("\n{}:\n", group.heading);
    for (const Command& command : group.commands) {
      text += labelled_paragraph("  " + command.name, command.summary, 12);
    }
  }
  return text + "\n" +
         labelled_paragraph("",
                            "Exit codes: 0 done or passed; 1 the gate failed, or a hunt confirmed "
                            "a weakness; 2 bad usage, bad input or a run that could not finish; 3 "
                            "the gate or a search could not decide.",
                            0);
}

std::string command_help(const Command& command, const Settings& flags) {
  const std::string& operands = command.operands.usage;
  std::string text = fmt::format("Usage: kvstress {}{}{} [FLAGS]\n\n", command.name,
                                 operands.empty() ? "" : " ", operands);
  text += labelled_paragraph("", command.summary + ". " + command.details, 0);
  if (!command.examples.empty()) text += "\nExamples:\n";
  for (const Example& example : command.examples) text += format_example(example);
  return text + flag_sections(flags);
}

}  // namespace kvstress
