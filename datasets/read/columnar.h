// Parquet and Arrow IPC. CMake chooses between with_arrow.cpp and without_arrow.cpp.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "datasets/read/formats.h"

namespace kvstress {

enum class ColumnarFormat { kParquet, kArrowFile, kArrowStream };

// By the first 10 bytes. A text could begin with the magic alone, so what follows is checked too.
inline std::optional<ColumnarFormat> columnar_format(std::string_view start) {
  if (start.starts_with("PAR1\x15")) return ColumnarFormat::kParquet;
  if (start.starts_with(std::string_view("ARROW1\0\0", 8))) return ColumnarFormat::kArrowFile;
  if (start.starts_with("\xFF\xFF\xFF\xFF")) return ColumnarFormat::kArrowStream;
  return std::nullopt;
}

void read_columnar(const std::filesystem::path& path, ColumnarFormat format,
                   const RecordVisitor& visit);

}  // namespace kvstress
