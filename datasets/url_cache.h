// Files at plain URLs, downloaded once.
#pragma once

#include <filesystem>
#include <string_view>

#include "datasets/download_settings.h"

namespace kvstress {

// The file's path in our cache, under the URL's own file name. With `sha256`, other bytes are
// refused.
std::filesystem::path download_url(
    std::string_view url, std::string_view sha256 = {},
    const DownloadSettings& settings = DownloadSettings::from_environment());

}  // namespace kvstress
