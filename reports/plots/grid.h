// A heat map of any table of numbers, with a colour key.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "reports/plots/axis.h"
#include "reports/plots/caption.h"

namespace kvstress {

// From dark blue at 0 to pale yellow at 1, and the colour of text that can be read on it.
std::string colour_at(double share);
std::string_view ink_at(double share);

struct GridBox {
  std::optional<double> value;  // A box without one is grey.
  std::string text;             // Left out unless every box has room for its own.
  bool outlined = false;
};

struct GridSide {
  std::string label;
  std::vector<std::string> names;  // One a row or column. Only as many as fit are written.
};

struct ColourGrid {
  Caption caption;
  GridSide rows;  // From the top down.
  GridSide columns;
  std::vector<std::vector<GridBox>> boxes;  // [row][column]
  Axis scale;                               // Of the colours. It is drawn as the key.
  // What grey and outlined boxes mean. The key has an entry for each that is not empty.
  std::string grey_means;
  std::string outline_means;
};

Figure draw_grid(const ColourGrid& grid);

// "0", "1", ...
std::vector<std::string> numbered(size_t count);

}  // namespace kvstress
