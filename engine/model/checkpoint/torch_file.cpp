// What torch.save makes of a state dict: a pickle of tensors, each a view of a numbered storage,
// and the storages' bytes. Since PyTorch 1.6 these are members of a zip archive.
#include <algorithm>
#include <array>
#include <functional>

#include "common/error.h"
#include "common/lists.h"
#include "engine/model/checkpoint/checkpoint.h"
#include "engine/model/checkpoint/pickle.h"

namespace kvstress {
namespace {

using Kind = PickleValue::Kind;
using File = std::shared_ptr<const WeightsFile>;
using Storages = std::map<std::string, FileRange>;

constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr size_t kMaxTensorNameBytes = 1024;

struct StorageType {
  std::string_view name;
  uint64_t element_bytes;
  std::optional<NumberType> type;
};

constexpr std::array<StorageType, 10> kStorageTypes = {{
    {"torch.FloatStorage", 4, NumberType::kF32},
    {"torch.HalfStorage", 2, NumberType::kF16},
    {"torch.BFloat16Storage", 2, NumberType::kBf16},
    {"torch.DoubleStorage", 8},
    {"torch.LongStorage", 8},
    {"torch.IntStorage", 4},
    {"torch.ShortStorage", 2},
    {"torch.CharStorage", 1},
    {"torch.ByteStorage", 1},
    {"torch.BoolStorage", 1},
}};

const StorageType* find_storage_type(std::string_view name) {
  return find_named(kStorageTypes, name);
}

// Their first argument is the tensor.
bool rebuilds_parameter(std::string_view name) {
  return name == "torch._utils._rebuild_parameter" ||
         name == "torch._utils._rebuild_parameter_with_state";
}

bool is_allowed(std::string_view name) {
  return name == "collections.OrderedDict" || name == kRebuildTensor || rebuilds_parameter(name) ||
         find_storage_type(name) != nullptr;
}

// A tensor whose offset still counts from the start of its storage.
struct View {
  StoredTensor tensor;
  std::string storage;
  uint64_t element_bytes = 0;
  uint64_t end_byte = 0;
};

class ViewReader {
 public:
  ViewReader(File file, std::string name) : file_(std::move(file)), name_(std::move(name)) {}

  View read(const PickleValue& value) const {
    const bool is_parameter = value.kind == Kind::kCall && rebuilds_parameter(value.text);
    const PickleValue& call = is_parameter ? item(value, 0, Kind::kCall) : value;
    if (call.kind != Kind::kCall || call.text != kRebuildTensor) {
      throw Error("{}: '{}' is not a tensor. Save the model's state dict by itself.",
                  file_->path().string(), name_);
    }
    // A view that is to be negated says so in a seventh argument.
    if (call.items.size() > 6 && !call.items[6]->items.empty()) {
      throw Error("{}: tensor {} is a lazy view, which is not implemented. Save it as safetensors.",
                  file_->path().string(), name_);
    }
    // ("storage", type, key, device, elements), and in the old layout a view that must be None.
    const PickleValue& storage = item(call, 0, Kind::kPersistentId);
    if (storage.items.size() > 5) item(storage, 5, Kind::kNone);
    const StorageType* type = find_storage_type(item(storage, 1, Kind::kName).text);
    if (type == nullptr) refuse();

    const uint64_t first = count(call, 1);
    StoredTensor tensor{.name = name_,
                        .file = file_,
                        .offset = saturated_product(first, type->element_bytes),
                        .type_name = std::string(type->name),
                        .type = type->type,
                        .shape = counts(item(call, 2, Kind::kSequence)),
                        .strides = counts(item(call, 3, Kind::kSequence))};
    if (tensor.shape.size() != tensor.strides.size()) refuse();
    const uint64_t end = saturated_sum(first, elements_spanned(tensor));
    return {std::move(tensor), item(storage, 2, Kind::kText).text, type->element_bytes,
            saturated_product(end, type->element_bytes)};
  }

 private:
  static uint64_t elements_spanned(const StoredTensor& tensor) {
    uint64_t span = 1;
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      if (tensor.shape[axis] == 0) return 0;
      span = saturated_sum(span, saturated_product(tensor.shape[axis] - 1, tensor.strides[axis]));
    }
    return span;
  }

  const PickleValue& item(const PickleValue& list, size_t index, Kind kind) const {
    if (index >= list.items.size()) refuse();
    const PickleValue& value = *list.items[index];
    if (value.kind != kind || value.text.size() > kMaxTensorNameBytes) refuse();
    return value;
  }

  uint64_t count(const PickleValue& list, size_t index) const {
    const int64_t value = item(list, index, Kind::kInteger).integer;
    if (value < 0) refuse();
    return value;
  }

