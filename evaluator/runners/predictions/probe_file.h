// The lines that `probes` wrote, read back as sets of samples.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "datasets/records.h"
#include "evaluator/plan/workload.h"
#include "tasks/reply.h"

namespace kvstress {

struct ProbeLine {
  std::string id;
  size_t line = 0;
  SampleText text;
  ReplyForm form;
  std::map<std::string, std::string> digests;  // By column.
  SampleRecord record;                         // What all its cells share.
};

struct ProbeFile {
  explicit ProbeFile(const std::filesystem::path& path);
  ProbeFile(const ProbeFile&) = delete;
  ProbeFile& operator=(const ProbeFile&) = delete;

  std::string name;
  std::vector<ProbeLine> probes;
  std::map<std::string, size_t> by_id;
  std::map<std::string, std::unique_ptr<Task>> tasks;  // By label.
  Manifest manifest;                                   // Its plan has no cells yet.
  std::vector<TaskSet> sets;  // In the order of that plan. Their samples have text and no scripts.
};

// Whether a line has a value there. A table has an empty cell where JSON has null.
bool is_filled(const Record& line, std::string_view column);

}  // namespace kvstress
