// kvstress._core. It stays small, as pybind11 compiles slowly: the rest is in python/kvstress/.
//
// Arrays are made by calling NumPy, and not through its C interface, so one build serves any NumPy.
#include "common/error.h"
#include "common/interruption.h"
#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"
#include "datasets/read/formats.h"
#include "engine/policies/policy.h"
#include "engine/policies/python/function.h"
#include "evaluator/cli/program.h"
#include "evaluator/cli/terminal.h"
#include "evaluator/plan/manifest.h"
#include "evaluator/tools/until_decided.h"
#include "python/bridge/bridge.h"

namespace kvstress {
namespace {

using Words = std::vector<std::string>;

// Messages quote users' files, which need not be UTF-8.
py::str as_text(std::string_view text) { return {replace_invalid_utf8(text)}; }

py::object error_type() { return py::module_::import("kvstress._errors").attr("Error"); }

// A kvstress.Error goes on as an Error, to which the library adds what has been kept. Any other
// exception, such as KeyboardInterrupt, passes through it.
template <typename Call>
py::object with_own_errors(const Call& call) {
  try {
    return call();
  } catch (const py::error_already_set& error) {
    if (!error.matches(error_type())) throw;
    throw Error("{}",
                py::str(error.value()).attr("encode")("utf-8", "replace").cast<std::string>());
  }
}

// What a call needs of the interpreter. Streaming makes one at every token, so it is looked up
// once.
struct Callee {
  py::object policy;
  py::object summary_width;
  py::object ndarray = py::module_::import("numpy").attr("ndarray");
  py::object f32 = py::module_::import("numpy").attr("dtype")("float32");
  py::object i32 = py::module_::import("numpy").attr("dtype")("int32");

