#include "evaluator/tools/fetch.h"

#include "common/lists.h"
#include "evaluator/plan/engines.h"
#include "evaluator/plan/workload.h"

namespace kvstress {

FetchedInputs fetch_inputs(RunConfig config, bool with_weights) {
  resolve_tasks(config);
  ModelSource source(config.model);
  if (with_weights) read_sizes(source.with_config());
  FetchedInputs fetched{.folder = source.with_tokenizer()};
  fetched.model = source.pinned_spec();

  // The same data serve every length, so one that any window holds will do.
  const int window = load_max_positions(fetched.folder).value_or(kMaxLength);
  for (Grid& grid : config.grids) grid.lengths = {std::min(grid.lengths.at(0), window)};
  Workload data(config);
  data.prepare(source, window);
  for (const TaskDescription& task : data.descriptions()) {
    add_new(fetched.data_sources, task.data_source);
  }
  if (config.filler != FillerSource::kBuiltIn && !holds(fetched.data_sources, config.filler)) {
    FillerSource(config.filler).get();
    fetched.data_sources.push_back(config.filler);
  }
  if (with_weights) open_weights(source, read_sizes(source.with_config()), {});
  return fetched;
}

}  // namespace kvstress
