// Turns a Cost into seconds, from a trial of a fraction of a second. It needs no weights.
#pragma once

#include "engine/sweep/estimate.h"

namespace kvstress {

// On top of attention's arithmetic.
struct EvictionPrice {
  double seconds_each = 0;
  double seconds_per_entry = 0;

  double seconds(const StreamedEvictions& evictions) const {
    return evictions.count * seconds_each + evictions.entries * seconds_per_entry;
  }
};

struct MachineSpeed {
  double flops_per_second = 0;
  double bytes_per_second = 0;
  EvictionPrice rolling;
  EvictionPrice stepwise;

  double seconds(const Cost& cost) const {
    return cost.flops / flops_per_second + cost.bytes_read / bytes_per_second +
           rolling.seconds(cost.rolling) + stepwise.seconds(cost.stepwise);
  }
};

// Evictions are timed in a layer with the model's heads, and a cache of that type.
MachineSpeed measure_machine_speed(Backend& backend, const ModelConfig& model, const KvFormat& kv);

}  // namespace kvstress
