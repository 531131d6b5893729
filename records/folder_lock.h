// Keeps two processes from writing one run.
#pragma once

#include <filesystem>

namespace kvstress {

// Throws unless files could be put in `out`, or in its subfolder `inner`. It makes nothing, so that
// a command that is refused later leaves nothing behind.
void require_writable(const std::filesystem::path& out, const std::filesystem::path& inner = {});

// The system releases the lock when its holder dies, so a killed run needs no cleaning up.
class FolderLock {
 public:
  // Makes the folder if need be. Throws if it cannot be written, or if another process has it.
  explicit FolderLock(const std::filesystem::path& folder);
  // Also removes the folder, if it made it and nothing was put there.
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  bool acquire();

  std::filesystem::path file_;
  bool made_folder_ = false;
  int descriptor_ = -1;
};

}  // namespace kvstress
