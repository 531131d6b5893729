#include "common/python_json.h"

#include <algorithm>

#include "common/error.h"
#include "common/files.h"
#include "common/json.h"

namespace kvstress {

size_t end_of_json_string(std::string_view text, size_t at) {
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return at + 1;
}

std::string quote_non_finite(std::string text, NanIs nan) {
  if (text.find("NaN") == text.npos && text.find("Infinity") == text.npos) return text;
  std::string quoted;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    end = text[at] == '"' ? end_of_json_string(text, at + 1)
                          : std::max(text.find_first_of("\" \t\r\n,:[]{}", at), at + 1);
    const std::string_view word = std::string_view(text).substr(at, end - at);
    if (word == "NaN" && nan == NanIs::kNull) {
      quoted += "null";
    } else if (word == "NaN" || word == "Infinity" || word == "-Infinity") {
      quoted += fmt::format("\"{}\"", word);
    } else {
      quoted += word;
    }
  }
  return quoted;
}

std::string replace_lone_surrogates(std::string text) {
  constexpr size_t kEscapeBytes = 6;
  // The first half is D800 to DBFF, and the second DC00 to DFFF.
  const auto is_half = [&](size_t at, std::string_view second_digits) {
    return at + kEscapeBytes <= text.size() && text.compare(at, 2, "\\u") == 0 &&
           (text[at + 2] == 'd' || text[at + 2] == 'D') &&
           second_digits.find(text[at + 3]) != std::string_view::npos &&
           text.find_first_not_of("0123456789abcdefABCDEF", at + 4) >= at + kEscapeBytes;
  };
  for (size_t at = text.find('\\'); at != text.npos; at = text.find('\\', at + 2)) {
    if (is_half(at, "89abAB") && is_half(at + kEscapeBytes, "cdefCDEF")) {
      at += kEscapeBytes;
    } else if (is_half(at, "89abcdefABCDEF")) {
      text.replace(at, kEscapeBytes, "\\ufffd");
    }
  }
  return text;
}

Json read_python_json_file(const std::filesystem::path& path) {
  // The index of a model with a hundred thousand tensors takes about 10 MB.
  constexpr uint64_t kMaxFileBytes = 64 << 20;
  std::string text = read_text_file(path, kMaxFileBytes);
  if (is_git_lfs_pointer(text)) {
    throw Error("{} is a Git LFS pointer, not the file itself. Run `git lfs pull`.", path.string());
  }
  return parse_json(quote_non_finite(std::move(text), NanIs::kText), path.string());
}

}  // namespace kvstress
