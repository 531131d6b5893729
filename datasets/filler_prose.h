// The fillers that need no file.
#pragma once

#include <memory>

#include "datasets/filler.h"

namespace kvstress {

// Short paragraphs on everyday subjects. A stream takes every subject once before any comes again,
// and avoids giving a sentence twice: repeated text draws a model's attention as prose does not.
std::unique_ptr<Filler> make_prose_filler();

// Five trivial sentences, over and over. That is its purpose, so it never reports a repeat.
std::unique_ptr<Filler> make_noise_filler();

}  // namespace kvstress
