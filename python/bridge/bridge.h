// The engine's interfaces, implemented by calls to python/kvstress/_torch/. Nothing here computes.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "common/error.h"
#include "engine/policies/scorer.h"
#include "evaluator/plan/engines.h"

namespace py = pybind11;

namespace kvstress {

// A Python object that may be copied and dropped without the interpreter's lock.
using Handle = std::shared_ptr<const py::object>;

// For whatever holds Python objects.
template <typename Held>
std::shared_ptr<const Held> share_with_lock(Held held) {
  return {new Held(std::move(held)), [](const Held* done) {
            const PyGILState_STATE before = PyGILState_Ensure();
            delete done;
            PyGILState_Release(before);
          }};
}

inline Handle hold(py::object object) { return share_with_lock(std::move(object)); }

inline py::object torch_part(const std::string& name) {
  return py::module_::import(("kvstress._torch" + name).c_str());
}

// Runs `call` under the lock, so it must not return a py::object. What Python raises becomes an
// Error, except KeyboardInterrupt and its kin.
template <typename Call>
auto in_python(const Call& call) {
  const py::gil_scoped_acquire lock;
  try {
    return call();
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    throw Error("{}", torch_part("").attr("explain")(error.value()).cast<std::string>());
  }
}

inline std::vector<float> floats_of(const py::bytes& bytes) {
  const auto raw = static_cast<std::string_view>(bytes);
  std::vector<float> values(raw.size() / sizeof(float));
  std::copy_n(raw.data(), raw.size(), reinterpret_cast<char*>(values.data()));
  return values;
}

template <typename Item>
std::vector<Item> as_vector(std::span<const Item> items) {
  return {items.begin(), items.end()};
}

inline py::object as_path(const std::filesystem::path& path) {
  return py::module_::import("os").attr("fsdecode")(py::bytes(path.string()));
}

// Each of these three needs the lock.
// A tensor over the rows, which are the CPU's or those of a back end from make_torch_backend().
py::object tensor_of(Backend& backend, Rows rows);
// The _loading.Ask of a `py:` or `press:` spec.
py::cpp_function asker_of(Options& options);
// The kvstress._torch.model.Model behind a borrowed one.
py::object python_model(Model& model);

std::unique_ptr<Backend> make_torch_backend(const Execution& execution);
// Hands the library whatever of transformers and kvpress is installed. Importing them takes
// seconds, and waits until they are used.
void offer_transformers();
void offer_tokenizer_fallback();
std::unique_ptr<Scorer> load_press(Options& options);

}  // namespace kvstress
