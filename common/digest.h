#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace kvstress {

// A running hash of bytes.
class Digest {
 public:
  enum class Kind { kSha256, kSha1 };

  explicit Digest(Kind kind = Kind::kSha256);
  Digest& add(std::string_view bytes);
  // With its size before it, so that where one part ends and the next begins counts too.
  Digest& add_part(std::string_view bytes);
  Digest& add_file(const std::filesystem::path& path);
  // Lower-case hexadecimal. Nothing may be added afterwards.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

inline std::string sha256(std::string_view bytes) { return Digest().add(bytes).finish(); }

}  // namespace kvstress
