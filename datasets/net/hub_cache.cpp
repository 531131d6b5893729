#include "datasets/net/hub_cache.h"

#include <unistd.h>

#include "common/error.h"
#include "common/files.h"
#include "common/text.h"
#include "datasets/net/cache_files.h"
#include "datasets/net/transfer.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

// Refs and markers only save later requests, and a read-only cache must still serve its files.
void write_if_possible(const fs::path& path, std::string_view content) {
  try {
    make_folders_for(path);
    write_file_atomically(path, content);
  } catch (const Error&) {
    return;
  }
}

}  // namespace

HubCache::HubCache(RepoKind kind, std::string_view id, const DownloadSettings& settings)
    : folder_(settings.hub_cache / ((kind == RepoKind::kModel ? "models--" : "datasets--") +
                                    join(split(id, '/'), "--"))),
      own_cache_(settings.own_cache) {}

fs::path HubCache::snapshot(std::string_view commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path HubCache::blob(std::string_view etag) const { return folder_ / "blobs" / etag; }

fs::path HubCache::lock(std::string_view etag) const {
  return folder_.parent_path() / ".locks" / folder_.filename() / fmt::format("{}.lock", etag);
}

void HubCache::link(std::string_view etag, std::string_view commit, std::string_view name) const {
  const fs::path path = snapshot(commit) / name;
  make_folders_for(path);
  // Renamed into place, which replaces a dangling link and never shows half a copy.
  const fs::path draft = fmt::format("{}.{}.tmp", path.string(), getpid());
  std::error_code error;
  fs::remove(draft, error);
  fs::create_symlink(blob(etag).lexically_relative(path.parent_path()), draft, error);
  if (error) fs::copy_file(blob(etag), draft, error);
  if (!error) fs::rename(draft, path, error);
  if (!error) return;
  const std::string cause = error.message();
  fs::remove(draft, error);
  throw Error("cannot write {}: {}", path.string(), cause);
}

std::optional<std::string> HubCache::read_ref(std::string_view revision) const {
  const fs::path path = folder_ / "refs" / revision;
  if (!is_file(path)) return std::nullopt;
  std::string commit(trim(read_file(path)));
  if (!is_hex(commit, 40)) return std::nullopt;
  return commit;
}

void HubCache::write_ref(std::string_view revision, std::string_view commit) const {
  // No newline: Python does not strip one.
  if (read_ref(revision) != commit) write_if_possible(folder_ / "refs" / revision, commit);
}

bool HubCache::is_absent(Absence absence, std::string_view commit, std::string_view name) const {
  return is_file(absence_marker(absence, commit, name));
}

void HubCache::mark_absent(Absence absence, std::string_view commit, std::string_view name) const {
  if (is_absent(absence, commit, name)) return;
  write_if_possible(absence_marker(absence, commit, name), "");
}

fs::path HubCache::absence_marker(Absence absence, std::string_view commit,
                                  std::string_view name) const {
  if (absence == Absence::kConfirmed) return folder_ / ".no_exist" / commit / name;
  return own_cache_ / "absent" / folder_.filename() / commit / name;
}

}  // namespace kvstress
