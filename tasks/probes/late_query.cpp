// Many equal records, of which one is named only at the end. Until then nothing tells a policy
// which to keep.
#include <fmt/core.h>

#include "tasks/probes/code_records.h"

namespace kvstress {

std::unique_ptr<Task> make_late_query(Options& options) {
  const Depth depth(options, "random");
  const int count = options.integer("keys", 32, 2, kMostPeople, "how many people have a code");
  const bool announces =
      "start" == options.choice("reveal", {"end", "start"},
                                "start, the control, also names the person before the records");
  const ValueKind kind(options);
  const auto draw = [=](Rng& rng, const ProbeFrame& /*frame*/) {
    const std::vector<std::string> owners = draw_people(rng, count);
    Probe probe = draw_code_records(owners, kind, depth, rng);
    if (announces) {
      probe.needles.insert(probe.needles.begin(),
                           {fmt::format("Only the code of {} will be needed.", owners[0])});
    }
    return probe;
  };
  return make_probe_task(options, {.form = kind.form(), .draw = draw, .candidates = count});
}

}  // namespace kvstress
