#include "kernels/cuda/cache_work.h"

#include <algorithm>

namespace kvstress::cuda {
namespace {

template <typename Job>
int count_of(const std::vector<Job>& jobs) {
  return static_cast<int>(jobs.size());
}

int most_rows(std::span<const CopyJob> jobs) {
  int most = 0;
  for (const CopyJob& job : jobs) most = std::max({most, job.to.entries, job.to.waiting_rows});
  return most;
}

void quantise_keys(Gpu& gpu, const std::vector<ChannelJob>& jobs) {
  int most = 0;
  for (const ChannelJob& job : jobs) most = std::max(most, job.count);
  // No block of KIVI's keys is shorter than a page.
  quantise_channels(gpu.stream(), gpu.send<ChannelJob>(jobs).get(), count_of(jobs),
                    most / kPageSlots);
}

}  // namespace

void HeadCopies::copy(Gpu& gpu) const {
  copy_entries(gpu.stream(), gpu.send<CopyJob>(jobs).get(), count_of(jobs), most_rows(jobs),
               /*with_vectors=*/true);
}

void HeadCopies::copy_survivors(Gpu& gpu, const Protection& protection) const {
  const std::shared_ptr<CopyJob> sent = gpu.send<CopyJob>(jobs);
  select_slots(gpu.stream(), sent.get(), count_of(jobs), protection);
  copy_entries(gpu.stream(), sent.get(), count_of(jobs), most_rows(jobs), /*with_vectors=*/true);
}

void HeadCopies::recode(Gpu& gpu, const LayerFormat& format, Recoding recoding) {
  std::vector<ChannelJob> gathered;
  for (CopyJob& job : jobs) {
    if (!format.is_kivi()) break;
    const int count = job.to.keys.first_waiting;
    in_use.push_back(gpu.allocate<uint16_t>(int64_t{count} * job.to.head_dim));
    job.gathered_keys = in_use.back().get();
    gathered.push_back({job.to.keys, job.gathered_keys, 0, count});
  }
  const std::shared_ptr<CopyJob> sent = gpu.send<CopyJob>(jobs);
  copy_entries(gpu.stream(), sent.get(), count_of(jobs), most_rows(jobs), /*with_vectors=*/false);
  recode_entries(gpu.stream(), sent.get(), count_of(jobs), most_rows(jobs), recoding);
  quantise_keys(gpu, gathered);
}

void AttentionWork::launch(Gpu& gpu) && {
  int most_tokens = 0;
  for (const AppendJob& job : appends) most_tokens = std::max(most_tokens, job.keys.count);
  append_entries(gpu.stream(), gpu.send<AppendJob>(appends).get(), count_of(appends), most_tokens);
  quantise_keys(gpu, full_residuals);
  run_attention(gpu, std::move(runs));
  run_rolling(gpu, std::move(rolls), protections);
  after_rolling.copy_survivors(gpu, {});
}

}  // namespace kvstress::cuda
