// The safetensors format: the length of a JSON header, the header, and the tensors' bytes.
#include <algorithm>

#include "common/error.h"
#include "common/json.h"
#include "common/text.h"
#include "engine/model/checkpoint/checkpoint.h"

namespace kvstress {
namespace {

constexpr uint64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 16 << 20;  // A tensor takes about 110.

// Counted from the start of the data.
struct Span {
  uint64_t begin = 0;
  uint64_t end = 0;
};

std::optional<NumberType> number_type(std::string_view name) {
  if (name == "F32") return NumberType::kF32;
  if (name == "F16") return NumberType::kF16;
  if (name == "BF16") return NumberType::kBf16;
  return std::nullopt;
}

std::vector<uint64_t> read_counts(const StoredTensor& tensor, const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || list->size() > kMaxAxes ||
      !std::all_of(list->begin(), list->end(), std::mem_fn(&Json::is_number_unsigned))) {
    tensor.file->refuse_as_damaged(fmt::format("tensor {} has no valid {}", tensor.name, key));
  }
  return list->get<std::vector<uint64_t>>();
}

// Fills in the tensor's type, shape and strides.
Span read_entry(const Json& entry, StoredTensor& tensor) {
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string()) {
    tensor.file->refuse_as_damaged(fmt::format("tensor {} has no valid dtype", tensor.name));
  }
  tensor.type_name = type->get<std::string>();
  tensor.type = number_type(tensor.type_name);
  tensor.shape = read_counts(tensor, entry, "shape");
  tensor.strides.resize(tensor.shape.size());
  uint64_t elements = 1;
  for (size_t axis = tensor.shape.size(); axis-- > 0;) {
    tensor.strides[axis] = elements;
    elements = saturated_product(elements, tensor.shape[axis]);
  }
  const std::vector<uint64_t> ends = read_counts(tensor, entry, "data_offsets");
  if (ends.size() != 2 || ends[0] > ends[1] ||
      (tensor.type && ends[1] - ends[0] != saturated_product(elements, bytes_of(*tensor.type)))) {
    tensor.file->refuse_as_damaged(
        fmt::format("the data_offsets of tensor {} do not fit its shape", tensor.name));
  }
  return {ends[0], ends[1]};
}

void check_coverage(const WeightsFile& file, uint64_t data_start, std::vector<Span> spans) {
  std::sort(spans.begin(), spans.end(), [](const Span& a, const Span& b) {
    return std::pair(a.begin, a.end) < std::pair(b.begin, b.end);
  });
  uint64_t covered = 0;
  for (const Span& span : spans) {
    if (span.begin != covered) {
      file.refuse_as_damaged(
          fmt::format("its tensors overlap or leave a gap at byte {} of the data", covered));
    }
    covered = span.end;
  }
  file.require(data_start, covered);
  if (const uint64_t rest = file.size() - data_start - covered; rest != 0) {
    file.refuse_as_damaged(fmt::format("{} bytes follow its last tensor", rest));
  }
}

}  // namespace

std::vector<StoredTensor> list_safetensors(const std::shared_ptr<const WeightsFile>& file) {
  const uint64_t header_bytes = little_endian(file->read(0, kLengthBytes));
  if (header_bytes > UINT32_MAX || file->read(kLengthBytes, 1) != "{") {
    file->refuse_as_damaged("it does not start as a safetensors file does");
  }
  if (header_bytes > kMaxHeaderBytes) {
    throw Error("{}: its header is larger than the limit of {}", file->path().string(),
                format_bytes(kMaxHeaderBytes));
  }
  const Json header = parse_json(file->read(kLengthBytes, header_bytes),
                                 fmt::format("the header of {}", file->path().string()));
  check_tensor_count(*file, header.size() - header.count("__metadata__"));
  const uint64_t data_start = kLengthBytes + header_bytes;
  std::vector<StoredTensor> tensors;
  std::vector<Span> spans;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    StoredTensor tensor{.name = name, .file = file};
    spans.push_back(read_entry(entry, tensor));
    tensor.offset = data_start + spans.back().begin;
    tensors.push_back(std::move(tensor));
  }
  check_coverage(*file, data_start, std::move(spans));
  return tensors;
}

}  // namespace kvstress
