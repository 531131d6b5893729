// Records as kvpress's evaluation reads them: already cut into context, question and prefix.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "datasets/records.h"
#include "tasks/imports/worded_set.h"

namespace kvstress {

// Whether the record has a column that only this layout has.
bool is_kvpress_record(const Record& record);
WordedRecord read_kvpress_record(const Record& record);

// Hands over the records whose `task` is one of `tasks`, or that name none. A file
// that has none is an Error that lists the tasks that it has.
void for_each_record_of(const DataFile& file, const std::vector<std::string>& tasks,
                        const std::function<void(const Record&)>& visit);

}  // namespace kvstress
