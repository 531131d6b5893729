#include "common/digest.h"

#include <openssl/evp.h>

#include <array>
#include <fstream>
#include <vector>

#include "common/error.h"
#include "common/files.h"
#include "common/interruption.h"

namespace kvstress {

Digest::Digest(Kind kind) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const EVP_MD* algorithm = kind == Kind::kSha256 ? EVP_sha256() : EVP_sha1();
  if (!context_ || EVP_DigestInit_ex(context_.get(), algorithm, nullptr) != 1) {
    throw Error("OpenSSL cannot compute {}", kind == Kind::kSha256 ? "SHA-256" : "SHA-1");
  }
}

Digest& Digest::add(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
  return *this;
}

Digest& Digest::add_part(std::string_view bytes) {
  return add(fmt::format("{}:", bytes.size())).add(bytes);
}

Digest& Digest::add_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::vector<char> chunk(size_t{1} << 20);
  while (file) {
    check_interruption();
    file.read(chunk.data(), static_cast<std::streamsize>(chunk.size()));
    add({chunk.data(), static_cast<size_t>(file.gcount())});
  }
  if (!file.eof() || file.bad()) {
    throw Error("cannot read {}: {}", path.string(), last_system_error());
  }
  return *this;
}

std::string Digest::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned size = 0;
  EVP_DigestFinal_ex(context_.get(), bytes.data(), &size);
  std::string hex;
  for (unsigned i = 0; i < size; ++i) hex += fmt::format("{:02x}", bytes[i]);
  return hex;
}

}  // namespace kvstress
