#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "common/error.h"
#include "common/files.h"
#include "common/text.h"
#include "engine/model/checkpoint/checkpoint.h"

namespace kvstress {
namespace {

constexpr uint64_t kMaxStandInBytes = 1 << 20;

void refuse_stand_in(const std::filesystem::path& path, std::string_view content) {
  if (content.empty()) throw Error("{} is empty. Download it again.", path.string());
  refuse_git_lfs_pointer(content, path.string());
  const std::string start = ascii_lower(trim(content).substr(0, 16));
  if (start.starts_with("<!doctype html") || start.starts_with("<html")) {
    throw Error("{} is a web page, not the weights. Download the file itself.", path.string());
  }
}

constexpr int kRowsPerComparison = 64;

size_t row_bytes(const MatrixSource& matrix) { return matrix.columns * bytes_of(matrix.type); }

// A matrix whose rows do not lie whole in the file, as when it is stored transposed. All that it
// spans is held from the first row's reading to the last one's.
class ScatteredRows {
 public:
  ScatteredRows(StoredTensor tensor, size_t width) : tensor_(std::move(tensor)), width_(width) {}

  void operator()(int first_row, int row_count, std::byte* out) const {
    const uint64_t rows = tensor_.shape[0];
    const uint64_t columns = tensor_.shape[1];
    const uint64_t row_step = tensor_.strides[0] * width_;
    const uint64_t column_step = tensor_.strides[1] * width_;
    if (held_->empty()) {
      const uint64_t bytes = (rows - 1) * row_step + (columns - 1) * column_step + width_;
      *held_ = tensor_.file->read(tensor_.offset, bytes);
    }
    for (uint64_t column = 0; column < columns; ++column) {
      const char* from = held_->data() + first_row * row_step + column * column_step;
      for (int row = 0; row < row_count; ++row) {
        std::memcpy(out + (row * columns + column) * width_, from + row * row_step, width_);
      }
    }
    if (first_row + row_count == static_cast<int>(rows)) std::string().swap(*held_);
  }

 private:
  StoredTensor tensor_;
  size_t width_;
  // Shared, because each range of a regrouped matrix has its own copy of this reader.
  std::shared_ptr<std::string> held_ = std::make_shared<std::string>();
};

void read_widened(const MatrixSource& matrix, int first_row, int row_count, void* out) {
  std::vector<std::byte> stored(row_count * row_bytes(matrix));
  matrix.read_rows(first_row, row_count, stored.data());
  for (size_t i = 0; i < static_cast<size_t>(row_count) * matrix.columns; ++i) {
    const float value = widen(matrix.type, stored.data(), i);
    std::memcpy(static_cast<std::byte*>(out) + i * sizeof value, &value, sizeof value);
  }
}

}  // namespace

WeightsFile::WeightsFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  size_ = std::filesystem::file_size(path_, error);
  if (error) throw Error("cannot read {}: {}", path_.string(), error.message());
  if (size_ <= kMaxStandInBytes) refuse_stand_in(path_, read_file(path_));
  descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) throw Error("cannot read {}: {}", path_.string(), last_system_error());
}

WeightsFile::~WeightsFile() { ::close(descriptor_); }

void WeightsFile::require(uint64_t offset, uint64_t bytes) const {
  if (const uint64_t end = saturated_sum(offset, bytes); end > size_) {
    throw Error("{} is cut off: it has {} bytes, but needs at least {}. Download it again.",
                path_.string(), size_, end);
  }
}

void WeightsFile::read(uint64_t offset, uint64_t bytes, void* out) const {
  require(offset, bytes);
  for (uint64_t done = 0; done < bytes;) {
    const ssize_t count = ::pread(descriptor_, static_cast<char*>(out) + done, bytes - done,
                                  static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw Error("cannot read {}: {}", path_.string(), last_system_error());
    if (count == 0) throw Error("{} was cut off while it was being read", path_.string());
    done += count;
  }
}

std::string WeightsFile::read(uint64_t offset, uint64_t bytes) const {
  require(offset, bytes);
  std::string content(bytes, '\0');
  read(offset, bytes, content.data());
  return content;
}

void WeightsFile::refuse_as_damaged(std::string_view cause) const {
  throw Error("{} is damaged: {}. Download or save it again.", path_.string(),
              replace_invalid_utf8(cause));
}

void check_tensor_count(const WeightsFile& file, size_t count) {
  if (count <= kMaxTensors) return;
  throw Error("{} holds more than the limit of {} tensors", file.path().string(), kMaxTensors);
}

MatrixSource stored_matrix(const StoredTensor& tensor) {
  StoredTensor matrix = tensor;
  if (matrix.shape.size() == 1) {
    matrix.shape.insert(matrix.shape.begin(), 1);
    matrix.strides.insert(matrix.strides.begin(), matrix.shape[1]);
  }
  MatrixSource source{.rows = static_cast<int>(matrix.shape[0]),
                      .columns = static_cast<int>(matrix.shape[1]),
                      .type = matrix.type.value()};
  if (matrix.strides != std::vector<uint64_t>{matrix.shape[1], 1}) {
    source.read_rows = ScatteredRows(std::move(matrix), bytes_of(source.type));
    return source;
  }
  source.read_rows = [file = matrix.file, offset = matrix.offset, bytes = row_bytes(source)](
                         int first_row, int row_count, std::byte* out) {
    file->read(offset + first_row * bytes, row_count * bytes, out);
  };
  return source;
}

MatrixSource stack_rows(std::vector<RowRange> ranges) {
  MatrixSource stack{.columns = ranges.front().source.columns, .type = ranges.front().source.type};
  for (const RowRange& range : ranges) {
    stack.rows += range.count;
    if (range.source.type != stack.type) stack.type = NumberType::kF32;
  }
  stack.read_rows = [parts = std::move(ranges), type = stack.type, bytes = row_bytes(stack)](
                        int first_row, int row_count, std::byte* out) {
    int part_start = 0;
    for (const RowRange& part : parts) {
      const int begin = std::max(first_row, part_start);
      const int count = std::min(first_row + row_count, part_start + part.count) - begin;
      const int source_row = part.first + begin - part_start;
      part_start += part.count;
      if (count <= 0) continue;
      std::byte* to = out + (begin - first_row) * bytes;
      if (part.source.type == type) {
        part.source.read_rows(source_row, count, to);
      } else {
        read_widened(part.source, source_row, count, to);
      }
    }
  };
  return stack;
}

std::vector<float> read_as_floats(const MatrixSource& matrix) {
  std::vector<float> values(static_cast<size_t>(matrix.rows) * matrix.columns);
  read_widened(matrix, 0, matrix.rows, values.data());
  return values;
}

bool have_same_bytes(const MatrixSource& a, const MatrixSource& b) {
  if (a.rows != b.rows || a.columns != b.columns || a.type != b.type) return false;
  std::vector<std::byte> a_rows(kRowsPerComparison * row_bytes(a));
  std::vector<std::byte> b_rows(a_rows.size());
  for (int first = 0; first < a.rows; first += kRowsPerComparison) {
    const int count = std::min(kRowsPerComparison, a.rows - first);
    a.read_rows(first, count, a_rows.data());
    b.read_rows(first, count, b_rows.data());
    if (std::memcmp(a_rows.data(), b_rows.data(), count * row_bytes(a)) != 0) return false;
  }
  return true;
}

}  // namespace kvstress
