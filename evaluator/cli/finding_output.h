// The flags and the output that `explain`, `search`, `analyze`, `memory` and `bench` share.
#pragma once

#include <filesystem>
#include <optional>

#include "common/json_fwd.h"
#include "evaluator/cli/command.h"

namespace kvstress {

// --format and --json.
std::vector<Flag> finding_flags();
// --out, for a finding that is stored only when asked.
Flag finding_out_flag();

// The kind and a digest of the document, so that other figures never replace a stored finding.
std::string name_by_content(const Json& document);

class FindingOutput {
 public:
  // Made before the work, so that a wrong flag costs none.
  explicit FindingOutput(const Arguments& arguments);

  // Prints the finding, and stores it under `name` if there is a folder.
  void show(const Json& document, std::string_view name,
            const std::optional<std::filesystem::path>& folder) const;

 private:
  std::string format_;
};

}  // namespace kvstress
