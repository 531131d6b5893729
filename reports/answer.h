// A run's conclusions in a few plain sentences, which each format only typesets.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "records/run.h"

namespace kvstress {

struct Statement {
  std::optional<Standing> standing;
  std::string lead;  // "Not safe, shown to lose more than 5 points (3 of 12 cells)"
  std::vector<std::string> items;
  std::vector<CellKey> cells;  // All that it is about, named or not.
};

struct RunAnswer {
  std::string title;
  std::vector<Statement> statements;
  std::string caveat;
  std::string next;  // "To see why h2o 20% loses". Empty if there is no command.
  std::string command;
};

// One for each run that has been judged.
std::vector<RunAnswer> answers_of(std::span<const StoredRun> runs);

// With only the flags that the run's other cells make necessary.
std::string explain_command(const StoredRun& run, const CellKey& cell, int sample,
                            std::string_view program);

}  // namespace kvstress
