#include "common/error.h"
#include "datasets/read/columnar.h"

namespace kvstress {

bool has_arrow_support() { return false; }

void read_columnar(const std::filesystem::path& path, ColumnarFormat format,
                   const RecordVisitor& /*visit*/) {
  const bool is_parquet = format == ColumnarFormat::kParquet;
  throw Error(
      "{} is {} file, and this build has no Apache Arrow to read it. Convert it to JSON Lines (in "
      "Python: datasets.Dataset.{}(FILE).to_json(\"data.jsonl\")), or build with Arrow as "
      "docs/downloads.md shows",
      path.string(), is_parquet ? "a Parquet" : "an Arrow",
      is_parquet ? "from_parquet" : "from_file");
}

}  // namespace kvstress
