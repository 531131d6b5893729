#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "common/lists.h"
#include "common/text.h"
#include "evaluator/tools/merge/merge.h"
#include "records/references.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

// By cell and sample, a hash of all that a record says besides its names.
using Results = std::map<CellKey, std::map<int, size_t>>;

// Cells of a server or of predictions that have one reference.
struct Program {
  RunnerKind runner = RunnerKind::kPredictions;
  std::string label;      // What follows the `@` of its names.
  std::string reference;  // There need be no such cell.
  Results results;

  bool has(const std::string& policy) const {
    return std::ranges::any_of(results,
                               [&](const auto& cell) { return cell.first.policy == policy; });
  }
  bool has_methods() const {
    return std::ranges::any_of(results,
                               [&](const auto& cell) { return cell.first.policy != reference; });
  }
};

// As much of a program as one source has.
struct Part : Program {
  size_t source = 0;
  size_t program = 0;                        // Which it has joined,
  std::map<std::string, std::string> names;  // and what its policies are called there.
};

struct Overlap {
  bool agrees = false;     // On some record.
  bool disagrees = false;  // On some record.
  bool shares_method = false;
};

CellKey with_policy(CellKey key, std::string policy) {
  key.policy = std::move(policy);
  return key;
}

size_t hash_of(SampleRecord record) {
  record.cell.policy = record.reference = kFullPolicy;
  return std::hash<std::string>()(record_to_json(record));
}

std::string label_of(const MergeSource& source, const Program& program) {
  if (source.folder) return fs::weakly_canonical(*source.folder / ".").filename().string();
  for (const auto& [cell, hashes] : program.results) {
    if (cell.policy != program.reference) return split(cell.policy, ':')[0];
  }
  return std::string(kPredictionsDevice);
}

// What the program calls one of the part's policies, if it has that.
std::optional<std::string> name_in(const Program& program, const Part& part,
                                   const std::string& policy) {
  if (policy == part.reference) {
    return program.has(program.reference) ? std::optional(program.reference) : std::nullopt;
  }
  for (const std::string& name :
       {policy + '@' + program.label, policy + '@' + part.label, policy}) {
    if (program.has(name)) return name;
  }
  return std::nullopt;
}

Overlap overlap_of(const Program& program, const Part& part) {
  Overlap overlap;
  for (const auto& [cell, hashes] : part.results) {
    const std::string name = name_in(program, part, cell.policy).value_or("");
    const bool is_method = cell.policy != part.reference;
    for (const auto& [known, known_hashes] : program.results) {
      if (known.policy != name || known.budget != cell.budget || known.regime != cell.regime)
        continue;
      overlap.shares_method |= is_method;
      if (known != with_policy(cell, name)) continue;
      for (const auto& [sample, hash] : hashes) {
        const auto twin = known_hashes.find(sample);
        if (twin == known_hashes.end()) continue;
        (twin->second == hash ? overlap.agrees : overlap.disagrees) = true;
      }
    }
  }
  return overlap;
}

class Separation {
 public:
  Separation(std::span<MergeSource> sources, bool extends) : sources_(sources) {
    for (size_t source = 0; source < sources.size(); ++source) read_parts(source);
    // Whoever comes first keeps a name, so this must not depend on the order of the operands.
    std::ranges::stable_sort(parts_, {}, [&](const Part& part) {
      return std::tuple(!extends || part.source > 0, std::string_view(sources[part.source].name));
    });
    if (is_one_program_scored_in_steps()) parts_.clear();
    for (Part& part : parts_) join(part);
  }

  // Returns whether anything has changed.
  bool rename(size_t source) const;

 private:
  void read_parts(size_t source);
  bool is_being_scored(const Part& part) const { return !sources_[part.source].folder; }
  bool is_one_program_scored_in_steps() const;
  bool belongs_to(const Program& program, const Part& part) const;
  std::string claim(const std::string& wanted, const std::string& stem, const std::string& label);
  void join(Part& part);
  std::string reference_of(const Part& part) const;

  std::span<MergeSource> sources_;
  std::vector<Part> parts_;
  std::vector<Program> programs_;
  std::set<std::pair<size_t, CellKey>> engine_cells_;  // Of sources that have others too.
  std::set<std::string> taken_ = {std::string(kUnknownReference)};
};

void Separation::read_parts(size_t source) {
  const Manifest& manifest = sources_[source].manifest;
  for (const InapplicableCell& cell : manifest.not_applicable) taken_.insert(cell.key.policy);
  if (std::ranges::all_of(manifest.origins, [](const Origin& origin) {
        return runner_of_device(origin.device) == RunnerKind::kEngine;
      })) {
    for (const PlannedSet& set : manifest.plan) {
      for (const CellKey& cell : set.cells) taken_.insert(cell.policy);
    }
    return;
  }
  std::map<std::pair<RunnerKind, std::string>, Results> groups;
  sources_[source].visit_records([&](const SampleRecord& record) {
    if (runner_of(record) == RunnerKind::kEngine) {
      taken_.insert({record.cell.policy, std::string(kFullPolicy)});
      engine_cells_.emplace(source, record.cell);
    } else {
      groups[{runner_of(record), record.reference}][record.cell][record.sample] = hash_of(record);
    }
  });
  for (auto& [key, results] : groups) {
    Program whole{key.first, "", key.second, std::move(results)};
    whole.label = label_of(sources_[source], whole);
    if (whole.has(whole.reference)) {
      parts_.push_back({std::move(whole), source});
      continue;
    }
    // Nothing shows that methods without a `full` are of one program.
    std::map<std::string, Results> by_policy;
    for (auto& [cell, hashes] : whole.results) by_policy[cell.policy][cell] = std::move(hashes);
    for (auto& [policy, own] : by_policy) {
      parts_.push_back({{whole.runner, whole.label, whole.reference, std::move(own)}, source});
    }
  }
}

