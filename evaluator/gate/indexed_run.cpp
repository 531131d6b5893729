#include "evaluator/gate/indexed_run.h"

#include <algorithm>
#include <cmath>

#include "common/error.h"
#include "common/text.h"
#include "evaluator/statistics/summarise.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

// The name, and then in alphabetical order the keys, with those that the run's defaults supply.
std::string whole_spec(const std::string& spec, std::span<const std::string> defaults = {}) {
  std::vector<std::string> parts = split(spec, ':');
  parts[0] = ascii_lower(parts[0]);
  for (const std::string& preset : defaults) {
    const std::vector<std::string> keys = split(preset, ':');
    for (size_t i = 1; i < keys.size() && keys[0] == parts[0]; ++i) {
      const std::string key = ":" + keys[i].substr(0, keys[i].find('=') + 1);
      if (spec.find(key) == std::string::npos) parts.push_back(keys[i]);
    }
  }
  std::sort(parts.begin() + 1, parts.end());
  return join(parts, ":");
}

CellKey meaning_of(CellKey key, const RunConfig& config) {
  key.task = whole_spec(key.task);
  key.policy = whole_spec(key.policy, config.policy_defaults);
  if (key.budget) {
    const auto [unit, amount] = Budget(*key.budget).rank();
    key.budget = fmt::format("{} in unit {}", amount, static_cast<int>(unit));
  }
  return key;
}

// Another processor's exp() and log() may round the last bits differently.
bool is_close(double a, double b) {
  return a == b || std::abs(a - b) <= 1e-9 + 1e-7 * std::min(std::abs(a), std::abs(b));
}

// The first figure of the stored cell that the fresh one does not have. Intervals have to agree
// only within one format, since a later one may compute them otherwise.
std::optional<std::string> differing_figure(const Cell& stored, const Cell& fresh,
                                            bool with_intervals) {
  const auto is_same = [&](const Interval& a, const Interval& b) {
    return is_close(a.value, b.value) &&
           (!with_intervals || (is_close(a.low, b.low) && is_close(a.high, b.high)));
  };
  if (stored.n != fresh.n) return "number of samples";
  if (stored.metrics.size() != fresh.metrics.size()) return "list of metrics";
  for (const CellMetric& said : stored.metrics) {
    const CellMetric* found = fresh.find_metric(said.name);
    if (found == nullptr || found->n != said.n || !is_same(found->score, said.score)) {
      return said.name;
    }
    if (!said.vs_full || !found->vs_full) continue;
    if (said.vs_full->lost != found->vs_full->lost ||
        said.vs_full->gained != found->vs_full->gained ||
        !is_same(said.vs_full->difference, found->vs_full->difference)) {
      return "difference from `full` in " + said.name;
    }
  }
  if (!is_close(stored.evicted.value_or(-1), fresh.evicted.value_or(-1))) return "evictions";
  const CellCache said = stored.cache.value_or(CellCache{});
  const CellCache found = fresh.cache.value_or(CellCache{});
  if (said.use.peak_bytes != found.use.peak_bytes ||
      said.use.policy_bytes != found.use.policy_bytes ||
      !is_close(said.use.mean_bytes, found.use.mean_bytes) ||
      !is_close(said.shown_bytes, found.shown_bytes) ||
      (said.ratio_to_full && found.ratio_to_full &&
       !is_close(*said.ratio_to_full, *found.ratio_to_full))) {
    return "memory";
  }
  return std::nullopt;
}

const std::string& asked_model(const Manifest& manifest, const CellKey& cell) {
  const Endpoint* endpoint = find_named(manifest.config.endpoints, cell.policy);
  return endpoint == nullptr || endpoint->model.empty() ? manifest.model.name : endpoint->model;
}

}  // namespace

IndexedRun::IndexedRun(const StoredRun& run)
    : run_(run), manifest_(to_manifest(run.report, run.name)) {
  cells_ = within(run.name, [&] { return summarise(run.report.tasks, run.records); });
  for (const SampleRecord& record : run.records) samples_[record.cell][record.sample] = &record;
  for (const Cell& cell : cells_) {
    by_key_.emplace(cell.key, &cell);
    by_meaning_.emplace(meaning_of(cell.key, manifest_.config), &cell);
  }
  for (const Cell& cell : cells_) by_meaning_.emplace(meaning_of(cell.key, {}), &cell);
}

const Cell* IndexedRun::find_cell(const CellKey& key) const {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : found->second;
}

const Cell* IndexedRun::find_twin(const CellKey& key, const IndexedRun& of) const {
  if (const Cell* as_typed = find_cell(key)) return as_typed;
  // A name whose default has changed still has its twin: that change is then what is judged.
  auto found = by_meaning_.find(meaning_of(key, of.manifest_.config));
  if (found == by_meaning_.end()) found = by_meaning_.find(meaning_of(key, {}));
  return found == by_meaning_.end() ? nullptr : found->second;
}

const IndexedRun::Samples& IndexedRun::samples(const CellKey& key) const {
  static const Samples none;
  const auto found = samples_.find(key);
  return found == samples_.end() ? none : found->second;
}

