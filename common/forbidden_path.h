#pragma once

#include <filesystem>

#include "common/error.h"

namespace kvstress {

// For a path that seems to be missing: throws if permissions are what hides it.
inline void refuse_if_forbidden(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::exists(path, error) || error != std::errc::permission_denied) return;
  throw Error("cannot read {}: {}", path.string(), error.message());
}

}  // namespace kvstress
