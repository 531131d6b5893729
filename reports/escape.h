// Names and outputs come from users and models. These keep them text in each format.
#pragma once

#include <fmt/core.h>

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

// Valid UTF-8 on one line: control characters are spelt out, as `\n` or `\x1b`. All the other
// functions here start from it.
std::string printable(std::string_view text);

// For elements and quoted attributes, in HTML too.
std::string escape_xml(std::string_view text);
std::string escape_markdown(std::string_view text);
// For pdfLaTeX without packages. A character that it lacks is written as [U+4E2D].
std::string escape_latex(std::string_view text);
// Quoted if need be. What a spreadsheet would run as a formula gets an apostrophe in front.
std::string escape_csv(std::string_view text);

// In full. Empty if it is not known, or not finite.
template <typename Number>
std::string csv_number(Number value, bool known = true) {
  return known && std::isfinite(value) ? fmt::format("{}", value) : "";
}

template <typename Number>
std::string csv_number(std::optional<Number> value) {
  return value ? csv_number(*value) : "";
}

// As one word of a shell's command, quoted if need be. What printable() would change is written in
// $'..', which bash and zsh read, so the word can be shown and pasted.
std::string shell_word(std::string_view text);

// The columns that printable text takes in a terminal.
int display_width(std::string_view text);
// Breaks printable text at spaces, or else after punctuation, or else anywhere.
std::vector<std::string> wrap_text(std::string_view text, int width);
// `text` in lines of at most 100 columns: the first after `prefix`, the others indented as far.
std::string terminal_paragraph(std::string_view prefix, std::string_view text);

constexpr int kTerminalColumns = 100;

}  // namespace kvstress
