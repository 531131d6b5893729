#include "evaluator/runners/server/server_pool.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "common/error.h"

namespace kvstress {
namespace {

// So that the progress line moves and Ctrl-C is heard.
constexpr std::chrono::milliseconds kLongestCollect{100};

}  // namespace

ServerPool::ServerPool(const RunConfig& config) : concurrency_(config.execution.concurrency) {
  for (const Endpoint& endpoint : config.endpoints) {
    Station& station = stations_.emplace_back(Station{.access = {endpoint, ApiKey(endpoint)}});
    ServerAccess& access = station.access;
    access.timeout_seconds = config.execution.timeout_seconds;
    access.is_cancelled = [this] {
      const std::lock_guard lock(mutex_);
      return stopped_;
    };
    access.await_turn = [this, &station] { keep_quiet(station, 0); };
    access.network.ca_bundle = ca_bundle_from_environment();
    access.network.retries = config.execution.retries;
    access.network.wait = [this, &station](double seconds) { keep_quiet(station, seconds); };
    access.network.notice = [this](std::string_view text) {
      const std::lock_guard lock(mutex_);
      if (!stopped_) news_.notices.emplace_back(text);
    };
  }
}

ServerPool::~ServerPool() {
  stop();
  for (std::thread& thread : threads_) thread.join();
}

ServerPool::Station& ServerPool::station(std::string_view endpoint) {
  return *std::find_if(stations_.begin(), stations_.end(), [&](const Station& known) {
    return known.access.endpoint.name == endpoint;
  });
}

void ServerPool::submit(ServerJob job) {
  Station& target = station(job.endpoint);
  if (target.threads < concurrency_) {
    try {
      threads_.emplace_back([this, &target] { work(target); });
    } catch (const std::system_error& error) {
      throw Error("cannot start a thread for each of {} requests ({}); lower --concurrency",
                  concurrency_, error.what());
    }
    ++target.threads;
  }
  const std::lock_guard lock(mutex_);
  target.queue.push_back(std::move(job));
  changed_.notify_all();
}

ServerNews ServerPool::collect() {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kLongestCollect, [&] { return stopped_ || !news_.finished.empty(); });
  return std::exchange(news_, {});
}

void ServerPool::stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  changed_.notify_all();
}

void ServerPool::work(Station& station) {
  try {
    ServerClient client(station.access);
    while (std::optional<ServerJob> job = next_job(station)) {
      job->ask(client);
      const std::lock_guard lock(mutex_);
      news_.finished.push_back(std::move(*job));
      changed_.notify_all();
    }
  } catch (...) {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(stopped_, true)) news_.failure = std::current_exception();
    changed_.notify_all();
  }
}

std::optional<ServerJob> ServerPool::next_job(Station& station) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stopped_ || !station.queue.empty(); });
  if (stopped_) return std::nullopt;
  ServerJob job = std::move(station.queue.front());
  station.queue.pop_front();
  return job;
}

void ServerPool::keep_quiet(Station& station, double seconds) {
  const auto wait = std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(seconds));
  std::unique_lock lock(mutex_);
  station.quiet_until = std::max(station.quiet_until, Clock::now() + wait);
  while (!stopped_ && Clock::now() < station.quiet_until) {
    const Clock::time_point until = station.quiet_until;
    changed_.wait_until(lock, until);
  }
  if (stopped_) throw Error("the run has stopped");
}

}  // namespace kvstress