  std::vector<uint64_t> counts(const PickleValue& list) const {
    if (list.items.size() > kMaxAxes) refuse();
    std::vector<uint64_t> values(list.items.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = count(list, i);
    return values;
  }

  [[noreturn]] void refuse() const {
    file_->refuse_as_damaged(fmt::format("tensor {} is not described as torch.save does", name_));
  }

  File file_;
  std::string name_;
};

std::vector<View> read_views(const File& file, const PickleValue& state) {
  if (state.kind != Kind::kDict) file->refuse_as_damaged("it holds no dict of tensors");
  check_tensor_count(*file, state.items.size() / 2);
  std::vector<View> views;
  for (size_t i = 0; i < state.items.size(); i += 2) {
    const PickleValue& key = *state.items[i];
    if (key.kind != Kind::kText || key.text.size() > kMaxTensorNameBytes) {
      file->refuse_as_damaged("one of its keys is not a tensor's name");
    }
    views.push_back(ViewReader(file, key.text).read(*state.items[i + 1]));
  }
  return views;
}

using ReadViews = std::function<std::vector<View>(const File&, const PickleValue&)>;

std::vector<View> read_nested_views(const File& file, const PickleValue& root,
                                    std::map<std::string, std::string>& texts) {
  if (root.kind != Kind::kDict) file->refuse_as_damaged("it holds no dict");
  std::vector<View> views;
  std::vector<std::pair<std::string, const PickleValue*>> dicts = {{"", &root}};
  size_t items = 0;  // Bounded, since dicts may hold each other.
  while (!dicts.empty()) {
    const auto [prefix, dict] = dicts.back();
    dicts.pop_back();
    check_tensor_count(*file, items += dict->items.size() / 2);
    for (size_t i = 0; i < dict->items.size(); i += 2) {
      const PickleValue& value = *dict->items[i + 1];
      if (prefix.size() + dict->items[i]->text.size() > kMaxTensorNameBytes)
        file->refuse_as_damaged("its keys are too long, or its dicts too deep");
      const std::string name = prefix + dict->items[i]->text;
      if (value.kind == Kind::kDict) dicts.emplace_back(name + ".", &value);
      if (value.kind == Kind::kText) texts[name] = value.text.substr(0, kMaxTensorNameBytes);
      if (value.kind == Kind::kCall) views.push_back(ViewReader(file, name).read(value));
    }
  }
  return views;
}

std::vector<StoredTensor> place(std::vector<View> views, const Storages& storages,
                                const std::string& key_prefix) {
  std::vector<StoredTensor> tensors;
  for (View& view : views) {
    const auto storage = storages.find(key_prefix + view.storage);
    if (storage == storages.end() || view.end_byte > storage->second.bytes) {
      view.tensor.file->refuse_as_damaged(
          fmt::format("tensor {} does not lie inside a storage", view.tensor.name));
    }
    view.tensor.offset += storage->second.offset;
    tensors.push_back(std::move(view.tensor));
  }
  return tensors;
}

[[noreturn]] void refuse_big_endian(const WeightsFile& file) {
  throw Error("{} is big-endian, which is not implemented. Save the model as safetensors.",
              file.path().string());
}

std::vector<StoredTensor> list_zip_layout(const File& file, const ReadViews& views_of) {
  const Storages members = read_zip_directory(*file);
  const auto pickle = std::find_if(members.begin(), members.end(), [](const auto& member) {
    return member.first.ends_with("/data.pkl");
  });
  if (pickle == members.end()) file->refuse_as_damaged("it is a zip archive without a data.pkl");
  const std::string top = pickle->first.substr(0, pickle->first.rfind('/') + 1);
  const auto order = members.find(top + "byteorder");
  if (order != members.end() && file->read(order->second.offset, 3) == "big") {
    refuse_big_endian(*file);
  }
  PickleReader reader(*file, pickle->second.offset, pickle->second.bytes, is_allowed);
  return place(views_of(file, reader.next()), members, top + "data/");
}

// Five pickles (a magic number, a version, facts of the system, the tensors, the storages' keys),
// and then each storage: its count of elements, and those, always little-endian.
std::vector<StoredTensor> list_legacy_layout(const File& file, const ReadViews& views_of) {
  PickleReader reader(*file, 0, file->size(), is_allowed);
  if (file->read(0, 1) != "\x80" || reader.next().text != kLegacyMagic) {
    file->refuse_as_damaged("it does not start as a file from torch.save does");
  }
  reader.next();
  reader.next();
  std::vector<View> views = views_of(file, reader.next());
  std::map<std::string, uint64_t> element_bytes;
  for (const View& view : views) element_bytes[view.storage] = view.element_bytes;

  const PickleValue& keys = reader.next();
  Storages storages;
  uint64_t offset = reader.bytes_read();
  for (const PickleValue* key : keys.items) {
    const auto width = element_bytes.find(key->text);
    if (width == element_bytes.end()) file->refuse_as_damaged("it lists a storage of no tensor");
    const uint64_t bytes = saturated_product(little_endian(file->read(offset, 8)), width->second);
    offset += 8;
    file->require(offset, bytes);
    storages[key->text] = {offset, bytes};
    offset += bytes;
  }
  return place(std::move(views), storages, "");
}

std::vector<StoredTensor> list_any_layout(const File& file, const ReadViews& views_of) {
  return (file->read(0, 4) == "PK\3\4" ? list_zip_layout : list_legacy_layout)(file, views_of);
}

}  // namespace

std::vector<StoredTensor> list_torch_tensors(const File& file) {
  return list_any_layout(file, read_views);
}

TorchTree read_torch_tree(const File& file) {
  TorchTree tree;
  tree.tensors = list_any_layout(file, [&](const File& own, const PickleValue& root) {
    return read_nested_views(own, root, tree.texts);
  });
  return tree;
}

}  // namespace kvstress
