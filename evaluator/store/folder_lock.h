// Keeps two processes from writing one run.
#pragma once

#include <filesystem>

namespace kvstress {

// The system releases the lock when its holder dies, so a killed run needs no cleaning up.
class FolderLock {
 public:
  // Makes the folder if need be. Throws if it cannot be written, or if another process has it.
  explicit FolderLock(const std::filesystem::path& folder);
  // Also removes the folder, if it made it and nothing was put there.
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  // Makes the folder if need be, and throws if runs cannot be made in it.
  static void check_writable(const std::filesystem::path& folder);

 private:
  bool acquire();

  std::filesystem::path file_;
  bool made_folder_ = false;
  int descriptor_ = -1;
};

}  // namespace kvstress
