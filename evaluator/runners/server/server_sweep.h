// One set of samples through its endpoints: SetSweep's twin for servers.
#pragma once

#include "evaluator/run/set_sweep.h"

namespace kvstress {

class ServerPool;
struct ServerJob;

struct ServerCost {
  int64_t requests = 0;
  int64_t tokens = 0;  // Of the prompts, and of replies that reach their cap.
};

class ServerSweep {
 public:
  // The work is whatever `index` lacks now of the shard's samples. All must outlive this.
  ServerSweep(const WorkSet& set, const PlannedSet& planned, const PromptFormat& format,
              const RecordIndex& index, const Manifest& manifest);

  const PlannedSet& planned() const { return planned_; }
  int pending() const { return static_cast<int>(pending_.size()); }

  // For all pending samples, from a few of them.
  ServerCost estimate() const;

  // `done` gets each sample's records, in the order in which samples finish. If a request fails or
  // `on_progress` throws, it first gets what some endpoints have answered of the others.
  void run(ServerPool& pool, const Notice& notice, const std::function<void()>& on_progress,
           const RecordSink& done) const;

 private:
  std::vector<ServerJob> jobs_of(int index, const Sample& sample) const;
  SampleRecord record_of(const ServerJob& job, const Sample& sample, ServerPool& pool) const;

  const WorkSet& set_;
  const PlannedSet& planned_;
  const PromptFormat& format_;
  const RecordIndex& index_;
  const Manifest& manifest_;
  std::vector<int> pending_;
};

// Says where each endpoint is, and which variable's key it gets.
void announce_endpoints(const Manifest& manifest, const Notice& notice);

}  // namespace kvstress
