// What the built-in filler writes about.
#pragma once

#include <span>
#include <string_view>

namespace kvstress {

// Each topic is the pattern of a paragraph, a sentence a line. In a pattern, {a|b} is one of its
// parts and <word> is one of the people, places and times that are drawn for the paragraph.
// The text has no digits and no talk of keys or codes, so nothing in it resembles a needle.
std::span<const std::string_view> filler_topics();

}  // namespace kvstress
