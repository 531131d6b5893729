// What libFuzzer calls. Each fuzzer is linked with one harness.
#include <cstdlib>
#include <cstring>

#include "common/files.h"
#include "common/text.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/harnesses.h"
#include "tests/fuzz/json_mutation.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace kvstress::fuzz {
namespace {

const Harness& harness() { return *kHarnesses.front().second; }

std::vector<std::string>& dictionary() {
  static std::vector<std::string> words;
  return words;
}

void read_dictionary(const std::filesystem::path& file) {
  for (const std::string& line : split(read_file(file), '\n')) {
    if (line.size() < 3 || line.find('\\') != std::string::npos) continue;
    dictionary().push_back(line.substr(1, line.size() - 2));
  }
}

void write_seeds(const std::filesystem::path& folder) {
  int number = 0;
  for (const Files& seed : harness().seeds()) {
    write_file_atomically(folder / fmt::format("seed-{}", number++), pack(seed));
  }
}

void mutate_bytes(std::string& bytes) {
  constexpr size_t kMostAdded = 128;
  const size_t size = bytes.size();
  bytes.resize(size + kMostAdded);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
}

// Mostly inside one file, so that the others stay sound.
std::string mutate(std::string input, Rng rng) {
  Files files = unpack(input);
  if (files.empty() || rng.below(20) == 0) {
    mutate_bytes(input);
    return input;
  }
  std::string& content = std::next(files.begin(), rng.below(files.size()))->second;
  if (rng.below(4) == 0 || !mutate_json(content, rng, dictionary(), mutate_bytes)) {
    mutate_bytes(content);
  }
  return pack(files);
}

}  // namespace

// libFuzzer leaves flags with two dashes to us.
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  for (const std::string_view word : std::span(*arguments, *count)) {
    const std::string_view value = word.substr(word.find('=') + 1);
    if (word.starts_with("-dict=")) read_dictionary(value);
    if (word.starts_with("--seeds=")) write_seeds(value);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  harness().run(unpack({reinterpret_cast<const char*>(data), size}));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  const std::string input = mutate({reinterpret_cast<const char*>(data), size}, Rng(seed));
  size = std::min(input.size(), max_size);
  std::memcpy(data, input.data(), size);
  return size;
}

}  // namespace kvstress::fuzz
