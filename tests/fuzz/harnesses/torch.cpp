// PyTorch checkpoints: `pytorch_model.bin` as it is, or `data.pkl`, which is put in a sound zip
// archive so that a pickle can change its length.
#include "common/files.h"
#include "engine/model/checkpoint/checkpoint.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/stored_tensors.h"
#include "tests/support/support.h"

namespace kvstress::fuzz {
namespace {

using namespace std::string_literals;

constexpr const char* kFile = "pytorch_model.bin";

// All storages are the same bytes. The reader looks at no checksum.
std::string archive_of(const std::string& pickle, int storages, int storage_bytes) {
  std::string archive;
  std::string directory;
  const auto list = [&](const std::string& name, size_t offset, size_t bytes) {
    directory += "PK\1\2" + std::string(16, '\0');
    append_little_endian(directory, bytes, 4);
    append_little_endian(directory, bytes, 4);
    append_little_endian(directory, name.size(), 2);
    directory.append(12, '\0');
    append_little_endian(directory, offset, 4);
    directory += name;
  };
  const std::string local_header = "PK\3\4" + std::string(26, '\0');
  list("model/data.pkl", 0, pickle.size());
  archive = local_header + pickle;
  for (int key = 0; key < storages; ++key) {
    list("model/data/" + std::to_string(key), archive.size(), storage_bytes);
  }
  archive += local_header;
  for (int i = 0; i < storage_bytes; i += 8)
    append_little_endian(archive, i * 0x10001000100031ULL, 8);
  std::string end = "PK\5\6" + std::string(8, '\0');
  append_little_endian(end, directory.size(), 4);
  append_little_endian(end, archive.size(), 4);
  return archive + directory + end + std::string(2, '\0');
}

bool run(const Files& given) {
  Files files = given;
  if (files.erase("data.pkl") > 0) files[kFile] = archive_of(given.at("data.pkl"), 40, 32768);
  const std::filesystem::path folder = write_folder(files);
  return accepts([&] {
    const auto file = std::make_shared<const WeightsFile>(folder / kFile);
    check_tensors(list_torch_tensors(file), files.at(kFile));
    if (files.contains("config.json")) read_model(folder);
  });
}

std::string pickle_of(const std::filesystem::path& path) {
  const WeightsFile file(path);
  for (const auto& [name, range] : read_zip_directory(file)) {
    if (name.ends_with("/data.pkl")) return file.read(range.offset, range.bytes);
  }
  throw Error("{} has no pickle", path.string());
}

std::vector<Files> seeds() {
  // {"w": a 2 x 3 tensor}, and the old layout's other pickles around it.
  const std::string state =
      "\x80\2}q\0U\1wctorch._utils\n_rebuild_tensor_v2\nq\1((U\7storagectorch\nFloatStorage\n"
      "U\1"
      "0U\3cpuK\6NtQK\0K\2K\3\x86K\3K\1\x86\x89"
      "ccollections\nOrderedDict\n)RtRs."s;
  const std::string legacy =
      "\x80\2\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19.\x80\2M\xE9\3."
      "\x80\2}." +
      state + "\x80\2]U\1" + "0a.\6\0\0\0\0\0\0\0twenty-four bytes of f32"s;
  const std::filesystem::path torch = test::fixture("torch-files");
  const std::filesystem::path opt = test::fixture("models/opt");
  std::vector<Files> all = {
      {{"data.pkl", state}},
      {{kFile, archive_of(state, 1, 24)}},
      {{kFile, legacy}},
      {{kFile, read_file(torch / "zip64.bin")}},
      {{kFile, read_file(torch / "views-legacy.bin")}},
      {{"data.pkl", pickle_of(opt / kFile)}, {"config.json", read_file(opt / "config.json")}}};
  for (const char* name : {"parameters.bin", "protocol4.bin", "views.bin"}) {
    all.push_back({{"data.pkl", pickle_of(torch / name)}});
  }
  return all;
}

}  // namespace

extern const Harness torch_harness = {run, seeds};

}  // namespace kvstress::fuzz
