// The help texts, made from the table of commands.
#pragma once

#include "evaluator/cli/command.h"

namespace kvstress {

std::string program_help(std::span<const Command> commands);
std::string command_help(const Command& command);

// `label`, then `text` from column `indent` on, broken between words to fit the terminal's line.
std::string labelled_paragraph(std::string_view label, std::string_view text, size_t indent);

}  // namespace kvstress
