#include "common/text.h"

#include <fmt/core.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace kvstress {
namespace {

template <typename Number>
std::optional<Number> parse_whole_text(std::string_view text) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, status] = std::from_chars(text.data(), end, value);
  if (status != std::errc() || stop != end) return std::nullopt;
  return value;
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n\f\v";
  const size_t first = text.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpaces) - first + 1);
}

std::string ascii_lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (is_ascii_upper(c)) c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (true) {
    const size_t end = text.find(separator);
    pieces.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::string join(std::span<const std::string> pieces, std::string_view separator) {
  std::string joined;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (i > 0) joined += separator;
    joined += pieces[i];
  }
  return joined;
}

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  constexpr size_t kShortBytes = 16;
  if (part.size() <= kShortBytes || from >= text.size()) return text.find(part, from);
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

std::optional<int64_t> parse_integer(std::string_view text) {
  return parse_whole_text<int64_t>(text);
}

std::optional<double> parse_real(std::string_view text) {
  const std::optional<double> value = parse_whole_text<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<bool> parse_switch(std::string_view text) {
  const std::string word = ascii_lower(trim(text));
  if (word == "on" || word == "true" || word == "yes" || word == "1") return true;
  if (word == "off" || word == "false" || word == "no" || word == "0") return false;
  return std::nullopt;
}

CodePoint decode_utf8(std::string_view text) {
  size_t bytes = 0;
  UChar32 value = 0;
  U8_NEXT(text, bytes, text.size(), value);
  return {value < 0 ? U'\uFFFD' : value, static_cast<int>(bytes), value >= 0};
}

void append_utf8(std::string& text, char32_t code_point) {
  std::array<char, U8_MAX_LENGTH> bytes{};
  size_t count = 0;
  U8_APPEND_UNSAFE(bytes, count, code_point);
  for (const char byte : std::span(bytes).first(count)) text += byte;
}

std::u32string code_points(std::string_view text) {
  std::u32string points;
  while (!text.empty()) {
    const CodePoint next = decode_utf8(text);
    points += next.value;
    text.remove_prefix(next.bytes);
  }
  return points;
}

size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return !U8_IS_TRAIL(byte); });
}

size_t floor_character(std::string_view text, size_t at) {
  while (at > 0 && at < text.size() && U8_IS_TRAIL(text[at])) --at;
  return at;
}

size_t ceil_character(std::string_view text, size_t at) {
  while (at < text.size() && U8_IS_TRAIL(text[at])) ++at;
  return at;
}

std::optional<size_t> find_invalid_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    UChar32 value = 0;
    U8_NEXT(text, at, text.size(), value);
    if (value < 0) return start;
  }
  return std::nullopt;
}

std::string replace_invalid_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const CodePoint next = decode_utf8(bytes);
    append_utf8(text, next.value);
    bytes.remove_prefix(next.bytes);
  }
  return text;
}

std::string format_bytes(double bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit > 0 && bytes < 100 ? 1 : 0, kUnits[unit]);
}

}  // namespace kvstress
