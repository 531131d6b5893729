// Safetensors files, their index, and the match of their tensors with config.json. A file named
// `NAME.header` becomes NAME.safetensors, so that mutations need not keep its length right.
#include "tests/fuzz/harness.h"
#include "tests/fuzz/stored_tensors.h"
#include "tests/support/support.h"

namespace kvstress::fuzz {
namespace {

namespace fs = std::filesystem;

// A sketch is a header, and a last line with the size of the data.
std::string whole_file(std::string_view sketch) {
  static const std::string data = [] {
    std::string bytes;
    for (uint64_t i = 0; i < 1 << 15; ++i) append_little_endian(bytes, i, 2);
    return bytes;
  }();
  const size_t line_end = std::min(sketch.rfind('\n'), sketch.size());
  std::string file;
  append_little_endian(file, line_end, 8);
  file += sketch.substr(0, line_end);
  return file.append(data, 0,
                     std::strtoul(std::string(sketch.substr(line_end)).c_str(), nullptr, 10));
}

std::string sketch_of(std::string_view file) {
  const uint64_t length = little_endian(file.substr(0, 8));
  return fmt::format("{}\n{}", file.substr(8, length), file.size() - 8 - length);
}

bool run(const Files& given) {
  Files files = given;
  for (const auto& [name, content] : given) {
    if (!name.ends_with(".header")) continue;
    files[fs::path(name).replace_extension(".safetensors")] = whole_file(content);
    files.erase(name);
  }
  const fs::path folder = write_folder(files);
  return accepts([&] {
    for (const auto& [name, content] : files) {
      if (!name.ends_with(".safetensors")) continue;
      check_tensors(list_safetensors(std::make_shared<const WeightsFile>(folder / name)), content);
    }
    if (files.contains("config.json")) read_model(folder);
  });
}

std::vector<Files> seeds() {
  const std::string small = R"({"__metadata__":{"format":"pt"},)"
                            R"("a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},)"
                            R"("b":{"dtype":"BF16","shape":[4],"data_offsets":[24,32]},)"
                            R"("c":{"dtype":"I64","shape":[],"data_offsets":[32,40]},)"
                            R"("d":{"dtype":"F16","shape":[0,7],"data_offsets":[40,40]}})"
                            "\n40";
  std::vector<Files> all = {{{"model.header", small}}, {{"model.safetensors", whole_file(small)}}};
  for (const char* model : {"llama2", "gpt2-scales", "falcon-7b", "opt-350m", "qwen3"}) {
    Files& seed = all.emplace_back();
    for (const auto& [name, content] : read_folder(test::fixture("models") / model)) {
      if (name.ends_with(".safetensors")) {
        seed[fs::path(name).replace_extension(".header")] = sketch_of(content);
      } else if (name != "golden.json") {
        seed[name] = content;
      }
    }
  }
  return all;
}

}  // namespace

extern const Harness safetensors_harness = {run, seeds};

}  // namespace kvstress::fuzz
