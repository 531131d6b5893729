#include "tasks/standard/shorten.h"

#include <algorithm>

#include "common/error.h"
#include "common/text.h"

namespace kvstress {
namespace {

// Both ends stay, since a template's own words and separators stand there.
std::string without_middle(std::string_view text, size_t bytes) {
  const size_t head = floor_character(text, bytes / 2);
  const size_t tail = ceil_character(text, text.size() - (bytes - bytes / 2));
  return std::string(text.substr(0, head)).append(text.substr(tail));
}

// Leaves the most below `too_many` that fits. `keep` sets the amount, and says whether it does.
bool keep_most(size_t too_many, const std::function<bool(size_t)>& keep) {
  if (!keep(0)) return false;
  size_t most = 0;
  while (most + 1 < too_many) {
    const size_t middle = most + (too_many - most) / 2;
    (keep(middle) ? most : too_many) = middle;
  }
  return keep(most);
}

}  // namespace

void shorten_to_fit(PromptText& prompt, const std::function<bool(const PromptText&)>& fits,
                    std::string_view place) {
  const std::vector<ChatTurn> examples = prompt.turns;
  const auto keep_examples = [&](size_t count) {
    prompt.turns.assign(examples.end() - static_cast<ptrdiff_t>(count), examples.end());
    return fits(prompt);
  };
  if (keep_most(examples.size(), keep_examples)) return;

  std::string& part = prompt.context.empty() ? prompt.question : prompt.context;
  const std::string whole = part;
  const auto keep_bytes = [&](size_t bytes) {
    part = without_middle(whole, std::min(bytes + kLeastKeptBytes, whole.size()));
    return fits(prompt);
  };
  if (keep_most(whole.size(), keep_bytes)) return;
  throw Error(
      "{}: the instruction, the question and the reply leave no room for the rest of this item in "
      "the model's window",
      place);
}

}  // namespace kvstress
