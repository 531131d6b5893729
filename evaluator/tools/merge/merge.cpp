#include "evaluator/tools/merge/merge.h"

#include <set>
#include <utility>

#include "common/error.h"
#include "common/files.h"
#include "common/lists.h"
#include "common/text.h"
#include "evaluator/plan/changes.h"
#include "evaluator/run/run_writer.h"
#include "records/folder_lock.h"
#include "records/references.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

void absorb_tasks(std::vector<TaskDescription>& tasks, const std::vector<TaskDescription>& more) {
  for (const TaskDescription& task : more) {
    TaskDescription* known = find_named(tasks, task.name);
    if (known == nullptr) {
      tasks.push_back(task);
      continue;
    }
    std::vector<TaskWarning> warnings = known->warnings;
    add_all_new(warnings, task.warnings);
    if (known->data_digest.empty()) *known = task;
    known->warnings = std::move(warnings);
  }
}

void absorb_samples(PlannedSet& joined, const PlannedSet& other) {
  if (joined.only.empty() && other.only.empty()) {
    joined.samples = std::max(joined.samples, other.samples);
    return;
  }
  std::set<int> numbers;
  for (const PlannedSet* set : {&std::as_const(joined), &other}) {
    numbers.insert(set->only.begin(), set->only.end());
    for (int sample = 0; set->only.empty() && sample < set->samples; ++sample)
      numbers.insert(sample);
  }
  joined.samples = std::max(joined.samples, other.samples);
  joined.only.assign(numbers.begin(), numbers.end());
  if (std::ssize(joined.only) == joined.samples) joined.only.clear();
}

void absorb_stops(PlannedSet& joined, const PlannedSet& other) {
  const auto samples_in = [](const PlannedSet& set, const CellKey& cell) {
    return holds(set.cells, cell) ? set.samples_of(cell) : 0;
  };
  std::map<CellKey, int> stops = joined.stopped_at;
  stops.insert(other.stopped_at.begin(), other.stopped_at.end());
  for (auto& [cell, samples] : stops)
    samples = std::max(samples_in(joined, cell), samples_in(other, cell));
  joined.stopped_at = std::move(stops);
}

void absorb(Manifest& merged, const Manifest& other) {
  RunConfig& config = merged.config;
  if (config.kv.empty()) config.kv = other.config.kv;
  join_defaults(config, other.config);
  for (const Grid& grid : other.config.grids) add_grid(config.grids, grid);
  config.beyond_window |= other.config.beyond_window;
  add_all_new(config.metrics, other.config.metrics);
  for (const std::string& change : changed_addresses(config, other.config)) {
    add_new(merged.warnings, {fmt::format("A merged part has another {}.", change)});
  }
  for (const Endpoint& endpoint : other.config.endpoints) {
    if (find_named(config.endpoints, endpoint.name) == nullptr)
      config.endpoints.push_back(endpoint);
  }
  // A part that has no use for filler or data says nothing about them.
  if (!config.data_dir) config.data_dir = other.config.data_dir;
  if (config.filler == RunConfig().filler) config.filler = other.config.filler;
  if (merged.model.counted_filler_sha256.empty())
    merged.model.counted_filler_sha256 = other.model.counted_filler_sha256;
  for (const PlannedSet& set : other.plan) {
    PlannedSet& joined = planned_set(merged.plan, set.task, set.length);
    absorb_stops(joined, set);
    absorb_samples(joined, set);
    add_all_new(joined.cells, set.cells);
  }
  merged.policy_sources.insert(other.policy_sources.begin(), other.policy_sources.end());
  absorb_tasks(merged.tasks, other.tasks);
  add_all_new(merged.origins, other.origins);
  add_all_new(merged.not_applicable, other.not_applicable);
  add_all_new(merged.warnings, other.warnings);
}

Manifest joined_manifest(const std::vector<MergeSource>& sources, const MergeOptions& options) {
  Manifest merged = sources.at(0).manifest;
  for (const MergeSource& source : sources) {
    if (const Changes changes = changed_inputs(merged, source.manifest); !changes.empty()) {
      throw Error("{} cannot join {}, because it has other inputs:{}", source.name, sources[0].name,
                  list_changes(changes));
    }
    if (const auto specs = rewritten_policies(merged, source.manifest); !specs.empty()) {
      throw Error(
          "{} cannot join {}, because another source made its cells of:{}\nRun the outdated "
          "parts again, which repeats only those cells",
          source.name, sources[0].name, list_changes(specs));
    }
    const Changes changes = changed_origins(merged, source.manifest);
    if (!changes.empty() && !options.allow_mixed) {
      throw Error(
          "{} and {} were not all computed alike:{}\n`kvstress merge --allow-mixed` joins "
          "them and marks the result",
          source.name, sources[0].name, list_changes(changes));
    }
    absorb(merged, source.manifest);
  }
  merged.config.shard = {};
  return merged;
}

void add_sources(RecordIndex& index, const std::vector<MergeSource>& sources, Manifest& merged) {
  for (const MergeSource& source : sources) {
    const bool same_origin = changed_origins(sources[0].manifest, source.manifest).empty();
    source.visit_records([&](const SampleRecord& record) {
      const RecordIndex::Arrival arrival =
          within(source.name, [&] { return index.add(record, record_to_json(record)); });
      if (arrival != RecordIndex::Arrival::kConflicting) return;
      if (same_origin) {
        throw Error("{}: sample {} of {} has another result in an earlier part or in --out",
                    source.name, record.sample, record.cell.name());
      }
      add_new(merged.warnings, {fmt::format("The merged runs disagree on {}; the first one's "
                                            "records were kept.",
                                            record.cell.name())});
    });
  }
}

