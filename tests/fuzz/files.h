// A fuzzer's input is a few named files, each after a line `-- name --`.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace kvstress::fuzz {

using Files = std::map<std::string, std::string>;

std::string pack(const Files& files);
// Takes any bytes. A file whose name could lead out of a folder is dropped.
Files unpack(std::string_view input);

// Empty if there is no such file.
std::string content_of(const Files& files, const std::string& name);
Files read_folder(const std::filesystem::path& folder);
// A scratch folder that holds exactly these files, until the next call.
std::filesystem::path write_folder(const Files& files);

}  // namespace kvstress::fuzz
