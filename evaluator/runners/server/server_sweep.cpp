#include "evaluator/runners/server/server_sweep.h"

#include <fmt/core.h>

#include <cmath>

#include "common/interruption.h"
#include "common/lists.h"
#include "common/text.h"
#include "evaluator/runners/server/server_plan.h"
#include "evaluator/runners/server/server_pool.h"

namespace kvstress {
namespace {

// Open samples for each request that may be under way, so that no connection waits for work.
constexpr size_t kSamplesAhead = 2;

struct OpenSample {
  Sample sample;
  size_t jobs = 0;
  std::vector<SampleRecord> records;
};

// What the replies to a sample's turns show of who answered, and how surely.
void add_evidence(SampleRecord& record, std::span<const ServerReply> replies) {
  std::vector<std::string> models;
  double logprob = 0;
  bool has_all = true;
  for (const ServerReply& reply : replies) {
    if (!reply.model.empty()) add_new(models, reply.model);
    logprob += reply.logprob.value_or(0);
    has_all = has_all && reply.logprob;
  }
  record.answered_as = join(models, ", ");
  if (has_all && std::isfinite(logprob)) record.reply_logprob = logprob;
}

}  // namespace

ServerSweep::ServerSweep(const WorkSet& set, const PlannedSet& planned, const PromptFormat& format,
                         const RecordIndex& index, const Manifest& manifest)
    : set_(set),
      planned_(planned),
      format_(format),
      index_(index),
      manifest_(manifest),
      pending_(pending_samples(planned, index, manifest.config.shard)) {}

std::vector<ServerJob> ServerSweep::jobs_of(int index, const Sample& sample) const {
  const std::string place = fmt::format("{}, sample {}", planned_.name(), index);
  std::vector<ServerJob> jobs;
  for (const CellKey& cell : planned_.cells) {
    if (index_.has(cell, index)) continue;
    const Endpoint& endpoint = *find_endpoint(manifest_.config.endpoints, cell.policy);
    const QuerySettings settings{format_, served_model(endpoint, manifest_.model.name),
                                 manifest_.config.thinking};
    jobs.push_back({endpoint.name, index, place, queries_of(sample, endpoint, settings, place)});
  }
  return jobs;
}

SampleRecord ServerSweep::record_of(const ServerJob& job, const Sample& sample,
                                    ServerPool& pool) const {
  SampleRecord record = unanswered_record(job.sample, sample);
  record.cell = {planned_.task, planned_.length, job.endpoint};
  record.from_server = true;
  add_evidence(record, job.replies);
  std::vector<Response> responses;
  auto reply = job.replies.begin();
  for (const Request& request : sample.requests) {
    std::vector<Reply> turns;
    for (size_t turn = 0; turn <= request.sequel.turns.size(); ++turn, ++reply) {
      turns.push_back(reply->said);
      record.hit_cap |= reply->hit_cap && !reply->said.met_stop_string;
      record.output_ids.insert(record.output_ids.end(), reply->ids.begin(), reply->ids.end());
      add_all_new(record.warnings, reply->warnings);
    }
    add_replies(record, turns);
    responses.push_back(response_to(turns));
  }
  add_scores(record, set_.samples->score(sample, responses));
  const std::string shown = pool.key(job.endpoint).hide_in_output(record.output.value_or(""));
  if (shown != record.output) {
    record.output = shown;
    record.output_ids.clear();
    record.warnings.emplace_back("the reply held the API key, which is stored as ***");
  }
  return record;
}

ServerCost ServerSweep::estimate() const {
  const std::vector<int> chosen = samples_to_estimate(pending_);
  if (chosen.empty()) return {};
  ServerCost cost;
  for (const int index : chosen) {
    for (const ServerJob& job : jobs_of(index, set_.samples->sample(index))) {
      cost.requests += std::ssize(job.queries);
      for (const ServerQuery& query : job.queries) {
        cost.tokens += query.prompt_tokens + query.max_new_tokens;
      }
    }
  }
  return {cost.requests * pending() / std::ssize(chosen),
          cost.tokens * pending() / std::ssize(chosen)};
}

void ServerSweep::run(ServerPool& pool, const Notice& notice,
                      const std::function<void()>& on_progress, const RecordSink& done) const {
  const size_t most_open = kSamplesAhead * manifest_.config.execution.concurrency;
  std::map<int, OpenSample> open;
  size_t next = 0;
  const auto open_next = [&] {
    const int index = pending_[next++];
    OpenSample& opened = open[index] = {.sample = set_.samples->sample(index)};
    for (ServerJob& job : jobs_of(index, opened.sample)) {
      pool.submit(std::move(job));
      ++opened.jobs;
    }
  };
  std::exception_ptr failure;
  while (!failure && (next < pending_.size() || !open.empty())) {
    try {
      check_interruption();
      on_progress();
      while (next < pending_.size() && open.size() < most_open) open_next();
    } catch (...) {
      failure = std::current_exception();
      pool.stop();
    }
    const ServerNews news = pool.collect();
    if (!failure) failure = news.failure;
    for (const ServerJob& job : news.finished) {
      OpenSample& one = open.at(job.sample);
      one.records.push_back(record_of(job, one.sample, pool));
      if (one.records.size() < one.jobs) continue;
      done(one.records);
      open.erase(job.sample);
    }
    for (const std::string& text : news.notices) notice(text);
  }
  if (!failure) return;
  for (const auto& [index, one] : open) {
    if (!one.records.empty()) done(one.records);
  }
  std::rethrow_exception(failure);
}

void announce_endpoints(const Manifest& manifest, const Notice& notice) {
  for (const Endpoint& endpoint : manifest.config.endpoints) {
    const ApiKey key(endpoint);
    const bool is_exposed = endpoint.url.starts_with("http:") && !is_loopback(endpoint.url);
    const char* none = endpoint.is_typed ? "no key" : "no key, since a file named it";
    notice(fmt::format("  {}: {}, {}{}", endpoint.name, route_url(endpoint),
                       key.empty() ? none : "key from " + key.variable(),
                       !key.empty() && is_exposed ? ", sent unencrypted" : ""));
  }
}

}  // namespace kvstress
