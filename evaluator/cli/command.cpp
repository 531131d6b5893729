// No other file includes Boost.Program_options, which is slow to compile.
#include "evaluator/cli/command.h"

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <boost/program_options/value_semantic.hpp>

#include <algorithm>
#include <map>

#include "common/error.h"
#include "common/text.h"
#include "evaluator/cli/help.h"

namespace kvstress {
namespace {

namespace po = boost::program_options;

std::vector<po::option> split_into_options(const Command& command, const Settings& flags,
                                           const std::vector<std::string>& words) {
  po::options_description described;
  for (const Setting& flag : flags) {
    if (flag.repeat == Repeat::kRest) {
      described.add_options()(flag.name.c_str(), po::value<std::string>()->multitoken());
    } else {
      described.add_options()(flag.name.c_str(), new po::untyped_value(flag.placeholder.empty()));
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

// As `--no-thinking`, which outranks a config.
bool turns_off(const po::option& option, const Setting& flag) {
  return flag.placeholder.empty() && option.original_tokens.at(0) == "--no-" + flag.name;
}

const Setting& find_flag(const Command& command, const Settings& flags, const po::option& option) {
  std::vector<std::string> names;
  for (const Setting& flag : flags) {
    if (turns_off(option, flag)) return flag;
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

void CommandLine::read(const Settings& flags) {
  if (asks_for_help_) throw CommandHelp{command_help(command_, flags)};
  std::map<std::string, std::vector<std::string>> values;
  for (const po::option& option : split_into_options(command_, flags, words_)) {
    if (option.position_key >= 0) {
      operands_.push_back(option.value.at(0));
      continue;
    }
    const Setting& flag = find_flag(command_, flags, option);
    std::vector<std::string>& given = values[flag.name];
    if (flag.repeat == Repeat::kOnce && !given.empty()) {
      throw Error("--{} is given twice", flag.name);
    }
    if (flag.placeholder.empty()) given.emplace_back(turns_off(option, flag) ? "off" : "");
    for (const std::string& value : option.value) {
      if (value.empty() || value.starts_with("--")) {
        throw Error("--{0} needs a value: --{0} {1}", flag.name, flag.placeholder);
      }
      given.push_back(value);
    }
  }
  check_operands(command_, operands_);
  for (const bool of_config : {true, false}) {
    for (const Setting& flag : flags) {
      if (of_config != (flag.name == "config") || !values.contains(flag.name)) continue;
      const SettingValue value{"--" + flag.name, values[flag.name], SettingValue::Source::kFlag};
      flag.read(value);
      if (flag.is_asked_for_by(value)) given_.push_back(flag.name);
    }
  }
}

void CommandLine::require(std::string_view flag) const {
  if (!has(flag)) throw Error("--{} is required", flag);
}

Settings config_flag(RunConfig& config, const Settings& own) {
  return {{"config", "FILE",
           "Flags as the keys of a JSON object, or a run's report.json. Flags that are typed "
           "outrank it, and --no-NAME turns a switch off",
           [&config, own](Given v) { config = read_run_config(v.text(), own); }}};
}

Settings engine_config_flag(RunConfig& config, const Settings& own) {
  Setting flag = config_flag(config, own)[0];
  flag.read = [&config, read = flag.read](Given file) {
    read(file);
    if (config.endpoints.empty()) return;
    throw Error("{} names endpoints, but this command needs the model's own cache", file.text());
  };
  return {flag};
}

Settings FormatFlags::flags() {
  const auto read_json = [this](Given value) {
    if (!value.is_on()) return;
    if (chosen_.value_or("json") != "json")
      throw Error("--json and --format {} disagree; give one of them", *chosen_);
    chosen_ = "json";
  };
  return {{"format", "F", "One of: " + join(formats_, ", ") + " (default: table)",
           [this](Given v) { chosen_ = v.choice(formats_); }},
          {"json", "", "The same as --format json", read_json}};
}

Settings limit_flags(Limits& limits) {
  return {
      {"max-drop", "D", "The largest absolute drop allowed: 0.05 is five points, or 0.05 nats",
       [&](Given v) { limits.max_drop = v.real(0, 1e9); }},
      {"metric", "M", "The metric to judge (default: each task's main metric)",
       into(limits.metric)},
      {"min-reference", "SCORE",
       "The least that `full` must score (default: 0.5 on probes, else 0)",
       [&](Given v) { limits.min_reference = v.real(0, 1); }},
  };
}

}  // namespace kvstress
