// Who answers a sample's script. Nothing outside runners/ knows which one it has.
#pragma once

#include <functional>
#include <memory>

#include "engine/sweep/machine_speed.h"
#include "evaluator/plan/model_source.h"
#include "evaluator/plan/workload.h"
#include "evaluator/runners/engine/machine.h"
#include "tasks/reply.h"

namespace kvstress {

// What one cell made of a sample. The loop adds the scores.
struct Answer {
  SampleRecord record;
  std::vector<Response> responses;  // One for each script.
  int repeat = 0;

  // Adds the response to a script, with a reply for each turn that generates.
  Response& add_response(std::span<const Reply> replies);
};

// A sample, and the cells that have yet to answer it.
struct Job {
  int index = 0;
  Sample sample;
  std::vector<int> cells;  // In PlannedSet::cells.
  SampleRecord blank;      // What the records of all its cells share.
};

// The samples of one task and length that are to be run.
struct Jobs {
  const TaskSet& set;
  const PlannedSet& planned;
  std::function<std::optional<Job>()> next;
  // Takes a job's answers, one for each cell and repeat. After a failure, those may be only some.
  std::function<void(const Job&, std::vector<Answer>)> finish;
  // To be called often. It throws to stop the run.
  std::function<void()> tick;

  Answer blank_answer(const Job& job, int cell) const;
  // "uuid at length 2048, sample 3"
  std::string place(const Job& job) const;
};

enum class Download { kAllowed, kBarred };

// The members are in the order in which a run calls them.
class Runner {
 public:
  virtual ~Runner() = default;

  // What it is. Records of one origin have the same bits.
  virtual Origin origin() const = 0;
  // Ends "Running MODEL on".
  virtual std::string description(const Manifest& /*manifest*/) const { return origin().device; }
  // Ends "FOLDER holds", if its records cannot be added to those of that origin.
  virtual std::optional<std::string> why_not_extend(const Origin& earlier) const;

  // Checks the model and the settings, and adds to the manifest what it knows of them. Returns the
  // model's window.
  virtual int open_model(ModelSource& source, Manifest& manifest, const Notice& notice);
  // Those that the settings ask for, with `full` first. It refuses a set that none could run.
  virtual std::vector<CellKey> cells(const TaskSet& set, Manifest& manifest) = 0;
  virtual std::optional<std::string> why_not(const CellKey& /*cell*/, const TaskSet& /*set*/) {
    return std::nullopt;
  }
  // The part of opening that may need a large download, and so comes after every other check.
  virtual void open_weights(ModelSource& /*source*/, Manifest& /*manifest*/, Download /*download*/,
                            const Notice& /*notice*/) {}

  virtual Cost cost(const Jobs& jobs, const Job& job);
  // None if the work is not done on this machine.
  virtual std::optional<MemoryPlan> memory() { return std::nullopt; }
  virtual std::optional<MachineSpeed> measure_speed() { return std::nullopt; }

  // Once, if there is anything to run.
  virtual void start(const Manifest& /*manifest*/, const Notice& /*notice*/) {}
  virtual void run(const Jobs& jobs) = 0;
  // Ends the message of an error that stopped the run.
  virtual std::string how_to_resume(const std::string& folder, bool has_records) const;
};

// Expands suites, and refuses what can be refused from the config alone.
RunConfig resolve_config(RunConfig config);
// The one that a resolved config asks for.
std::unique_ptr<Runner> make_runner(const RunConfig& config, const Notice& notice);

}  // namespace kvstress
