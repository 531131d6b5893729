// One file from a URL to the disk: resumed, checked, and never seen half-written.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "datasets/net/http.h"

namespace kvstress {

struct Transfer {
  std::string url;   // Asked anew on each try, because the address that it redirects to expires.
  std::string name;  // For messages.
  std::filesystem::path target;
  std::optional<uint64_t> size;
  // 64 digits are the content's SHA-256, and 40 are git's SHA-1 of it. Empty if neither is known.
  std::string digest;
};

bool is_hex(std::string_view text, size_t digits);

// The caller holds the target's lock. Returns the server's or the network's last refusal, or
// nothing once the file is in place. Throws when the disk fails or the bytes stay wrong.
std::optional<HttpReply> download_file(HttpClient& client, const Transfer& transfer);

}  // namespace kvstress
