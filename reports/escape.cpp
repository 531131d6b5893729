#include "reports/escape.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.h"
#include "common/unicode.h"

namespace kvstress {
namespace {

// Besides the controls proper: line separators and the marks that reorder text on screen, and the
// two code points that XML forbids.
bool is_control(char32_t c) {
  return c < 0x20 || (c >= 0x7F && c < 0xA0) || (c >= 0x2028 && c <= 0x202E) ||
         (c >= 0x2066 && c <= 0x2069) || c == 0xFFFE || c == 0xFFFF;
}

bool is_one_of(char32_t c, std::string_view ascii) {
  return c < 0x80 && ascii.find(static_cast<char>(c)) != std::string_view::npos;
}

// `replace` gives a character's replacement, or nothing to keep it.
template <typename Replace>
std::string replace_characters(std::string_view text, Replace replace) {
  std::string result;
  while (!text.empty()) {
    const CodePoint next = decode_utf8(text);
    const std::string replacement = replace(next.value);
    if (replacement.empty()) append_utf8(result, next.value);
    result += replacement;
    text.remove_prefix(next.bytes);
  }
  return result;
}

// How many bytes of `text` go on its first line.
size_t first_line_bytes(std::string_view text, int width) {
  size_t fits = 0;
  for (int used = 0; fits < text.size();) {
    const CodePoint next = decode_utf8(text.substr(fits));
    used += columns_of(next.value);
    if (used > width && fits > 0) break;
    fits += next.bytes;
  }
  if (fits == text.size()) return fits;
  if (const size_t space = text.rfind(' ', fits); space != std::string_view::npos && space > 0) {
    return space;
  }
  const size_t mark = text.find_last_of(":,/", fits - 1);
  return mark == std::string_view::npos ? fits : mark + 1;
}

}  // namespace

std::string printable(std::string_view text) {
  return replace_characters(text, [](char32_t c) -> std::string {
    if (!is_control(c)) return "";
    if (c == '\n') return "\\n";
    if (c == '\t') return "\\t";
    return c < 0x100 ? fmt::format("\\x{:02x}", uint32_t{c})
                     : fmt::format("\\u{:04x}", uint32_t{c});
  });
}

std::string escape_xml(std::string_view text) {
  return replace_characters(printable(text), [](char32_t c) -> std::string {
    return is_one_of(c, "<>&\"'") ? fmt::format("&#{};", uint32_t{c}) : "";
  });
}

std::string escape_markdown(std::string_view text) {
  return replace_characters(printable(text), [](char32_t c) -> std::string {
    if (is_one_of(c, "<>&")) return c == '<' ? "&lt;" : c == '>' ? "&gt;" : "&amp;";
    return is_one_of(c, "\\`*_[]|~$#@") ? fmt::format("\\{}", static_cast<char>(c)) : "";
  });
}

std::string escape_latex(std::string_view text) {
  char32_t previous = 0;
  return replace_characters(printable(text), [&](char32_t c) -> std::string {
    const bool dash_ligature = c == '-' && previous == '-';
    previous = c;
    if (dash_ligature) return "{}-";
    if (is_one_of(c, "#$%&_{}")) return fmt::format("\\{}", static_cast<char>(c));
    // At the start of a row these would be read as arguments of the line break before it.
    if (is_one_of(c, "[*")) return fmt::format("{{{}}}", static_cast<char>(c));
    switch (c) {
      case '\\':
        return "\\textbackslash{}";
      case '^':
        return "\\textasciicircum{}";
      case '~':
        return "\\textasciitilde{}";
      case '<':
        return "\\textless{}";
      case '>':
        return "\\textgreater{}";
      case '|':
        return "\\textbar{}";
      case '`':
        return "\\`{}";
      case '"':
        return "\\texttt{\\char34}";
      default:
        break;
    }
    // Of Latin-1's letters, the default font encoding lacks only eth and thorn.
    const bool is_letter =
        c >= 0xC0 && c <= 0xFF && (c | 0x20) != 0xF0 && (c | 0x20) != 0xFE && (c | 0x20) != 0xF7;
    return c < 0x80 || is_letter ? "" : fmt::format("{{[}}U+{:04X}]", uint32_t{c});
  });
}

std::string escape_csv(std::string_view text) {
  std::string field = printable(text);
  if (const std::string_view bare = trim(field); !bare.empty() && is_one_of(bare[0], "=+-@")) {
    field.insert(0, "'");
  }
  // Spreadsheets in some languages split at semicolons.
  if (field.find_first_of(",;\"") == std::string::npos) return field;
  return '"' + replace_characters(field, [](char32_t c) { return c == '"' ? "\"\"" : ""; }) + '"';
}

std::string shell_word(std::string_view text) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
  if (!text.empty() && text.find_first_not_of(kPlain) == std::string_view::npos)
    return std::string(text);
  if (printable(text) == text) return "'" + join(split(text, '\''), "'\\''") + "'";
  std::string word = "$'";
  for (const char c : text) {
    const bool is_plain = kPlain.find(c) != std::string_view::npos;
    word += is_plain ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  }
  return word + "'";
}

int display_width(std::string_view text) {
  int width = 0;
  for (const char32_t c : code_points(text)) width += columns_of(c);
  return width;
}

std::vector<std::string> wrap_text(std::string_view text, int width) {
  std::vector<std::string> lines;
  do {
    const size_t bytes = first_line_bytes(text, width);
    const std::string_view line = text.substr(0, bytes);
    lines.emplace_back(line.substr(0, line.find_last_not_of(' ') + 1));
    text.remove_prefix(std::min(text.find_first_not_of(' ', bytes), text.size()));
  } while (!text.empty());
  return lines;
}

std::string terminal_paragraph(std::string_view prefix, std::string_view text) {
  const int indent = display_width(prefix);
  std::string paragraph;
  for (const std::string& line : wrap_text(printable(text), kTerminalColumns - indent)) {
    paragraph += paragraph.empty() ? std::string(prefix) : std::string(indent, ' ');
    paragraph += line + "\n";
  }
  return paragraph;
}

}  // namespace kvstress
