// Runs the built program as a user would: offline, in a folder and with caches of its own.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "records/run.h"
#include "tests/support/support.h"

namespace kvstress::test {

struct Exit {
  int code = 0;  // Minus the signal, if one ended it.
  std::string out;
  std::string err;
};

struct Launch {
  std::string input;
  std::map<std::string, std::string> environment;
  int64_t file_size_limit = 0;     // If set, writes past it fail as on a full disk.
  std::function<void()> in_child;  // Runs last before the program starts.
};

class Workspace {
 public:
  // `tiny` in the folder leads to the tiny Llama.
  Workspace();

  // Words are separated by spaces.
  Exit run(const std::string& command_line, const Launch& launch = {}) const;
  // Requires exit code 0, and returns standard output.
  std::string succeed(const std::string& command_line, const Launch& launch = {}) const;
  // Checks for exit code 2 and no output, and returns standard error.
  std::string refuse(const std::string& command_line, const Launch& launch = {}) const;

  pid_t start(const std::string& command_line, const Launch& launch = {}) const;
  Exit wait(pid_t process) const;
  // Returns when the file is larger than `bytes`, or the process has ended.
  void await_growth(pid_t process, const std::string& file, int64_t bytes) const;

  std::filesystem::path path(const std::string& name) const { return dir_.path() / name; }
  std::string read(const std::string& name) const;
  // 0 if there is no such file.
  int64_t size(const std::string& name) const;
  void write(const std::string& name, std::string_view content) const { dir_.write(name, content); }
  // A copy of the tiny Llama, to be changed.
  void copy_model(const std::string& name) const;
  void replace(const std::string& name, const std::string& from, const std::string& to) const;

  StoredRun stored(const std::string& run) const;
  std::string records(const std::string& run) const { return read(run + "/samples.jsonl"); }
  // Every file's name and content.
  std::map<std::string, std::string> snapshot(const std::string& folder) const;

 private:
  TempDir dir_;
};

// The lines of a text, without their ends.
std::vector<std::string> lines_of(std::string_view text);

}  // namespace kvstress::test
