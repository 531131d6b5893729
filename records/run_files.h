// Reading and writing report.json and samples.jsonl. Every number round-trips exactly, and errors
// name the file, the line and the field.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "common/json_fwd.h"
#include "records/run.h"

namespace kvstress {

constexpr std::string_view kReportFile = "report.json";
constexpr std::string_view kSamplesFile = "samples.jsonl";

// One line, without its line end. A number that is not finite is an Error.
std::string record_to_json(const SampleRecord& record);
SampleRecord parse_record(std::string_view line, std::string_view source, size_t line_number);

// Indented, with a final line end.
std::string report_to_json(const Report& report);
Report parse_report(std::string_view text, std::string_view source);
Report read_report(const std::filesystem::path& file);

// A run is named by its folder, or by either of its two files. Neither need exist.
std::filesystem::path folder_of_run(const std::filesystem::path& path);
// Whether the folder has a samples.jsonl that is not empty.
bool has_records(const std::filesystem::path& folder);

// kIfStored: a run may have been published as its report.json alone.
enum class WithRecords { kNo, kIfStored, kYes };
// `path` is a run's folder, or either of its two files. An unfinished run may lack samples.jsonl,
// or have it cut in mid-line; a finished one must hold exactly the records that its cells count.
StoredRun read_run(const std::filesystem::path& path, WithRecords with_records);

// What was stored in format 1 names neither the cache's type nor Scissorhands' votes, and meant
// other defaults than today's. It is read as if it had named them.

constexpr const char* kKvOfFormat1 = "f32";

// The `config` of a run's report, or of a finding. Others are left as they are.
void migrate_config(Json& config);

}  // namespace kvstress
