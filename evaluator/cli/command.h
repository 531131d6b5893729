// How a command declares itself and reads its flags. A new command is one file that returns a
// Command, and one line in the table in commands.cpp.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

constexpr int kExitDone = 0;
constexpr int kExitGateFailed = 1;
constexpr int kExitError = 2;
constexpr int kExitUndecided = 3;

enum class Repeat {
  kOnce,
  kMany,  // `--flag a --flag b`. With Arguments::list, also `--flag a,b`.
  kRest,  // As kMany, and `--flag a b`. Operands must then stand before the flag.
};

struct Flag {
  std::string name;   // Without the dashes.
  std::string value;  // Its placeholder in the help, such as "FILE". Empty for a switch.
  std::string help;   // With the default, if there is one.
  Repeat repeat = Repeat::kOnce;
};

// What the user typed. Every reader throws an Error that names the flag and the bad value.
class Arguments {
 public:
  using Values = std::map<std::string, std::vector<std::string>, std::less<>>;

  // `values` has a key for each declared flag, with no values if it was not given.
  Arguments(Values values, std::vector<std::string> operands);

  const std::vector<std::string>& operands() const { return operands_; }
  bool declares(std::string_view flag) const { return values_.contains(flag); }
  bool has(std::string_view flag) const { return !all(flag).empty(); }
  // Each value as typed.
  const std::vector<std::string>& all(std::string_view flag) const;
  std::optional<std::string> text(std::string_view flag) const;
  std::string required(std::string_view flag) const;
  // The comma-separated items of all values, trimmed.
  std::vector<std::string> list(std::string_view flag) const;
  std::optional<int> integer(std::string_view flag, int min, int max = INT32_MAX) const;
  // One of `choices`, given in any letter case.
  std::optional<std::string> choice(std::string_view flag,
                                    const std::vector<std::string>& choices) const;

 private:
  Values values_;
  std::vector<std::string> operands_;
};

struct Operands {
  std::string usage;  // Such as "RUN..".
  int min = 0;
  int max = 0;
};

struct Example {
  std::string purpose;
  std::string command_line;  // Starts with "kvstress".
};

struct Command {
  std::string name;
  std::string summary;  // One short line, for the list of commands.
  std::string details;  // For the command's own help, which wraps it. May be empty.
  Operands operands;
  std::vector<Flag> flags;
  std::vector<Example> examples;
  // Returns the exit code. An Error that it throws is printed, and the program exits 2.
  std::function<int(const Arguments&)> handler;
  // Voids results that an earlier call has left, if anything acts on them. It gets the words
  // before they are checked, and again if the command stops with an error.
  std::function<void(const std::vector<std::string>&)> withdraw = [](const auto& /*words*/) {};
};

// The table, in the order of the help.
std::vector<Command> all_commands();

// `words` follow the command's name.
Arguments parse_arguments(const Command& command, const std::vector<std::string>& words);

// Writes to standard output. Throws if that fails, as on a full disk.
void print_result(std::string_view text);
// Writes a line to standard error.
void print_notice(std::string_view text);

}  // namespace kvstress
