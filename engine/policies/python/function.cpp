#include "engine/policies/python/function.h"

#include <utility>

namespace kvstress {
namespace {

// A spec is parsed in many places, and whether there is an interpreter is a fact of the process.
PythonLoader python_loader = nullptr;
PressLoader press_loader = nullptr;

}  // namespace

void set_python_loaders(PythonLoader policies, PressLoader presses) {
  python_loader = policies;
  press_loader = presses;
}

std::unique_ptr<Scorer> make_press(Options& options) {
  if (press_loader != nullptr) return press_loader(options);
  options.refuse(
      "a press needs kvpress: `pip install \".[kvpress]\"` in the source folder installs a "
      "`kvstress` that has it, and takes the same arguments");
}

std::unique_ptr<Scorer> make_python_scorer(Options& options) {
  if (python_loader == nullptr) {
    options.refuse(
        "this program has no Python in it.\nInstall the Python package (`pip install .` in the "
        "source folder), and give the same arguments to\n`python -m kvstress`");
  }
  PythonFunction function = python_loader(options);
  switch (function.inputs.kind) {
    case MethodKind::kSelects:
      return make_python_selector(std::move(function), options);
    case MethodKind::kEncodes:
      return make_python_encoder(std::move(function));
    case MethodKind::kEvicts:
      break;
  }
  return make_python_evicter(std::move(function));
}

}  // namespace kvstress