constexpr size_t kMaxNamedShards = 10;

// Such as "; absent shards: 1/4, 3/4".
std::string name_absent_shards(const std::vector<MergeSource>& sources) {
  int count = 1;
  for (const MergeSource& source : sources) {
    count = std::max(count, source.manifest.config.shard.count);
  }
  std::vector<bool> present(count);
  for (const MergeSource& source : sources) {
    const Shard shard = source.manifest.config.shard;
    if (shard.count == count) present[shard.index] = true;
  }
  std::vector<std::string> absent;
  for (int index = 0; index < count && absent.size() < kMaxNamedShards; ++index) {
    if (!present[index]) absent.push_back(Shard{index, count}.text());
  }
  return absent.empty() ? "" : "; absent shards: " + join(absent, ", ");
}

bool has_share(const RecordIndex& index, const PlannedSet& set, Shard shard) {
  for (int sample = shard.index; sample < set.samples; sample += shard.count) {
    for (const CellKey& cell : set.cells) {
      if (!index.has(cell, sample)) return false;
    }
  }
  return true;
}

// The folders of shards that were stopped, or not extended with the others.
std::string name_incomplete_shards(const RecordIndex& index, const PlannedSet& set,
                                   const std::vector<MergeSource>& sources) {
  std::vector<std::string> names;
  for (const MergeSource& source : sources) {
    const Shard shard = source.manifest.config.shard;
    if (shard.is_whole() || !set.only.empty() || names.size() == kMaxNamedShards) continue;
    if (!has_share(index, set, shard)) add_new(names, source.name);
  }
  return names.empty() ? "" : "; incomplete shards: " + join(names, ", ");
}

void refuse_gaps(const RecordIndex& index, const Manifest& merged,
                 const std::vector<MergeSource>& sources) {
  for (const PlannedSet& set : merged.plan) {
    const int missing = index.missing_samples(set);
    if (missing == 0) continue;
    throw Error(
        "{} of the {} samples of {} lack a record in some cell{}{}\nFinish or add the parts "
        "that hold them. `kvstress merge --allow-partial` writes an unfinished run instead",
        missing, set.only.empty() ? set.samples : std::ssize(set.only), set.name(),
        name_absent_shards(sources), name_incomplete_shards(index, set, sources));
  }
}

// The run's settings and model are those of the first source, which must be one that knows them.
void put_engine_first(std::vector<MergeSource>& sources) {
  std::ranges::stable_sort(sources, {}, [](const MergeSource& source) {
    RunnerKind first = RunnerKind::kPredictions;
    for (const Origin& origin : source.manifest.origins) {
      first = std::min(first, runner_of_device(origin.device));
    }
    return first;
  });
}

// Until the records have their new names, the report plans the old ones too.
void rewrite_records(const MergeSource& renamed, Manifest both) {
  const fs::path& folder = renamed.folder.value();
  std::string lines;
  renamed.visit_records(
      [&](const SampleRecord& record) { lines += record_to_json(record) + '\n'; });
  const Manifest stored = read_manifest(folder).value();
  for (const PlannedSet& set : stored.plan) {
    add_all_new(planned_set(both.plan, set.task, set.length).cells, set.cells);
  }
  write_file_atomically(folder / kReportFile, report_to_json(to_report(both)));
  write_file_atomically(folder / kSamplesFile, lines);
}

}  // namespace

MergeSource stored_run(const fs::path& path) {
  const fs::path folder = folder_of_run(path);
  std::optional<Manifest> manifest = read_manifest(folder);
  if (!manifest) throw Error("{} is not a run: it has no {}", path.string(), kReportFile);
  const auto visit_records = [folder,
                              report = read_report(folder / kReportFile)](const auto& visit) {
    scan_journal(folder / kSamplesFile, [&](SampleRecord record, LinePlace) {
      drop_foreign_reference(report, record);
      visit(record);
    });
  };
  return {path.string(), std::move(*manifest), visit_records, folder};
}

Report merge_runs(std::vector<MergeSource> sources, const fs::path& out,
                  const MergeOptions& options) {
  const FolderLock lock(out);
  const auto is_out = [&](const MergeSource& source) {
    std::error_code absent;
    return source.folder && fs::equivalent(*source.folder / ".", out, absent);
  };
  const bool extends = read_manifest(out).has_value();
  std::erase_if(sources, is_out);
  if (extends) sources.insert(sources.begin(), stored_run(out));
  const bool renames_out = separate_programs(sources, extends);
  put_engine_first(sources);
  Manifest merged = joined_manifest(sources, options);
  {
    RecordIndex trial(merged);
    add_sources(trial, sources, merged);
    if (!options.allow_partial) refuse_gaps(trial, merged, sources);
  }
  if (renames_out) rewrite_records(*std::ranges::find_if(sources, is_out), merged);
  RunWriter writer(out, std::move(merged));
  writer.begin();
  for (const MergeSource& source : sources) {
    if (is_out(source)) continue;
    source.visit_records([&](const SampleRecord& record) { writer.append({&record, 1}); });
  }
  return writer.finish();
}

}  // namespace kvstress
