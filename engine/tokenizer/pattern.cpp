#include "engine/tokenizer/pattern.h"

#include <oniguruma.h>

#include <array>
#include <memory>
#include <mutex>

#include "common/error.h"
#include "common/text.h"

namespace kvstress {
namespace {

const OnigUChar* onig_bytes(const char* text) { return reinterpret_cast<const OnigUChar*>(text); }

std::string onig_message(int code, OnigErrorInfo* info) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  onig_error_code_to_str(message.data(), code, info);
  return reinterpret_cast<const char*>(message.data());
}

std::shared_ptr<OnigRegexType> compile(const std::string& expression) {
  // Oniguruma searches from any number of threads, but sets up and compiles from one at a time.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  OnigEncoding encoding = ONIG_ENCODING_UTF8;
  onig_initialize(&encoding, 1);
  OnigRegex regex = nullptr;
  OnigErrorInfo info{};
  const OnigUChar* begin = onig_bytes(expression.data());
  const int status = onig_new(&regex, begin, begin + expression.size(), ONIG_OPTION_NONE, encoding,
                              ONIG_SYNTAX_DEFAULT, &info);
  if (status != ONIG_NORMAL) {
    throw Error("the pattern \"{}\" is not valid: {}", expression, onig_message(status, &info));
  }
  return {regex, onig_free};
}

std::vector<Match> search_all(OnigRegex regex, std::string_view text) {
  const std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> region(
      onig_region_new(), [](OnigRegion* used) { onig_region_free(used, 1); });
  const OnigUChar* begin = onig_bytes(text.data());
  const OnigUChar* end = begin + text.size();
  std::vector<Match> matches;
  for (size_t at = 0; at < text.size();) {
    const int found =
        onig_search(regex, begin, end, begin + at, end, region.get(), ONIG_OPTION_NONE);
    if (found == ONIG_MISMATCH) break;
    if (found < 0) {
      OnigErrorInfo none{};
      throw Error("the tokenizer's pattern gave up on this text: {}", onig_message(found, &none));
    }
    const Match match{static_cast<size_t>(region->beg[0]), static_cast<size_t>(region->end[0])};
    // An empty match counts, unless it touches the one before.
    if (match.end == at && !matches.empty() && matches.back().end == at) {
      at += decode_utf8(text.substr(at)).bytes;
      continue;
    }
    matches.push_back(match);
    at = match.end;
  }
  return matches;
}

}  // namespace

Pattern literal_pattern(std::string literal) {
  if (literal.empty()) throw Error("a pattern is empty");
  return [literal = std::move(literal)](std::string_view text) {
    std::vector<Match> matches;
    for (size_t at = text.find(literal); at != std::string_view::npos;
         at = text.find(literal, at + literal.size())) {
      matches.push_back({at, at + literal.size()});
    }
    return matches;
  };
}

Pattern character_pattern(bool (*is_member)(char32_t)) {
  return [is_member](std::string_view text) {
    std::vector<Match> matches;
    for (size_t at = 0; at < text.size();) {
      const CodePoint c = decode_utf8(text.substr(at));
      if (is_member(c.value)) matches.push_back({at, at + c.bytes});
      at += c.bytes;
    }
    return matches;
  };
}

Pattern regex_pattern(const std::string& expression) {
  return [regex = compile(expression)](std::string_view text) {
    return search_all(regex.get(), text);
  };
}

}  // namespace kvstress
