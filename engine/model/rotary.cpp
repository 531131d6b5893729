// A frequency's last bit moves the angle at position 100,000 by up to 0.006. So the arithmetic here
// is in f32 and in the order of transformers, where number / tensor is a reciprocal and a product.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "common/lists.h"
#include "common/text.h"
#include "engine/model/family.h"

namespace kvstress {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kDefaultTheta = 10000;
constexpr double kMaxOriginalPositions = 1 << 30;
constexpr std::string_view kOriginalPositions = "original_max_position_embeddings";

struct Unscaled {
  double theta = 0;
  std::vector<float> periods;  // 1 / frequency
  int stated_positions = 0;
  int original_positions = 0;
};

float f32(double value) { return static_cast<float>(value); }

RotaryConfig plain(const ConfigFile& /*scaling*/, const Unscaled& base) {
  RotaryConfig rotary;
  for (const float period : base.periods) rotary.frequencies.push_back(1 / period);
  return rotary;
}

// Chen et al. 2023, arXiv:2306.15595.
RotaryConfig linear(const ConfigFile& scaling, const Unscaled& base) {
  const float factor = f32(scaling.positive("factor"));
  RotaryConfig rotary = plain(scaling, base);
  for (float& frequency : rotary.frequencies) frequency /= factor;
  return rotary;
}

// Long waves are slowed by the factor, short ones stay, and those between are blended.
RotaryConfig llama3(const ConfigFile& scaling, const Unscaled& base) {
  const float factor = f32(scaling.positive("factor"));
  const double low = scaling.positive("low_freq_factor");
  const double high = scaling.positive("high_freq_factor");
  if (high <= low) scaling.refuse("high_freq_factor", "must be above low_freq_factor");
  RotaryConfig rotary = plain(scaling, base);
  for (float& frequency : rotary.frequencies) {
    const float wavelength = 1 / frequency * f32(kTurn);
    if (wavelength > f32(base.original_positions / low)) {
      frequency /= factor;
    } else if (wavelength >= f32(base.original_positions / high)) {
      const float turns = 1 / wavelength * f32(base.original_positions);
      const float kept = (turns - f32(low)) / f32(high - low);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
  return rotary;
}

double yarn_attention_factor(const ConfigFile& scaling, double factor) {
  const auto growth = [&](double rate) {
    return factor <= 1 ? 1 : 0.1 * rate * std::log(factor) + 1;
  };
  const double rate = scaling.real("mscale", 0);
  const double shared_rate = scaling.real("mscale_all_dim", 0);
  const bool has_rates = rate != 0 && shared_rate != 0;
  return scaling.positive("attention_factor",
                          has_rates ? growth(rate) / growth(shared_rate) : growth(1));
}

// Peng et al. 2023, arXiv:2309.00071.
RotaryConfig yarn(const ConfigFile& scaling, const Unscaled& base) {
  const double factor = scaling.positive(
      "factor", static_cast<double>(base.stated_positions) / base.original_positions);
  const double width = 2.0 * static_cast<double>(base.periods.size());
  const auto pair_turning = [&](double turns) {
    return width * std::log(base.original_positions / (turns * kTurn)) / (2 * std::log(base.theta));
  };
  double first = pair_turning(scaling.positive("beta_fast", 32));
  double last = pair_turning(scaling.positive("beta_slow", 1));
  if (scaling.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, width - 1);
  if (first == last) last += 0.001;

  RotaryConfig rotary{.attention_factor = f32(yarn_attention_factor(scaling, factor))};
  for (size_t pair = 0; pair < base.periods.size(); ++pair) {
    const float period = base.periods[pair];
    const float ramp = (static_cast<float>(pair) - f32(first)) / f32(last - first);
    const float kept = 1 - std::clamp(ramp, 0.0F, 1.0F);
    rotary.frequencies.push_back(1 / (f32(factor) * period) * (1 - kept) + 1 / period * kept);
  }
  return rotary;
}

struct Scaling {
  std::string_view type;
  RotaryConfig (*apply)(const ConfigFile&, const Unscaled&);
  std::string_view keys;
};

constexpr std::string_view kSharedKeys =
    "rope_type type rope_theta partial_rotary_factor original_max_position_embeddings";
constexpr std::array<Scaling, 4> kScalings = {{
    {"default", plain, ""},
    {"linear", linear, "factor"},
    {"llama3", llama3, "factor low_freq_factor high_freq_factor"},
    {"yarn", yarn, "factor attention_factor mscale mscale_all_dim beta_fast beta_slow truncate"},
}};

std::optional<ConfigFile> find_parameters(const ConfigFile& file) {
  const std::optional<ConfigFile> older = file.section("rope_scaling");
  return older ? older : file.section("rope_parameters");
}

std::string type_of(const ConfigFile& parameters) {
  return ascii_lower(parameters.text("rope_type", parameters.text("type", "default")));
}

const Scaling& choose_scaling(const ConfigFile& parameters) {
  const std::string type = type_of(parameters);
  std::vector<std::string> supported;
  for (const Scaling& scaling : kScalings) {
    supported.emplace_back(scaling.type);
    if (scaling.type != type) continue;
    const auto known = split(fmt::format("{} {}", kSharedKeys, scaling.keys), ' ');
    for (const std::string& key : parameters.keys()) {
      if (holds(known, key)) continue;
      parameters.refuse(key, fmt::format("is not implemented for the rotary type '{}'", type));
    }
    return scaling;
  }
  parameters.refuse(parameters.has("rope_type") ? "rope_type" : "type",
                    fmt::format("'{}' is not implemented. The rotary types are: {}", type,
                                join(supported, ", ")));
}

double read_theta(const ConfigFile& file, const ConfigFile& parameters, const RotaryKeys& keys) {
  const bool is_inside = parameters.has("rope_theta");
  const ConfigFile& holder = is_inside ? parameters : file;
  const std::string_view key = is_inside ? "rope_theta" : keys.theta;
  // After rope_scaling is added by hand to a version 5 file, transformers forgets the model's base.
  if (const auto outranked = file.section("rope_parameters"); outranked && !holder.has(key)) {
    if (outranked->real("rope_theta", kDefaultTheta) != kDefaultTheta) {
      file.refuse("rope_scaling", "hides the rope_theta in rope_parameters. Merge the two.");
    }
  }
  if (holder.is_null(key)) holder.refuse(key, "is null. Give the model's rotary base.");
  const double theta = holder.real(key, kDefaultTheta);
  if (theta <= 1) holder.refuse(key, "must be above 1");
  return theta;
}

int read_rotated_width(const ConfigFile& file, const ConfigFile& parameters, int head_dim,
                       const RotaryKeys& keys) {
  const bool is_inside = !file.has(keys.share) && parameters.has("partial_rotary_factor");
  const ConfigFile& holder = is_inside ? parameters : file;
  const std::string_view key = is_inside ? "partial_rotary_factor" : keys.share;
  const double share = holder.positive(key, keys.default_share.value_or(1));
  if (share > 1) holder.refuse(key, "must be at most 1");
  if (share != 1 && !keys.default_share) holder.refuse(key, "is not implemented for this family");
  const int width = static_cast<int>(head_dim * share);
  if (width == 0 || width % 2 != 0) {
    holder.refuse(share == 1 ? "head_dim" : key,
                  fmt::format("leaves {} components to rotate, but they rotate in pairs", width));
  }
  return width;
}

}  // namespace

RotaryConfig read_rotary(const ConfigFile& file, int head_dim, int stated_positions,
                         const RotaryKeys& keys) {
  const std::optional<ConfigFile> section = find_parameters(file);
  const Scaling& scaling = section ? choose_scaling(*section) : kScalings.front();
  const ConfigFile& parameters = section ? *section : file;
  Unscaled base{.theta = read_theta(file, parameters, keys),
                .stated_positions = stated_positions,
                .original_positions = file.size(
                    kOriginalPositions, parameters.size(kOriginalPositions, stated_positions))};
  const int width = read_rotated_width(file, parameters, head_dim, keys);
  for (int i = 0; i < width; i += 2) {
    const double exponent = f32(i) / f32(width);
    base.periods.push_back(f32(std::pow(double{f32(base.theta)}, exponent)));
  }
  RotaryConfig rotary = scaling.apply(parameters, base);
  const auto is_finite = [](float number) { return std::isfinite(number); };
  if (!is_finite(rotary.attention_factor) || !std::ranges::all_of(rotary.frequencies, is_finite)) {
    parameters.refuse("factor", "and the numbers beside it give a rotation that is not finite");
  }
  return rotary;
}

int positions_after_scaling(const ConfigFile& file, int stated_positions) {
  const std::optional<ConfigFile> parameters = find_parameters(file);
  if (!parameters || type_of(*parameters) != "yarn" ||
      parameters->size(kOriginalPositions, stated_positions) != stated_positions) {
    return stated_positions;
  }
  const double factor = std::max(parameters->positive("factor", 1), 1.0);
  return static_cast<int>(std::min(stated_positions * factor, kMaxOriginalPositions));
}

}  // namespace kvstress
