// The lines of samples.jsonl, one at a time.
#pragma once

#include <filesystem>
#include <istream>
#include <string>

namespace kvstress {

// As std::getline, but a line past the limit is an Error before it has filled the memory.
bool read_record_line(std::istream& stream, std::string& line, const std::filesystem::path& file,
                      size_t line_number);

}  // namespace kvstress
