#include "evaluator/runners/server/server_runner.h"

#include <chrono>
#include <cmath>

#include "common/error.h"
#include "common/lists.h"
#include "common/progress.h"
#include "common/text.h"
#include "datasets/net/http.h"
#include "evaluator/plan/manifest.h"
#include "evaluator/runners/server/server_client.h"
#include "records/references.h"
#include "tasks/registry.h"

namespace kvstress {
namespace {

// Open samples for each request that may be under way, so that no connection waits for work.
constexpr size_t kSamplesAhead = 2;

void refuse_given(const RunConfig& config, std::initializer_list<std::string_view> names,
                  std::string_view why) {
  for (const std::string_view name : names) {
    if (holds(config.given, name)) throw Error("--{} has no meaning {}", name, why);
  }
}

// The same for all spellings of one address that can be told without a name server.
std::string target_of(const std::string& url) {
  std::string origin = origin_of(url);
  if (is_loopback(url)) {
    for (const std::string_view alias : {"//localhost:", "//[::1]:", "//0.0.0.0:"}) {
      const size_t at = origin.find(alias);
      if (at != std::string::npos) origin.replace(at, alias.size(), "//127.0.0.1:");
    }
  }
  const size_t path = url.find('/', url.find("://") + 3);
  return origin + (path == std::string::npos ? "" : url.substr(path));
}

// The name by which the endpoint is asked for the model.
std::string served_model(const Endpoint& endpoint, std::string_view model_name) {
  return endpoint.model.empty() ? std::string(model_name) : endpoint.model;
}

// Refuses two endpoints that would ask one server for one model, and a key that cannot be read.
void check_targets(const RunConfig& config, std::string_view model_name) {
  std::map<std::pair<std::string, std::string>, std::string> names;
  for (const Endpoint& endpoint : config.endpoints) {
    const ApiKey readable(endpoint);
    const std::string model = served_model(endpoint, model_name);
    const auto [first, is_new] = names.insert({{target_of(endpoint.url), model}, endpoint.name});
    if (is_new) continue;
    throw Error(
        "the endpoints {} and {} are the same target, the model \"{}\" at {}, so comparing them "
        "would show nothing",
        first->second, endpoint.name, model, endpoint.url);
  }
}

std::vector<std::string> endpoint_warnings(std::span<const Endpoint> endpoints) {
  std::vector<std::string> warnings;
  const Endpoint& full = *find_named(endpoints, kFullPolicy);
  for (const Endpoint& endpoint : endpoints) {
    if (endpoint.api == full.api && endpoint.extras == full.extras) continue;
    warnings.push_back(fmt::format(
        "{} is not asked as full is (api or extras), so a difference may come from the requests.",
        endpoint.name));
  }
  return warnings;
}

// The origin of what servers answer from now on.
Origin server_origin() {
  using namespace std::chrono;
  const system_clock::time_point now = system_clock::now();
  const std::time_t whole = system_clock::to_time_t(now);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", gmtime_r(&whole, &parts));
  const auto fraction = duration_cast<microseconds>(now.time_since_epoch() % seconds(1));
  return {.build = std::string(build_id()),
          .device = std::string(kServerDevice),
          .asked_at = fmt::format("{}.{:06}Z", text.data(), fraction.count())};
}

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

class ServerRunner final : public Runner {
 public:
  Origin origin() const override { return origin_; }

  std::string description(const Manifest& /*manifest*/) const override {
    return fmt::format("{} endpoint{}", config_.endpoints.size(),
                       config_.endpoints.size() == 1 ? "" : "s");
  }

  std::optional<std::string> why_not_extend(const Origin& earlier) const override {
    if (auto reason = Runner::why_not_extend(earlier)) return reason;
    if (earlier.device == kServerDevice) return std::nullopt;
    return "the engine's records, which endpoints cannot extend";
  }

  int open_model(ModelSource& source, Manifest& manifest, const Notice& notice) override {
    config_ = manifest.config;
    model_name_ = source.name();
    check_targets(config_, model_name_);
    for (const std::string& warning : endpoint_warnings(config_.endpoints))
      add_new(manifest.warnings, {warning});
    return Runner::open_model(source, manifest, notice);
  }

  std::vector<CellKey> cells(const TaskSet& set, Manifest& /*manifest*/) override {
    const Sample first = set.samples->sample(0);
    std::vector<CellKey> keys;
    for (const Endpoint& endpoint : config_.endpoints) {
      queries_of(first, endpoint, {.format = *set.setup.format},
                 PlannedSet{set.name, set.length}.name());
      keys.insert(endpoint.name == kFullPolicy ? keys.begin() : keys.end(),
                  CellKey{set.name, set.length, endpoint.name});
    }
    return keys;
  }

  Cost cost(const Jobs& jobs, const Job& job) override {
    Cost cost{.requests = 0};
    for (const int cell : job.cells) {
      for (const ServerQuery& query : server_job(jobs, job, cell).queries) {
        cost += {.tokens = query.prompt_tokens + query.max_new_tokens, .requests = 1};
      }
    }
    return cost;
  }

