// Files of the Hugging Face Hub, kept in the cache that huggingface_hub uses.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "datasets/download_settings.h"

namespace kvstress {

enum class RepoKind { kModel, kDataset };

// Whether the text has the form `name` or `owner/name`, with an optional `@revision`.
bool is_hub_id(std::string_view spec);

// One repository at one commit. The first file asked for fixes the commit, so that a push cannot
// mix two versions. Files in the cache are not downloaded again, and when the Hub cannot be reached
// the cache alone is used. Not thread-safe; several processes may share a cache.
class HubRepo {
 public:
  // `spec` is `id` or `id@revision`: a branch, a tag or a commit. Makes no request.
  HubRepo(RepoKind kind, std::string_view spec,
          DownloadSettings settings = DownloadSettings::from_environment());
  HubRepo(HubRepo&&) noexcept;
  HubRepo& operator=(HubRepo&&) noexcept;
  ~HubRepo();

  // The path of the file, which is folder() / name. Downloads it if need be.
  std::filesystem::path file(std::string_view name);
  // Nothing if the repository has no such file. Without the Hub, also nothing if the cache has
  // never heard of it; a notice then says so.
  std::optional<std::filesystem::path> optional_file(std::string_view name);
  // The optional files that were taken to be absent without the Hub's word for it.
  const std::vector<std::string>& presumed_absent() const;

  const std::string& id() const;
  // These two are known once a file has been asked for.
  const std::string& commit() const;
  std::filesystem::path folder() const;

 private:
  class Client;
  std::unique_ptr<Client> client_;
};

}  // namespace kvstress
