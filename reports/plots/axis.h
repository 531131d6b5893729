// The range and the ticks of one side of a chart.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace kvstress {

struct Tick {
  double at = 0;
  std::string label;
};

struct Axis {
  std::string label;
  double low = 0;
  double high = 1;
  bool logarithmic = false;
  std::vector<Tick> ticks;

  // From 0 at `low` to 1 at `high`. Values beyond them, infinities too, stay on the edge.
  double share_at(double value) const;
};

// Both cover the finite `values`, and end on round numbers.
Axis linear_axis(std::string label, std::span<const double> values);
// Ticks at powers of `base`. Values that are not above 0 are ignored.
Axis logarithmic_axis(std::string label, std::span<const double> values, double base);
// From 0 to 1, with ticks in percent.
Axis percent_axis(std::string label);
// From 0 to count - 1 exactly, with ticks at whole numbers.
Axis counting_axis(std::string label, int count);

}  // namespace kvstress
