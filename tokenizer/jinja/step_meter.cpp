#include "tokenizer/jinja/step_meter.h"

#include <utility>

#include "common/error.h"
#include "common/text.h"

namespace kvstress::jinja {
namespace {

thread_local StepMeter* current_meter = nullptr;

}  // namespace

StepMeter::StepMeter(size_t max_steps)
    : outer_(std::exchange(current_meter, this)), max_steps_(max_steps) {}

StepMeter::~StepMeter() { current_meter = outer_; }

void StepMeter::spend_bytes(size_t bytes) {
  StepMeter* meter = current_meter;
  if (meter == nullptr || (meter->spent_bytes_ += bytes) / kBytesPerStep <= meter->max_steps_)
    return;
  throw Error("the template takes more than the limit of {} steps", meter->max_steps_);
}

HeldBytes::~HeldBytes() {
  if (current_meter != nullptr) current_meter->held_bytes_ -= bytes_;
}

void HeldBytes::add(size_t bytes) {
  if (current_meter == nullptr) return;
  if (bytes > kMaxHeldBytes - current_meter->held_bytes_) {
    throw Error("the template holds more than the limit of {} at once",
                format_bytes(kMaxHeldBytes));
  }
  current_meter->held_bytes_ += bytes;
  bytes_ += bytes;
}

}  // namespace kvstress::jinja