  // Python owns its memory, so a function may keep or change it.
  py::object to_numpy(HostArray array) const {
    const py::tuple shape(array.shape.size());
    for (size_t axis = 0; axis < array.shape.size(); ++axis) shape[axis] = array.shape[axis];
    const auto copy = [](const auto& numbers) {
      return py::bytearray(reinterpret_cast<const char*>(numbers.data()),
                           sizeof(numbers[0]) * numbers.size());
    };
    return array.integers.empty() ? ndarray(shape, f32, copy(array.floats))
                                  : ndarray(shape, i32, copy(array.integers));
  }
};

// Needs the lock. Without a step, the function scores.
py::tuple call_policy(const Callee& callee, const char* step, PythonCall call) {
  const py::dict arrays;
  for (HostArray& array : call.arrays) {
    const char* name = array.name;
    arrays[name] = callee.to_numpy(std::move(array));
  }
  const LayerView& layer = call.layer;
  if (const AttentionShape& shape = layer.shape(); shape.soft_cap > 0)
    arrays["_soft_cap"] = shape.soft_cap;
  if (!layer.shape().sink_logits.empty())
    arrays["_sink_logits"] = as_vector(layer.shape().sink_logits);
  return with_own_errors([&] {
    return callee.policy(step, arrays, layer.index, layer.layer_count, layer.cache.tokens_seen(),
                         call.new_entries, layer.shape().score_scale, layer.shape().window,
                         layer.metadata.random_seed, call.keep, call.protection.sinks,
                         call.protection.recent, call.share);
  });
}

// A thread that Python did not start would otherwise get a new thread state at every call.
void keep_thread_state() {
  struct Keeper {
    PyGILState_STATE before = PyGILState_Ensure();
    PyThreadState* state = PyEval_SaveThread();
    ~Keeper() {
      PyEval_RestoreThread(state);
      PyGILState_Release(before);
    }
  };
  if (PyGILState_GetThisThreadState() != nullptr) return;
  thread_local const Keeper keeper;
}

PythonFunction load_policy(Options& options) {
  const py::gil_scoped_acquire lock;
  Words shared_keys;
  const Policy any("knorm");
  for (const OptionInfo& option : any.options()) shared_keys.push_back(option.key);
  const py::cpp_function ask = asker_of(options);
  py::object policy;
  try {
    policy = with_own_errors(
        [&] { return py::module_::import("kvstress._loading").attr("load")(ask, shared_keys); });
  } catch (const Error& error) {
    options.refuse(error.what());
  }
  for (const auto& [key, value] : py::dict(policy.attr("defaults"))) {
    options.prefer(key.cast<std::string>(), value.cast<std::string>());
  }
  const py::object inputs = policy.attr("needs");
  const auto count = [&](const char* name) { return inputs.attr(name).cast<int>(); };
  const auto is_needed = [&](const char* name) { return count(name) != 0; };
  policy.attr("spec") = as_text(options.spec());
  const auto digest = policy.attr("digest").cast<std::string>();
  const auto callee = share_with_lock(Callee{policy.attr("call"), policy.attr("summary_width")});
  const auto has = [&](const char* name) { return !inputs.attr(name).is_none(); };
  const MethodKind kind = has("summarise") ? MethodKind::kSelects
                          : has("decode")  ? MethodKind::kEncodes
                                           : MethodKind::kEvicts;
  const auto score = [callee](PythonCall call) -> PythonResult {
    keep_thread_state();
    const py::gil_scoped_acquire held;
    const py::tuple result = call_policy(*callee, nullptr, std::move(call));
    return {floats_of(result[0]), floats_of(result[1]), result[2].cast<std::vector<int>>()};
  };
  const auto step = [callee](const char* name, PythonCall call) {
    keep_thread_state();
    const py::gil_scoped_acquire held;
    const py::tuple result = call_policy(*callee, name, std::move(call));
    return PythonArrays{list_of(result[0].cast<std::vector<py::bytes>>(), floats_of),
                        result[1].cast<int64_t>()};
  };
  const auto summary_width = [callee](int head_dim) {
    keep_thread_state();
    const py::gil_scoped_acquire held;
    return with_own_errors([&] { return callee->summary_width(head_dim); }).cast<int>();
  };
  return {{is_needed("keys"), is_needed("unrotated_keys"), is_needed("values"),
           is_needed("attention_sums"), is_needed("tokens"), count("queries"), count("state"),
           is_needed("budget"), is_needed("head_budgets"), is_needed("entrywise"), has("rewrite"),
           is_needed("biases"), kind},
          digest,
          score,
          step,
          summary_width};
}

void check_signals() {
  const py::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

Notice notice_to(py::handle function) {
  return [function](std::string_view text) {
    const py::gil_scoped_acquire lock;
    function(as_text(text));
  };
}

py::bytes call_command(const Words& words, const py::object& notice) {
  std::string printed;
  {
    const py::gil_scoped_release unlocked;
    const InterruptionScope scope(check_signals);
    const auto collect = [&](std::string_view text) {
      printed += text;
      check_interruption();
    };
    const OutputCapture capture(collect, notice_to(notice));
    run_words(words);
  }
  return {printed};
}

// Unlike the command, it tells the caller of its progress.
py::bytes run(const Words& words, const py::object& notice, const py::object& progress) {
  std::string folder;
  {
    const py::gil_scoped_release unlocked;
    const InterruptionScope scope(check_signals);
    std::pair<std::string, int> told;
    const auto tell = [&](const RunProgress& now) {
      check_interruption();
      if (std::exchange(told, {now.set, now.samples_done}) == std::pair(now.set, now.samples_done))
        return;
      const py::gil_scoped_acquire lock;
      progress(as_text(now.set), now.samples_done, now.samples, now.fraction, now.seconds_left);
    };
    RunConfig config = read_run_flags(words);
    folder = run_as_configured(std::move(config), {notice_to(notice), tell}).folder.string();
  }
  return {folder};
}

void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const Error& error) {
    PyErr_SetObject(error_type().ptr(), as_text(error.what()).ptr());
  }
}

}  // namespace

// The package links no Arrow, as pyarrow or pandas may load another copy into the process.
bool has_arrow_support() {
  const py::gil_scoped_acquire lock;
  return py::module_::import("kvstress._columnar").attr("is_available")().cast<bool>();
}

void read_columnar(const std::filesystem::path& path, ColumnarFormat format,
                   const RecordVisitor& visit) {
  const char* layout = format == ColumnarFormat::kParquet     ? "parquet"
                       : format == ColumnarFormat::kArrowFile ? "file"
                                                              : "stream";
  const py::gil_scoped_acquire lock;
  with_own_errors([&] {
    const py::object rows = py::module_::import("kvstress._columnar").attr("rows");
    RecordOrigin origin{.file = path.string(), .counts_rows = true};
    for (const py::handle row : rows(py::bytes(origin.file), layout)) {
      ++origin.line;
      if (!visit(Record(parse_json(row.cast<std::string>(), origin.file, origin.line), origin)))
        break;
    }
    return py::none();
  });
}

}  // namespace kvstress

PYBIND11_MODULE(_core, core) {
  using namespace kvstress;
  set_python_loaders(load_policy, load_press);
  offer_transformers();
  py::register_local_exception_translator(translate);
  core.attr("version") = program_version();
  core.attr("build") = build_id();
  core.attr("max_queries") = kMaxRecentQueries;
  core.def("main", run_program, py::call_guard<py::gil_scoped_release>());
  core.def("call", call_command);
  core.def("run", run);
}
