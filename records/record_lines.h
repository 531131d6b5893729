#pragma once

#include <filesystem>
#include <string_view>

namespace kvstress {

// Throws if the first line of a samples.jsonl shows that the whole file is in another form: a Git
// LFS pointer, UTF-16, or lines that end in CR alone. None of those is a record cut short.
void refuse_converted_records(std::string_view first_line, const std::filesystem::path& file);

}  // namespace kvstress
