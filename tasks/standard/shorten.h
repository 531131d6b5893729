// An item that is too long for the model's window.
#pragma once

#include <functional>

#include "tokenizer/chat.h"

namespace kvstress {

// Of the part that is shortened: a character at each end.
constexpr int kLeastKeptBytes = 8;

// Takes out as little as will make the prompt fit: solved examples from the first on, and then the
// middle of the context. The chat's opening, the instruction and the question stay; only where
// there is no context does the question lose its middle. Throws, naming `place`, if that is not
// enough.
void shorten_to_fit(PromptText& prompt, const std::function<bool(const PromptText&)>& fits,
                    std::string_view place);

}  // namespace kvstress
