#include "evaluator/runners/server/server_runner.h"

#include <chrono>
#include <cmath>

#include "common/digest.h"
#include "common/error.h"
#include "common/interruption.h"
#include "common/lists.h"
#include "common/text.h"
#include "datasets/net/http.h"
#include "evaluator/plan/manifest.h"
#include "evaluator/runners/server/grading.h"
#include "evaluator/runners/server/server_pool.h"
#include "records/references.h"
#include "tasks/registry.h"
#include "tokenizer/traced_text.h"

namespace kvstress {
namespace {

// Open samples for each request that may be under way, so that no connection waits for work.
constexpr size_t kSamplesAhead = 2;
constexpr int kControlTokens = 16;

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

void add_replies(Answer& answer, const Sample& sample, std::span<const ServerReply> replies) {
  SampleRecord& record = answer.record;
  auto reply = replies.begin();
  for (const Script& script : sample.scripts) {
    std::vector<Reply> turns;
    for (const size_t count = replies.empty() ? 0 : script.turns().size(); turns.size() < count;
         ++reply) {
      turns.push_back(reply->said);
      record.hit_cap |= reply->hit_cap && !reply->said.met_stop_string;
      record.output_ids.insert(record.output_ids.end(), reply->ids.begin(), reply->ids.end());
    }
    answer.add_response(turns);
  }
}

// A server knows one cap, so that on thoughts is applied to what it has written.
void count_thoughts(ServerReply& reply, const Thinking& thinking, const Tokenizer& tokenizer,
                    SampleRecord& record) {
  Reply& said = reply.said;
  const std::string thoughts =
      said.text.substr(0, said.text.size() - (said.ends_in_thoughts ? 0 : said.answer.size()));
  const auto tokens = static_cast<int>(
      tokenizer.encode(TracedText(trim(thoughts)), TextPosition::kContinuation).size());
  record.thought_tokens = std::min(tokens, thinking.max_tokens);
  if (tokens <= thinking.max_tokens) return;
  said = {.text = said.text, .ends_in_thoughts = true};
  reply.hit_cap = true;
}

// What the replies show of who answered, and how surely.
void add_evidence(SampleRecord& record, const Transcript& transcript) {
  record.answered_as = join(transcript.models, ", ");
  add_all_new(record.warnings, transcript.warnings);
  double logprob = 0;
  bool has_all = !transcript.replies.empty();
  for (const ServerReply& reply : transcript.replies) {
    logprob += reply.logprob.value_or(0);
    has_all = has_all && reply.logprob;
  }
  if (has_all && std::isfinite(logprob)) record.reply_logprob = logprob;
  if (record.sampled) record.reply_logprob = transcript.control_logprob;
}

// Then `full` is asked once more, before all cells, and each is compared with that answer. So its
// own record holds the server's noise.
bool needs_reference(const TaskSet& set) {
  return set.grading.is_on() || set.task->kind() == RequestKind::kScore;
}

// A sample that some cell has yet to answer.
struct OpenSample {
  Job job;
  std::optional<Transcript> reference;
  std::vector<Answer> answers;
};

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
    if (set.sampling.is_on() && set.grading.is_on()) {
      throw Error(
          "{}: servers are graded along a greedy reply; leave out --temperature, or the graded "
          "metrics",
          set.name);
    }
    const Sample first = set.samples->sample(0);
    std::vector<CellKey> keys;
    for (const Endpoint& endpoint : config_.endpoints) {
      examination_at(endpoint, set, first, PlannedSet{set.name, set.length}.name());
      keys.insert(endpoint.name == kFullPolicy ? keys.begin() : keys.end(),
                  CellKey{set.name, set.length, endpoint.name});
    }
    return keys;
  }

