// Values of flags and of config files. `what` names the setting in errors, such as "--samples".
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

int64_t parse_whole_setting(std::string_view what, std::string_view typed, int64_t min,
                            int64_t max);
// A number of tokens: 16384, or 16k or 1M in powers of two, as context windows are named.
int parse_length_setting(std::string_view what, std::string_view typed, int min, int max);
// Refuses neighbours that spell one usual length with its commas, as 16,384 does and 256,512 does
// not. Lists that a run has stored were accepted once, and are not put through this.
void refuse_split_length(std::string_view what, std::span<const int> numbers);
// 512M, 4G, 1.5GiB. As in Slurm and Docker, G and GB both mean 2^30.
int64_t parse_size_setting(std::string_view what, std::string_view typed);
// One of `choices`, given in any letter case.
std::string parse_choice_setting(std::string_view what, std::string_view typed,
                                 const std::vector<std::string>& choices);
// The comma-separated items of all values, trimmed.
std::vector<std::string> parse_list_setting(std::string_view what,
                                            std::span<const std::string> values);

// "; did you mean NAME?" if one of the names is close to what was typed, and otherwise nothing.
std::string suggest(std::string_view typed, std::span<const std::string> names);

}  // namespace kvstress
