// Filler from a user's own text.
#pragma once

#include <memory>
#include <string>

#include "datasets/data_file.h"
#include "datasets/filler.h"

namespace kvstress {

// The prose of a text file, or the `text` fields of a file of records, with one space between words
// and a blank line between paragraphs. A file with no words is an Error.
std::string read_filler_text(const DataFile& file);
// The same of a path, or of "c4", which downloads.
std::string read_named_filler_text(const std::string& name);

// `text` is as read_filler_text gives it. A stream starts at a random sentence, and goes on from
// the first after the last.
std::unique_ptr<Filler> make_text_filler(std::string text);

}  // namespace kvstress
