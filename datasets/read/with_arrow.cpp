// Parquet and Arrow IPC files, through Apache Arrow. python/kvstress/_columnar.py must give the
// same records.
#include <arrow/api.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <parquet/arrow/reader.h>

#include <cmath>

#include "common/error.h"
#include "common/json.h"
#include "common/text.h"
#include "datasets/read/formats.h"

namespace kvstress {
namespace {

// As in JSON Lines: NaN is how pandas marks a missing value.
Json real_to_json(double value) {
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return std::isnan(value) ? Json() : Json(value);
}

class ColumnarReader {
 public:
  ColumnarReader(const std::filesystem::path& path, const RecordVisitor& visit)
      : name_(path.string()), visit_(visit), file_(take(arrow::io::ReadableFile::Open(name_))) {}

  void read_parquet() {
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(file_));
    const auto reader = take(builder.Build());
    read_batches(*take(reader->GetRecordBatchReader()));
  }

  void read_arrow_stream() {
    read_batches(*take(arrow::ipc::RecordBatchStreamReader::Open(file_)));
  }

  void read_arrow_file() {
    const auto reader = take(arrow::ipc::RecordBatchFileReader::Open(file_));
    for (int i = 0; i < reader->num_record_batches(); ++i) {
      if (!visit_rows(*take(reader->ReadRecordBatch(i)))) return;
    }
  }

 private:
  void check(const arrow::Status& status) const {
    if (!status.ok()) throw Error("cannot read {}: {}", name_, status.message());
  }

  template <typename Value>
  Value take(arrow::Result<Value> result) const {
    check(result.status());
    return std::move(result).ValueUnsafe();
  }

  void read_batches(arrow::RecordBatchReader& reader) {
    while (const std::shared_ptr<arrow::RecordBatch> batch = take(reader.Next())) {
      if (!visit_rows(*batch)) return;
    }
  }

  bool visit_rows(const arrow::RecordBatch& batch) {
    check(batch.ValidateFull());  // Offsets in a damaged file could point anywhere.
    for (int64_t row = 0; row < batch.num_rows(); ++row) {
      Json record = Json::object();
      for (int column = 0; column < batch.num_columns(); ++column) {
        const std::string& name = batch.column_name(column);
        if (record.contains(name)) throw Error("{}: two columns are named \"{}\"", name_, name);
        record[name] = to_json(*take(batch.column(column)->GetScalar(row)));
      }
      const RecordOrigin origin{.file = name_, .line = ++rows_, .counts_rows = true};
      if (!visit_(Record(std::move(record), origin))) return false;
    }
    return true;
  }

  Json to_json(const arrow::Scalar& value) const {
    if (!value.is_valid) return nullptr;
    if (const auto* text = dynamic_cast<const arrow::BaseBinaryScalar*>(&value); text != nullptr) {
      // Bytes such as an image's have no JSON form; a task that asks for them hears of a null.
      return find_invalid_utf8(text->view()) ? Json() : Json(text->view());
    }
    if (const auto* list = dynamic_cast<const arrow::BaseListScalar*>(&value); list != nullptr) {
      Json items = Json::array();
      for (int64_t i = 0; i < list->value->length(); ++i) {
        items.push_back(to_json(*take(list->value->GetScalar(i))));
      }
      return items;
    }
    switch (value.type->id()) {
      case arrow::Type::STRUCT:
        return fields_to_json(static_cast<const arrow::StructScalar&>(value));
      case arrow::Type::DICTIONARY:
        return to_json(*take(static_cast<const arrow::DictionaryScalar&>(value).GetEncodedValue()));
      case arrow::Type::EXTENSION:
        return to_json(*static_cast<const arrow::ExtensionScalar&>(value).value);
      case arrow::Type::BOOL:
        return static_cast<const arrow::BooleanScalar&>(value).value;
      case arrow::Type::FLOAT:
        return real_to_json(static_cast<const arrow::FloatScalar&>(value).value);
      case arrow::Type::DOUBLE:
        return real_to_json(static_cast<const arrow::DoubleScalar&>(value).value);
      default:
        break;
    }
    const std::string text = value.ToString();  // Dates and decimals stay text.
    return arrow::is_integer(value.type->id()) ? parse_json(text, name_) : Json(text);
  }

  Json fields_to_json(const arrow::StructScalar& value) const {
    Json fields = Json::object();
    for (int i = 0; i < value.type->num_fields(); ++i) {
      fields[value.type->field(i)->name()] = to_json(*value.value[i]);
    }
    return fields;
  }

  std::string name_;
  const RecordVisitor& visit_;
  std::shared_ptr<arrow::io::ReadableFile> file_;
  size_t rows_ = 0;
};

}  // namespace

bool has_arrow_support() { return true; }

void read_columnar(const std::filesystem::path& path, ColumnarFormat format,
                   const RecordVisitor& visit) {
  ColumnarReader reader(path, visit);
  switch (format) {
    case ColumnarFormat::kParquet:
      return reader.read_parquet();
    case ColumnarFormat::kArrowFile:
      return reader.read_arrow_file();
    case ColumnarFormat::kArrowStream:
      return reader.read_arrow_stream();
  }
}

}  // namespace kvstress
