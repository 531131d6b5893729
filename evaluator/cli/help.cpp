#include "evaluator/cli/help.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "reports/escape.h"

namespace kvstress {
namespace {

std::string format_example(const Example& example) {
  return fmt::format("  # {}\n  {}\n", example.purpose, example.command_line);
}

}  // namespace

std::string labelled_paragraph(std::string_view label, std::string_view text, size_t indent) {
  std::string done;
  std::string prefix(label);
  if (!label.empty() && label.size() + 2 > indent) done = std::exchange(prefix, "") + '\n';
  prefix.resize(indent, ' ');
  done += terminal_paragraph(prefix, text);
  return done.substr(0, done.find_last_not_of(" \n") + 1) + '\n';
}

std::string program_help(std::span<const Command> commands) {
  std::string text =
      "kvstress measures what KV-cache compression costs in accuracy, and where it breaks.\n\n"
      "Usage: kvstress COMMAND [FLAGS]\n"
      "       kvstress COMMAND --help\n"
      "       kvstress --version\n\nCommands:\n";
  for (const Command& command : commands) {
    text += labelled_paragraph("  " + command.name, command.summary, 12);
  }
  text += "\nExamples:\n";
  constexpr size_t kCommandsWithExamples = 3;
  for (const Command& command : commands.first(std::min(kCommandsWithExamples, commands.size()))) {
    if (!command.examples.empty()) text += format_example(command.examples[0]);
  }
  return text +
         "\nExit codes: 0 done or passed, 1 the gate failed, 2 bad usage, bad input or a run that "
         "could not\nfinish, 3 the gate could not decide.\n";
}

std::string command_help(const Command& command) {
  const std::string& operands = command.operands.usage;
  std::string text = fmt::format("Usage: kvstress {}{}{} [FLAGS]\n\n", command.name,
                                 operands.empty() ? "" : " ", operands);
  text += labelled_paragraph("", command.summary + ". " + command.details, 0);
  if (!command.flags.empty()) text += "\nFlags:\n";
  for (const Flag& flag : command.flags) {
    const std::string label = "  --" + flag.name + (flag.value.empty() ? "" : " " + flag.value);
    text += labelled_paragraph(label, flag.help, 26);
  }
  if (!command.examples.empty()) text += "\nExamples:\n";
  for (const Example& example : command.examples) text += format_example(example);
  return text;
}

}  // namespace kvstress
