// samples.jsonl as a file: lines are appended while a run works, and sorted when it ends.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

#include "records/run.h"

namespace kvstress {

// A line in the file, without its end.
struct LinePlace {
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct RecordLine {
  std::string_view text;
  size_t number = 0;  // From 1.
  int64_t offset = 0;
  bool is_ended = true;  // Only the file's last line may lack its end.
};

// Visits the lines that are not blank, holding one at a time.
void visit_record_lines(const std::filesystem::path& file,
                        const std::function<void(const RecordLine&)>& visit);

// Visits every record. A last line that a crash cut short is passed over; damage anywhere else is
// an Error. Returns where the last whole record ends, before its line end.
int64_t scan_journal(const std::filesystem::path& file,
                     const std::function<void(const SampleRecord&, LinePlace)>& visit);

class Journal {
 public:
  // Opens the file for appending, and drops whatever lies after `intact_bytes`.
  Journal(std::filesystem::path file, int64_t intact_bytes);
  ~Journal();
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;

  int64_t size() const { return size_; }
  // Whole lines. They survive the process at once, and a power cut a few seconds later.
  void append(std::string_view lines);
  void sync();
  // Leaves exactly these lines, in this order. After a crash the file is either the old or the new.
  void rewrite(std::span<const LinePlace> lines);

 private:
  void open_file();
  bool is_laid_out_as(std::span<const LinePlace> lines) const;
  [[noreturn]] void fail() const;

  std::filesystem::path file_;
  int descriptor_ = -1;
  int64_t size_ = 0;
  std::chrono::steady_clock::time_point synced_at_ = std::chrono::steady_clock::now();
};

}  // namespace kvstress