  void start(const Manifest& /*manifest*/, const Notice& notice) override {
    for (const Endpoint& endpoint : config_.endpoints) {
      const ApiKey key(endpoint);
      const bool is_exposed = endpoint.url.starts_with("http:") && !is_loopback(endpoint.url);
      const char* none = endpoint.is_typed ? "no key" : "no key, since a file named it";
      notice(fmt::format("  {}: {}, {}{}", endpoint.name, route_url(endpoint),
                         key.empty() ? none : "key from " + key.variable(),
                         !key.empty() && is_exposed ? ", sent unencrypted" : ""));
    }
    notice_ = notice;
    pool_.emplace(config_);
  }

  // Samples finish in any order. If a request fails or the run is stopped, what some endpoints have
  // answered of the open ones is kept too.
  void run(const Jobs& jobs) override {
    const size_t most_open = kSamplesAhead * config_.execution.concurrency;
    std::map<int, std::pair<Job, std::vector<Answer>>> open;
    bool has_more = true;
    const auto open_next = [&] {
      std::optional<Job> job = jobs.next();
      has_more = job.has_value();
      if (!job) return;
      for (const int cell : job->cells) pool_->submit(server_job(jobs, *job, cell));
      open[job->index].first = *job;
    };
    std::exception_ptr failure;
    while (!failure && (has_more || !open.empty())) {
      try {
        check_interruption();
        jobs.tick();
        while (has_more && open.size() < most_open) open_next();
      } catch (...) {
        failure = std::current_exception();
        pool_->stop();
      }
      if (open.empty()) continue;
      const ServerNews news = pool_->collect();
      if (!failure) failure = news.failure;
      for (const ServerJob& finished : news.finished) {
        auto& [job, answers] = open.at(finished.sample);
        answers.push_back(answer_of(jobs, job, finished));
        if (answers.size() < job.cells.size()) continue;
        jobs.finish(job, std::move(answers));
        open.erase(finished.sample);
      }
      for (const std::string& text : news.notices) notice_(text);
    }
    if (!failure) return;
    for (auto& [index, one] : open) {
      if (!one.second.empty()) jobs.finish(one.first, std::move(one.second));
    }
    std::rethrow_exception(failure);
  }

  std::string how_to_resume(const std::string& folder, bool has_records) const override {
    if (!has_records) return "";
    return fmt::format(
        "\nThe finished samples are kept in {0}, and no failed request was scored.\n"
        "The same command with --out {0} --allow-mixed resumes from there",
        folder);
  }

 private:
  ServerJob server_job(const Jobs& jobs, const Job& job, int cell) const {
    const Endpoint& endpoint = *find_named(config_.endpoints, jobs.planned.cells[cell].policy);
    const QuerySettings settings{*jobs.set.setup.format, served_model(endpoint, model_name_),
                                 config_.thinking};
    const std::string place = jobs.place(job);
    return {endpoint.name, job.index, cell, place,
            queries_of(job.sample, endpoint, settings, place)};
  }

  Answer answer_of(const Jobs& jobs, const Job& job, const ServerJob& finished) {
    Answer answer = jobs.blank_answer(job, finished.cell);
    SampleRecord& record = answer.record;
    record.from_server = true;
    add_evidence(record, finished.replies);
    auto reply = finished.replies.begin();
    for (const Script& script : job.sample.scripts) {
      std::vector<Reply> turns;
      for (const size_t count = script.turns().size(); turns.size() < count; ++reply) {
        turns.push_back(reply->said);
        record.hit_cap |= reply->hit_cap && !reply->said.met_stop_string;
        record.output_ids.insert(record.output_ids.end(), reply->ids.begin(), reply->ids.end());
        add_all_new(record.warnings, reply->warnings);
      }
      answer.add_response(turns);
    }
    const std::string shown =
        pool_->key(finished.endpoint).hide_in_output(record.output.value_or(""));
    if (shown != record.output) {
      record.output = shown;
      record.output_ids.clear();
      record.warnings.emplace_back("the reply held the API key, which is stored as ***");
    }
    return answer;
  }

  Origin origin_ = server_origin();
  RunConfig config_;
  std::string model_name_;
  Notice notice_;
  std::optional<ServerPool> pool_;
};

}  // namespace

void resolve_endpoints(RunConfig& config) {
  if (config.endpoints.empty()) {
    return refuse_given(config, {"concurrency", "timeout", "retries"}, "without --endpoint");
  }
  refuse_given(config, {"policies", "budgets", "regimes", "kv"},
               "with --endpoint: each endpoint is a cell, and its server decides what is kept");
  refuse_given(
      config,
      {"engine", "trust-remote-code", "device", "precision", "simd", "threads", "memory-limit"},
      "with --endpoint: the servers do the computing. --concurrency sets their load");
  if (find_named(config.endpoints, kFullPolicy) == nullptr) {
    throw Error("one endpoint must be named full, as the reference: add --endpoint full=URL");
  }
  for (const Endpoint& endpoint : config.endpoints) {
    if (origin_of(endpoint.url).empty()) {
      throw Error("endpoint {}: the URL's host or port is not valid", endpoint.name);
    }
  }
  config.kv.clear();
  for (Grid& grid : config.grids) {
    grid = {grid.tasks, grid.lengths, {}, {}, {}, grid.samples};
    for (const std::string& spec : grid.tasks) {
      if (make_task(spec)->kind() == RequestKind::kGenerate) continue;
      throw Error(
          "{} is scored from log-probabilities, and endpoints are only asked for replies; leave it "
          "out, or run it without --endpoint",
          spec);
    }
  }
}

std::unique_ptr<Runner> make_server_runner() { return std::make_unique<ServerRunner>(); }

}  // namespace kvstress
