// RULER's tasks from files that RULER's generator wrote, or from kvpress's copies of them.
#pragma once

#include <string>

#include "datasets/data_file.h"
#include "tasks/imports/worded_set.h"

namespace kvstress {

// From a file that is given, in any of the three layouts.
WordedSplit read_ruler_file(const std::string& task, const DataFile& file);
// From the file under `--data-dir` whose path names the task and the length, else from kvpress's
// data set on the Hub.
WordedSplit load_published_ruler(const std::string& task, const TaskSetup& setup);

}  // namespace kvstress
