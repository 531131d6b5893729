// The files that RULER, LongBench and kvpress publish: finding one under `--data-dir`, where names
// follow no split, and reading its records.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "datasets/data_file.h"
#include "tasks/imports/worded_set.h"

namespace kvstress {

// From a file's path below the benchmark's folder, in lower case: how well it suits. The highest
// wins, and 0 rules it out.
using Suitability = std::function<int(const std::string& path)>;

struct WantedFile {
  std::vector<std::string> folders;  // What the benchmark's subfolder may be called.
  std::string example;               // A name that would suit, for messages.
  std::string key = "file";          // The task's key that names the file instead.
  Suitability suitability;
};

// Of copies in several formats, JSON wins. A choice that this leaves open is an Error.
std::optional<DataFile> find_wanted_file(const std::filesystem::path& data_dir,
                                         const WantedFile& wanted);
DataFile require_wanted_file(const std::filesystem::path& data_dir, const WantedFile& wanted);

// Whether `name` stands in the path with no letter or digit on either side.
bool path_names(std::string_view path, std::string_view name);

// Records as kvpress's evaluation reads them: already cut into context, question and prefix.

// Whether the record has a column that only this layout has.
bool is_kvpress_record(const Record& record);
WordedRecord read_kvpress_record(const Record& record);

// Hands over the records whose `task` is one of `tasks`, or that name none. A file
// that has none is an Error that lists the tasks that it has.
void for_each_record_of(const DataFile& file, const std::vector<std::string>& tasks,
                        const std::function<void(const Record&)>& visit);

// RULER's tasks from files that RULER's generator wrote, or from kvpress's copies of them.

// From a file that is given, in any of the three layouts.
WordedSplit read_ruler_file(const std::string& task, const DataFile& file);
// From the file under `--data-dir` whose path names the task and the length, else from kvpress's
// data set on the Hub.
WordedSplit load_published_ruler(const std::string& task, const TaskSetup& setup);

}  // namespace kvstress