// What `score` adds to a folder is of the program that is there, unless it brings another `full`.
bool Separation::is_one_program_scored_in_steps() const {
  const auto is_new = [&](const Part& part) { return is_being_scored(part); };
  if (std::ranges::none_of(parts_, is_new)) return false;
  return std::ranges::all_of(parts_, [&](const Part& old) {
    return is_new(old) ||
           (old.reference == kFullPolicy && std::ranges::none_of(parts_, [&](const Part& part) {
              return is_new(part) && overlap_of(old, part).disagrees;
            }));
  });
}

bool Separation::belongs_to(const Program& program, const Part& part) const {
  if (program.runner != part.runner) return false;
  const Overlap overlap = overlap_of(program, part);
  if (!overlap.disagrees) {
    return overlap.agrees || overlap.shares_method ||
           (!part.has_methods() && !program.has_methods());
  }
  // Whoever scores chooses the names. One that has other results already is a mistake, which the
  // merge is to refuse.
  return is_being_scored(part) && (overlap.shares_method || !part.has_methods());
}

std::string Separation::claim(const std::string& wanted, const std::string& stem,
                              const std::string& label) {
  std::string name = wanted;
  for (int n = 1; !taken_.insert(name).second; ++n) {
    name = fmt::format("{}@{}{}", stem, label, n > 1 ? fmt::format("-{}", n) : "");
  }
  return name;
}

void Separation::join(Part& part) {
  const auto found = std::ranges::find_if(
      programs_, [&](const Program& program) { return belongs_to(program, part); });
  part.program = found - programs_.begin();
  if (found == programs_.end()) programs_.push_back({part.runner, part.label});
  Program& program = programs_[part.program];
  if (part.has(part.reference)) {
    if (program.reference.empty()) {
      program.reference = claim(part.reference, std::string(kFullPolicy), part.label);
      const size_t at = program.reference.find('@');
      if (at != std::string::npos) program.label = program.reference.substr(at + 1);
    }
    part.names[part.reference] = program.reference;
  }
  for (const auto& [cell, hashes] : part.results) {
    if (!part.names.contains(cell.policy)) {
      const std::optional<std::string> known = name_in(program, part, cell.policy);
      part.names[cell.policy] = known ? *known : claim(cell.policy, cell.policy, program.label);
    }
    program.results[with_policy(cell, part.names[cell.policy])].insert(hashes.begin(),
                                                                       hashes.end());
  }
}

std::string Separation::reference_of(const Part& part) const {
  const std::string& own = programs_[part.program].reference;
  if (!own.empty()) return own;
  // Where there is no `full` at all, `score` may yet add it.
  const bool may_come = part.reference == kFullPolicy && !taken_.contains(part.reference);
  return std::string(may_come ? kFullPolicy : kUnknownReference);
}

bool Separation::rename(size_t source) const {
  struct Names {
    std::string policy;
    std::string reference;
  };
  std::map<std::pair<CellKey, RunnerKind>, Names> renamed;
  std::map<CellKey, std::vector<CellKey>> successors;
  std::map<std::string, std::string> by_policy;  // For cells that have no record yet.
  bool has_changed = false;
  for (const Part& part : parts_) {
    if (part.source != source) continue;
    by_policy.insert(part.names.begin(), part.names.end());
    for (const auto& [cell, hashes] : part.results) {
      const Names names{part.names.at(cell.policy), reference_of(part)};
      renamed[{cell, part.runner}] = names;
      successors[cell].push_back(with_policy(cell, names.policy));
      has_changed |= names.policy != cell.policy || names.reference != part.reference;
    }
  }
  if (renamed.empty()) return false;
  for (PlannedSet& set : sources_[source].manifest.plan) {
    for (const CellKey& cell : std::exchange(set.cells, {})) {
      const bool is_ours = engine_cells_.contains({source, cell});
      if (is_ours || !by_policy.contains(cell.policy)) add_new(set.cells, cell);
      if (successors.contains(cell)) {
        add_all_new(set.cells, successors.at(cell));
      } else if (!is_ours && by_policy.contains(cell.policy)) {
        add_new(set.cells, with_policy(cell, by_policy.at(cell.policy)));
      }
    }
  }
  auto& visit_records = sources_[source].visit_records;
  visit_records = [renamed, visit_stored = visit_records](const auto& visit) {
    visit_stored([&](SampleRecord record) {
      const auto found = renamed.find({record.cell, runner_of(record)});
      record.reference = found == renamed.end() ? kFullPolicy : found->second.reference;
      if (found != renamed.end()) record.cell.policy = found->second.policy;
      visit(record);
    });
  };
  return has_changed;
}

}  // namespace

bool separate_programs(std::span<MergeSource> sources, bool extends) {
  const Separation separation(sources, extends);
  bool has_out_changed = false;
  for (size_t source = 0; source < sources.size(); ++source) {
    has_out_changed |= separation.rename(source) && extends && source == 0;
  }
  return has_out_changed;
}

}  // namespace kvstress
