#include "datasets/url_cache.h"

#include <algorithm>

#include "common/digest.h"
#include "common/error.h"
#include "common/text.h"
#include "datasets/net/cache_files.h"
#include "datasets/net/http.h"
#include "datasets/net/transfer.h"

namespace kvstress {
namespace {

// The file keeps its name, because readers take hints from the extension. The digest is part of the
// key, so a file is only ever found under a digest that it was checked against.
std::filesystem::path cache_path(std::string_view url, std::string_view digest,
                                 const DownloadSettings& settings) {
  const std::string_view path = url.substr(0, url.find_first_of("?#"));
  std::string name(path.substr(path.rfind('/') + 1));
  std::erase_if(name, [](char c) { return !is_name_character(c); });
  if (!is_safe_relative_path(name)) name = "file";
  const std::string key = sha256(fmt::format("{} {}", url, ascii_lower(digest))).substr(0, 24);
  return settings.own_cache / "urls" / key / name;
}

}  // namespace

std::filesystem::path download_url(std::string_view url, std::string_view sha256,
                                   const DownloadSettings& settings) {
  const Transfer transfer{.url = std::string(url),
                          .name = printable_url(std::string(url)),
                          .target = cache_path(url, sha256, settings),
                          .digest = ascii_lower(sha256)};
  if (!sha256.empty() && !is_hex(transfer.digest, 64)) {
    throw Error("{}: \"{}\" is not a SHA-256 digest of 64 hexadecimal digits", transfer.name,
                sha256);
  }
  if (is_file(transfer.target)) return transfer.target;
  if (settings.offline) {
    throw Error("{} is not in the cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set",
                transfer.name);
  }
  const FileLock lock(transfer.target.string() + ".lock", transfer.name, settings);
  if (is_file(transfer.target)) return transfer.target;
  HttpClient client(settings, /*with_token=*/false);
  if (const auto failure = download_file(client, transfer)) {
    throw Error("cannot download {}: {}", transfer.name, failure->describe());
  }
  return transfer.target;
}

}  // namespace kvstress
