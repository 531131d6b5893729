#include "records/folder_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "common/error.h"
#include "common/files.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

bool make_folder(const fs::path& folder) {
  std::error_code error;
  const bool made = fs::create_directories(folder, error);
  if (!error) return made;
  throw Error("cannot make the folder {}: {}; choose another --out", folder.string(),
              error.message());
}

[[noreturn]] void refuse_unwritable(const std::string& folder) {
  throw Error("cannot write in {}: {}; choose another --out", folder, last_system_error());
}

}  // namespace

void require_writable(const fs::path& out, const fs::path& inner) {
  fs::path existing = fs::absolute(out) / inner;
  std::error_code error;
  while (!fs::exists(existing, error)) existing = existing.parent_path();
  if (access((existing / ".").c_str(), W_OK) != 0) refuse_unwritable(out.string());
}

FolderLock::FolderLock(const fs::path& folder) : file_(folder / ".lock") {
  do {
    made_folder_ = make_folder(folder);
  } while (!acquire());
}

// False if the previous holder removed the file between our opening and locking it.
bool FolderLock::acquire() {
  const std::string folder = file_.parent_path().string();
  // NFS locks only files that are open for writing, so the folder itself will not do.
  descriptor_ = open(file_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) refuse_unwritable(folder);
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
    const bool taken = errno == EWOULDBLOCK;
    const std::string cause = last_system_error();
    close(descriptor_);
    if (taken) {
      throw Error("another process is writing the run in {}; wait for it or choose another --out",
                  folder);
    }
    throw Error("cannot lock {}: {}; choose an --out on a file system that has file locks", folder,
                cause);
  }
  struct stat held = {};
  struct stat named = {};
  if (fstat(descriptor_, &held) == 0 && stat(file_.c_str(), &named) == 0 &&
      held.st_ino == named.st_ino) {
    return true;
  }
  close(descriptor_);
  return false;
}

FolderLock::~FolderLock() {
  unlink(file_.c_str());
  close(descriptor_);
  if (made_folder_) rmdir(file_.parent_path().c_str());
}

}  // namespace kvstress
