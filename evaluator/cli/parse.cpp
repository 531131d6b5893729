// Words to Arguments. No other file includes Boost.Program_options, which is slow to compile.
#include <algorithm>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <boost/program_options/value_semantic.hpp>

#include "common/error.h"
#include "common/setting.h"
#include "common/text.h"
#include "evaluator/cli/command.h"

namespace kvstress {
namespace {

namespace po = boost::program_options;

std::vector<po::option> split_into_options(const Command& command,
                                           const std::vector<std::string>& words) {
  po::options_description described;
  for (const Flag& flag : command.flags) {
    if (flag.repeat == Repeat::kRest) {
      described.add_options()(flag.name.c_str(), po::value<std::string>()->multitoken());
    } else {
      described.add_options()(flag.name.c_str(), new po::untyped_value(flag.value.empty()));
    }
  }
  // No abbreviations: a script that relied on one would break when a flag is added.
  constexpr int kStyle =
      po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
  try {
    return po::command_line_parser(words)
        .options(described)
        .style(kStyle)
        .allow_unregistered()
        .run()
        .options;
  } catch (const po::error& error) {
    throw Error("{}; see `kvstress {} --help`", error.what(), command.name);
  }
}

const Flag& find_flag(const Command& command, const po::option& option) {
  std::vector<std::string> names;
  for (const Flag& flag : command.flags) {
    if (!option.unregistered && flag.name == option.string_key) return flag;
    names.push_back("--" + flag.name);
  }
  const std::string typed = split(option.original_tokens.at(0), '=')[0];
  throw Error("{} has no flag {}{}\nIts flags are: {}", command.name, typed, suggest(typed, names),
              names.empty() ? "none" : join(names, " "));
}

void check_operands(const Command& command, const std::vector<std::string>& operands) {
  if (std::ssize(operands) < command.operands.min) {
    throw Error("{0} needs {1}; see `kvstress {0} --help`", command.name, command.operands.usage);
  }
  if (std::ssize(operands) > command.operands.max) {
    if (command.operands.max > 1) {
      throw Error("{} was given {} runs, and its limit is {}", command.name, operands.size(),
                  command.operands.max);
    }
    throw Error("unexpected \"{}\"; lists take commas and no spaces. See `kvstress {} --help`",
                operands[command.operands.max], command.name);
  }
}

}  // namespace

Arguments parse_arguments(const Command& command, const std::vector<std::string>& words) {
  Arguments::Values values;
  for (const Flag& flag : command.flags) values[flag.name];
  std::vector<std::string> operands;
  for (const po::option& option : split_into_options(command, words)) {
    if (option.position_key >= 0) {
      operands.push_back(option.value.at(0));
      continue;
    }
    const Flag& flag = find_flag(command, option);
    std::vector<std::string>& given = values[flag.name];
    if (flag.repeat == Repeat::kOnce && !given.empty()) {
      throw Error("--{} is given twice", flag.name);
    }
    if (flag.value.empty()) given.emplace_back();
    for (const std::string& value : option.value) {
      if (value.empty() || value.starts_with("--")) {
        throw Error("--{0} needs a value: --{0} {1}", flag.name, flag.value);
      }
      given.push_back(value);
    }
  }
  check_operands(command, operands);
  return {std::move(values), std::move(operands)};
}

}  // namespace kvstress
