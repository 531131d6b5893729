// A policy's function in Python, as the engine sees it. The interpreter is in python/, which the
// plain program lacks.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/policies/scorer.h"

namespace kvstress {

inline constexpr std::string_view kPythonPolicy = "py";

// What the function has declared. docs/own-method.md describes each.
struct PythonInputs {
  bool keys = false;
  bool unrotated_keys = false;
  bool values = false;
  bool attention_sums = false;
  bool tokens = false;
  int queries = 0;
  int state = 0;  // Floats per entry.
  bool budget = false;
  bool head_budgets = false;
  bool entrywise = false;
  bool rewrites = false;
  bool biases = false;
  MethodKind kind = MethodKind::kEvicts;
};

// Dense and row-major, in one of the two lists.
struct HostArray {
  const char* name;
  std::vector<ptrdiff_t> shape;
  std::vector<float> floats;
  std::vector<int> integers;
};

// Entries are in the order of their positions, whatever their slots.
struct PythonCall {
  const LayerView& layer;
  int new_entries = 0;  // The last so many were not there at the previous call.
  // Only for a function that needs the budget.
  int keep = 0;
  Protection protection;
  std::vector<HostArray> arrays;
  double share = 1;  // An encoder's budget.
};

// The function's wrapper has checked the shapes, and that no score is NaN.
struct PythonResult {
  std::vector<float> scores;  // [head][entry]
  std::vector<float> state;   // [head][entry][PythonInputs::state]
  std::vector<int> budgets;   // By head, with PythonInputs::head_budgets.
};

// Of the other steps. The wrapper has checked the shapes, and that the numbers are finite.
struct PythonArrays {
  std::vector<std::vector<float>> arrays;
  int64_t stored_bytes = 0;  // By an encoder.
};

struct PythonFunction {
  PythonInputs inputs;
  std::string source_digest;
  std::function<PythonResult(PythonCall)> call;  // From any thread, as are these.
  // A function of python/kvstress/_kinds.py, by its name.
  std::function<PythonArrays(const char* step, PythonCall)> step;
  std::function<int(int head_dim)> summary_width;
};

// Reads the spec's `file` and `fn`, and the function's own keys.
using PythonLoader = PythonFunction (*)(Options&);
using PressLoader = std::unique_ptr<Scorer> (*)(Options&);
// The extension module calls this once, when it is imported.
void set_python_loaders(PythonLoader policies, PressLoader presses);

std::unique_ptr<Scorer> make_python_evicter(PythonFunction function);
std::unique_ptr<Scorer> make_python_selector(PythonFunction function, Options& options);
std::unique_ptr<Scorer> make_python_encoder(PythonFunction function);

// Without a loader, these throw an Error that says where to get one.
std::unique_ptr<Scorer> make_python_scorer(Options& options);
std::unique_ptr<Scorer> make_press(Options& options);

}  // namespace kvstress