  Cost cost(const Jobs& jobs, const Job& job) override {
    Cost cost{.requests = 0};
    const auto add = [&](const Endpoint& endpoint) {
      const Examination asked = examination_at(endpoint, jobs.set, job.sample, jobs.place(job));
      for (const ServerQuery& query : asked.queries) {
        const int repeats = jobs.set.sampling.repeats;
        cost += {.tokens = repeats * (std::ssize(query.prompt) + query.max_new_tokens),
                 .requests = repeats};
      }
      if (asked.control) cost += {.tokens = std::ssize(asked.control->prompt), .requests = 1};
      for (const auto& [context, continuation] : asked.forced) {
        cost += {.tokens = std::ssize(context) + std::ssize(continuation), .requests = 1};
      }
    };
    if (needs_reference(jobs.set)) add(endpoint_named(kFullPolicy));
    for (const int cell : job.cells) add(endpoint_named(jobs.planned.cells[cell].policy));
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
    std::list<std::shared_ptr<OpenSample>> open;
    bool has_more = true;
    const auto open_next = [&] {
      std::optional<Job> job = jobs.next();
      has_more = job.has_value();
      if (job)
        begin(jobs, open.emplace_back(std::make_shared<OpenSample>(OpenSample{std::move(*job)})));
    };
    std::exception_ptr failure;
    const auto attempt = [&](const auto& work) {
      try {
        work();
      } catch (...) {
        if (!failure) failure = std::current_exception();
        pool_->stop();
      }
    };
    while (!failure && (has_more || !open.empty())) {
      attempt([&] {
        check_interruption();
        jobs.tick();
        while (has_more && open.size() < most_open) open_next();
      });
      if (open.empty()) continue;
      const ServerNews news = pool_->collect();
      if (!failure) failure = news.failure;
      for (const ServerJob& finished : news.finished) attempt(finished.take);
      attempt([&] {
        open.remove_if([&](const auto& sample) {
          if (sample->answers.size() < sample->job.cells.size() * jobs.set.sampling.repeats)
            return false;
          jobs.finish(sample->job, std::exchange(sample->answers, {}));
          return true;
        });
        for (const std::string& text : news.notices) notice_(text);
      });
    }
    if (!failure) return;
    pool_.reset();  // Its threads read the samples and the tokenizer.
    for (const auto& sample : open) {
      if (!sample->answers.empty()) jobs.finish(sample->job, std::move(sample->answers));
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
  const Endpoint& endpoint_named(std::string_view name) const {
    return *find_named(config_.endpoints, name);
  }

  // Each has a salt of its own, so that `full` reads its prompt anew the second time, as a cell
  // does.
  Examination examination_at(const Endpoint& endpoint, const TaskSet& set, const Sample& sample,
                             std::string place, int index = 0, int repeat = 0) {
    QuerySettings settings{*set.setup.format, served_model(endpoint, model_name_),
                           config_.thinking};
    if (needs_reference(set))
      settings.cache_salt = sha256(fmt::format("{} {}", origin_.asked_at, ++examinations_));
    std::optional<ServerQuery> control;
    if (set.sampling.is_on() && repeat == 0) {
      control = queries_of(sample, endpoint, settings, place).at(0);
      control->max_new_tokens = std::min(control->max_new_tokens, kControlTokens);
    }
    settings.sampling = set.sampling;
    settings.seed = static_cast<int>(set.sampling.draws(index, repeat).below(INT32_MAX));
    Examination examination = examination_of(
        sample, set, endpoint, settings, holds(config_.metrics, kAnswerLogprob), std::move(place));
    examination.control = std::move(control);
    return examination;
  }

  // `take` gets what the endpoint has answered, in this thread.
  void submit(const Jobs& jobs, const std::shared_ptr<OpenSample>& sample, const Endpoint& endpoint,
              int repeat, const std::function<void(const Examination&, Transcript&)>& take) {
    const auto asked = std::make_shared<const Examination>(
        examination_at(endpoint, jobs.set, sample->job.sample, jobs.place(sample->job),
                       sample->job.index, repeat));
    const auto answered = std::make_shared<Transcript>();
    const auto ask = [=](ServerClient& client) {
      *answered = examine(client, *asked, sample->reference ? &*sample->reference : nullptr);
    };
    pool_->submit({endpoint.name, ask, [=] { take(*asked, *answered); }});
  }

  void begin(const Jobs& jobs, const std::shared_ptr<OpenSample>& sample) {
    if (!needs_reference(jobs.set)) return ask_cells(jobs, sample);
    submit(jobs, sample, endpoint_named(kFullPolicy), /*repeat=*/0,
           [this, &jobs, sample](const Examination& /*asked*/, Transcript& answered) {
             sample->reference = std::move(answered);
             ask_cells(jobs, sample);
           });
  }

  void ask_cells(const Jobs& jobs, const std::shared_ptr<OpenSample>& sample) {
    for (const int cell : sample->job.cells) {
      for (int repeat = 0; repeat < jobs.set.sampling.repeats; ++repeat) {
        submit(
            jobs, sample, endpoint_named(jobs.planned.cells[cell].policy), repeat,
            [this, &jobs, sample, cell, repeat](const Examination& asked, Transcript& answered) {
              sample->answers.emplace_back(answer_of(jobs, *sample, cell, asked, answered)).repeat =
                  repeat;
            });
      }
    }
  }

  Answer answer_of(const Jobs& jobs, const OpenSample& sample, int cell, const Examination& asked,
                   const Transcript& own) {
    Answer answer = jobs.blank_answer(sample.job, cell);
    SampleRecord& record = answer.record;
    const auto hide = [&](std::string_view text) {
      return pool_->key(kFullPolicy)
          .hide_in_output(pool_->key(asked.endpoint.name).hide_in_output(text));
    };
    record.from_server = true;
    // The reply of `full` is the one that was followed.
    const Transcript& said = record.cell.is_full() && sample.reference ? *sample.reference : own;
    std::vector<ServerReply> replies = said.replies;
    if (!replies.empty() && asked.queries.back().thinking)
      count_thoughts(replies.back(), *asked.queries.back().thinking,
                     jobs.set.setup.format->tokenizer(), record);
    add_replies(answer, sample.job.sample, replies);
    add_evidence(record, said);
    if (sample.reference) add_grades(answer, asked, jobs.set.grading, *sample.reference, own, hide);
    if (!jobs.set.grading.decodes && !record.cell.is_full()) {
      record.output.reset();
      record.output_ids.clear();
      record.hit_cap = false;
    }
    if (const std::string shown = hide(record.output.value_or(""));
        record.output && shown != record.output) {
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
  int64_t examinations_ = 0;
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
      if (make_task(spec)->kind() != RequestKind::kPerplexity) continue;
      throw Error(
          "{} compares whole distributions over long texts, which endpoints do not give; leave it "
          "out, or run it without --endpoint",
          spec);
    }
  }
}

std::unique_ptr<Runner> make_server_runner() { return std::make_unique<ServerRunner>(); }

}  // namespace kvstress
