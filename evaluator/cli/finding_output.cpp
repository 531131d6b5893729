#include "evaluator/cli/finding_output.h"

#include "common/digest.h"
#include "common/error.h"
#include "common/json.h"
#include "evaluator/cli/closed_output.h"
#include "evaluator/cli/format_flags.h"
#include "records/folder_lock.h"
#include "reports/findings/finding.h"

namespace kvstress {

std::vector<Flag> finding_flags() { return format_flags(finding_format_names()); }

Flag finding_out_flag() {
  return {"out", "DIR", "Also store the JSON and its picture under DIR/findings; DIR may be a run"};
}

std::string name_by_content(const Json& document) {
  constexpr size_t kDigits = 8;
  return document["kind"].get<std::string>() + "-" + sha256(dump_json(document)).substr(0, kDigits);
}

FindingOutput::FindingOutput(const Arguments& arguments)
    : format_(read_format(arguments, finding_format_names())) {
  if (arguments.declares("out") && arguments.has("out")) {
    require_writable(arguments.required("out"), kFindingsFolder);
  }
}

void FindingOutput::show(const Json& document, std::string_view name,
                         const std::optional<std::filesystem::path>& folder) const {
  const ShownFinding finding(StoredFinding{std::string(name), dump_json(document, 2) + "\n"});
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