std::optional<std::string> IndexedRun::disagreement() const {
  for (const PlannedSet& set : manifest_.plan) {
    for (const CellKey& key : set.cells) {
      const int planned =
          set.only.empty() ? set.samples_of(key) : static_cast<int>(set.only.size());
      const Samples& found = samples(key);
      for (int i = 0; i < planned; ++i) {
        const int sample = set.only.empty() ? i : set.only[i];
        if (found.contains(sample)) continue;
        return fmt::format("{} says that it is finished, but {} lacks sample {} of the {} of {}",
                           kReportFile, kSamplesFile, sample, planned, key.name());
      }
    }
  }
  for (const Cell& stored : run_.report.cells) {
    const Cell* fresh = find_cell(stored.key);
    const std::optional<std::string> figure = differing_figure(
        stored, fresh == nullptr ? Cell() : *fresh, run_.report.schema_version == kSchemaVersion);
    if (!figure) continue;
    return fmt::format("{} does not follow from {}: they differ on the {} of {}", kReportFile,
                       kSamplesFile, *figure, stored.key.name());
  }
  return std::nullopt;
}

std::optional<std::string> why_other_model(const IndexedRun& run, const IndexedRun& baseline) {
  const ModelIdentity& ours = run.manifest().model;
  const ModelIdentity& theirs = baseline.manifest().model;
  const auto differs = [&](std::string ModelIdentity::*digest) {
    return !(ours.*digest).empty() && !(theirs.*digest).empty() && ours.*digest != theirs.*digest;
  };
  const auto other = [&](const char* part, std::string ModelIdentity::*digest) {
    return fmt::format(
        "the baseline is of another model: its {} has other {} (digest {:.12}) than the run's {} "
        "({:.12})",
        theirs.name, part, theirs.*digest, ours.name, ours.*digest);
  };
  if (differs(&ModelIdentity::weights_sha256)) {
    return other("weights", &ModelIdentity::weights_sha256);
  }
  if (differs(&ModelIdentity::config_sha256)) {
    return other("settings in config.json", &ModelIdentity::config_sha256);
  }
  // Servers and predictions have no weights to go by.
  const bool has_weights = !ours.weights_sha256.empty() && !theirs.weights_sha256.empty();
  const auto name_of = [](const Manifest& of) {
    return of.is_only_predictions() ? of.model.probes_model : of.model.name;
  };
  const std::string our_name = name_of(run.manifest());
  const std::string their_name = name_of(baseline.manifest());
  // Probe lines that were written by hand, or in format 1, name no model.
  if (has_weights || our_name == their_name || our_name.empty() || their_name.empty()) return {};
  return fmt::format("the baseline is of another model: {}, and not {}", their_name, our_name);
}

std::optional<std::string> why_other_sampling(const IndexedRun& run, const IndexedRun& baseline) {
  const auto way_of = [](const IndexedRun& of) {
    const Sampling& sampling = of.manifest().config.sampling;
    return fmt::format("temperature {}, top-k {}, top-p {} and min-p {}", sampling.temperature,
                       sampling.top_k, sampling.top_p, sampling.min_p);
  };
  if (way_of(run) == way_of(baseline)) return std::nullopt;
  return fmt::format("the baseline chose its tokens with {}, and the run with {}", way_of(baseline),
                     way_of(run));
}

std::optional<std::string> why_servers_differ(const IndexedRun& run, const CellKey& cell,
                                              const IndexedRun& other, const CellKey& reference) {
  const Endpoint* our_way = find_named(run.manifest().config.endpoints, cell.policy);
  const Endpoint* their_way = find_named(other.manifest().config.endpoints, reference.policy);
  if (our_way != nullptr && their_way != nullptr &&
      (our_way->api != their_way->api || our_way->extras != their_way->extras)) {
    return "its server was not asked as the reference was (api or extras), so a difference between "
           "them may come from the requests and not from a cache";
  }
  if (other.report().schema_version == 1) return std::nullopt;  // It kept no names.
  const IndexedRun::Samples& references = other.samples(reference);
  for (const auto& [sample, record] : run.samples(cell)) {
    const auto twin = references.find(sample);
    if (twin == references.end()) continue;
    const std::string& ours = record->answered_as;
    const std::string& theirs = twin->second->answered_as;
    // A gateway knows two deployments of one model by two names, which the user has then given.
    const bool is_as_asked = (ours.empty() || ours == asked_model(run.manifest(), cell)) &&
                             (theirs.empty() || theirs == asked_model(other.manifest(), reference));
    if (ours == theirs || is_as_asked) continue;
    const auto as = [](const std::string& name) {
      return name.empty() ? "under no name" : fmt::format("as \"{}\"", name);
    };
    return fmt::format(
        "on sample {} its server answered {}, and the reference {}; if these are one model, give "
        "each endpoint its name with model=",
        sample, as(ours), as(theirs));
  }
  return std::nullopt;
}

}  // namespace kvstress
