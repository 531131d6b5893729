// Which replies the cap on new tokens has cut while their score could still have changed.
#pragma once

#include <span>
#include <string>

#include "records/run.h"

namespace kvstress {

constexpr const char* kCapWarning =
    "the cap on new tokens cut the reply, and more could change its score";

// By the task's main metric, or by one that `also` names.
bool cap_may_have_mattered(const SampleRecord& record, const TaskDescription& task,
                           std::span<const std::string> also = {});

// A stored warning is of the main metric alone, and earlier versions counted every reply that met
// the cap. This counts the cell's records again, for those who show or judge the metrics in `also`.
void recount_cap_warning(Cell& cell, const TaskDescription& task,
                         std::span<const SampleRecord* const> records,
                         std::span<const std::string> also);

}  // namespace kvstress
