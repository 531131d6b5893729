// Oniguruma limits how often a search fails and retries, but not how far it reads: `(?=a*)a` reads
// the rest of the text at every place, and hardly ever fails.
#pragma once

#include <string>
#include <string_view>

namespace kvstress {

// A pattern with the same matches, in which each turn of a repetition costs a retry. `expression`
// must be valid. Throws on the rare syntax whose work cannot be counted so, as a back-reference's.
std::string with_counted_repetitions(std::string_view expression);

}  // namespace kvstress
