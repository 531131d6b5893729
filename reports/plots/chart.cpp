#include "reports/plots/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace kvstress {
namespace {

constexpr int kMostSteps = 6;

std::pair<double, double> finite_range(std::span<const double> values) {
  std::vector<double> finite;
  std::copy_if(values.begin(), values.end(), std::back_inserter(finite),
               [](double value) { return std::abs(value) < 1e300; });
  if (finite.empty()) return {0, 1};
  const auto [low, high] = std::minmax_element(finite.begin(), finite.end());
  if (*high - *low > 1e-4 * std::abs(*high) + 1e-12) return {*low, *high};
  return {*low, *high + std::max(std::abs(*high) / 10, 1.0)};
}

// 1, 2 or 5 times a power of ten.
double round_step(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

Axis stepped_axis(std::string label, double low, double high, double step) {
  constexpr double kRoundingSlack = 1e-9;
  const double first = std::floor(low / step + kRoundingSlack);
  const auto steps = static_cast<int>(std::ceil(high / step - kRoundingSlack) - first);
  Axis axis{std::move(label), first * step, (first + std::max(steps, 1)) * step};
  for (int i = 0; i <= std::max(steps, 1); ++i) {
    const double at = (first + i) * step;
    axis.ticks.push_back({at, fmt::format("{:g}", at)});
  }
  return axis;
}

}  // namespace

double Axis::share_at(double value) const {
  const auto scaled = [&](double x) { return logarithmic ? std::log(x) : x; };
  return (scaled(std::clamp(value, low, high)) - scaled(low)) / (scaled(high) - scaled(low));
}

Axis linear_axis(std::string label, std::span<const double> values) {
  const auto [low, high] = finite_range(values);
  return stepped_axis(std::move(label), low, high, round_step((high - low) / kMostSteps));
}

Axis logarithmic_axis(std::string label, std::span<const double> values, double base) {
  std::vector<double> exponents;
  for (const double value : values) {
    if (value > 0 && value < 1e200) exponents.push_back(std::log(value) / std::log(base));
  }
  const auto [low, high] = finite_range(exponents);
  Axis axis = stepped_axis(std::move(label), low, high, std::ceil((high - low) / (kMostSteps + 2)));
  axis.logarithmic = true;
  axis.low = std::pow(base, axis.low);
  axis.high = std::pow(base, axis.high);
  for (Tick& tick : axis.ticks) {
    tick.at = std::pow(base, tick.at);
    tick.label = fmt::format("{:g}", tick.at);
  }
  return axis;
}

Axis percent_axis(std::string label) {
  return {.label = std::move(label),
          .ticks = {{0, "0"}, {0.25, "25"}, {0.5, "50"}, {0.75, "75"}, {1, "100"}}};
}

Axis counting_axis(std::string label, int count) {
  Axis axis{std::move(label), 0, std::max(count - 1.0, 1.0)};
  const auto step = static_cast<int64_t>(round_step(std::max(axis.high / (kMostSteps + 2), 1.0)));
  for (int64_t at = 0; at < count; at += step) {
    axis.ticks.push_back({static_cast<double>(at), std::to_string(at)});
  }
  return axis;
}

std::vector<double> x_values(std::span<const Series> series, std::vector<double> values) {
  for (const Series& each : series) {
    for (const ChartPoint& point : each.points) values.push_back(point.x);
  }
  return values;
}

std::vector<double> y_values(std::span<const Series> series, std::vector<double> values) {
  for (const Series& each : series) {
    for (const auto& [x, y] : each.points) values.insert(values.end(), {y.value, y.low, y.high});
  }
  return values;
}

void sort_points(std::span<Series> series) {
  for (Series& each : series) std::ranges::stable_sort(each.points, {}, &ChartPoint::x);
}

}  // namespace kvstress
