#include "evaluator/cli/finding_output.h"

#include <unistd.h>

#include "common/error.h"
#include "common/files.h"
#include "common/json.h"
#include "common/text.h"
#include "evaluator/cli/closed_output.h"
#include "reports/findings/finding.h"

namespace kvstress {
namespace {

// Makes nothing, so that a command that is refused later leaves nothing behind.
void require_writable(const std::filesystem::path& out) {
  std::filesystem::path existing = std::filesystem::absolute(out) / kFindingsFolder;
  std::error_code error;
  while (!std::filesystem::exists(existing, error)) existing = existing.parent_path();
  if (access((existing / ".").c_str(), W_OK) == 0) return;
  throw Error("cannot write in {}: {}; choose another --out", out.string(), last_system_error());
}

}  // namespace

std::vector<Flag> finding_flags() {
  return {{"format", "F", "One of: " + join(finding_format_names(), ", ") + " (default: table)"},
          {"json", "", "The same as --format json"}};
}

FindingOutput::FindingOutput(const Arguments& arguments)
    : format_(arguments.choice("format", finding_format_names())
                  .value_or(arguments.has("json") ? "json" : "table")) {
  if (arguments.has("json") && format_ != "json") {
    throw Error("--json and --format {} disagree; give one of them", format_);
  }
  if (arguments.declares("out") && arguments.has("out"))
    require_writable(arguments.required("out"));
}

void FindingOutput::show(const Json& document, std::string_view name,
                         const std::optional<std::filesystem::path>& folder) const {
  const StoredFinding finding{std::string(name), dump_json(document, 2) + "\n"};
  // The work is done, so neither a closed pipe nor a full disk may lose both copies of it.
  std::optional<std::filesystem::path> file;
  std::exception_ptr failure;
  try {
    if (folder) file = store_finding(*folder, name, finding);
  } catch (const Error&) {
    failure = std::current_exception();
  }
  print_result(write_findings({&finding, 1}, format_));
  if (failure) std::rethrow_exception(failure);
  if (!file) return refuse_closed_output("send it to a file");
  print_notice(fmt::format("Stored in {}, with its picture beside it", file->string()));
}

}  // namespace kvstress
