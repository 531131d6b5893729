// The back end in PyTorch. A pointer in its Rows is a number by which Python finds a tensor, and a
// place in it.
#include "common/lists.h"
#include "common/resources.h"
#include "kernels/algebra.h"
#include "kernels/formats/block_format.h"
#include "python/bridge/bridge.h"

namespace kvstress {
namespace {

// Rows are passed as (address, count, width, stride), and spans as lists.
py::tuple argument(const Rows& rows) {
  return py::make_tuple(reinterpret_cast<uintptr_t>(rows.data), rows.count, rows.width,
                        rows.stride);
}
std::vector<int> argument(std::span<const int> items) { return as_vector(items); }
std::vector<std::pair<int, int>> argument(std::span<const Span> spans) {
  return list_of(spans, [](Span span) { return std::pair(span.begin, span.end); });
}
template <typename Plain>
requires std::is_scalar_v<Plain> Plain argument(Plain value) { return value; }
py::object argument(const Handle& object) { return *object; }

// A method of a Python object. `Result` is void, a Handle, or what pybind11 converts to.
template <typename Result = void, typename... Arguments>
Result call(const Handle& object, const char* method, const Arguments&... arguments) {
  return in_python([&] {
    py::object result = object->attr(method)(argument(arguments)...);
    if constexpr (std::is_same_v<Result, Handle>) {
      return hold(std::move(result));
    } else if constexpr (std::is_same_v<Result, std::vector<float>>) {
      return floats_of(result);
    } else if constexpr (!std::is_void_v<Result>) {
      return result.cast<Result>();
    }
  });
}

// The tensor stays with the back end while the buffer lives.
Buffer buffer_of(const Handle& backend, const Handle& tensor) {
  const auto [address, rows, width] =
      call<std::tuple<uintptr_t, int, int>>(backend, "keep", tensor);
  auto* data = reinterpret_cast<float*>(address);  // NOLINT(performance-no-int-to-ptr)
  return {{data, rows, width, width}, {data, [backend, at = address](void*) {
                                         const py::gil_scoped_acquire lock;
                                         const py::error_scope in_flight;
                                         backend->attr("drop")(at);
                                       }}};
}

Handle frequencies_of(const RotaryTable* table) {
  const py::gil_scoped_acquire lock;
  if (table == nullptr) return hold(py::none());
  const py::list frequencies;
  for (int pair = 0; pair < table->pairs(); ++pair)
    frequencies.attr("append")(table->frequency(pair));
  return hold(frequencies);
}

py::object format_of(const VectorFormat& format) {
  const BlockFormat& type = *format.type;
  const auto tuple_of = [](std::span<const float> numbers) {
    return py::tuple(py::cast(as_vector(numbers)));
  };
  const py::object formats = torch_part(".formats");
  const Rotation& rotation = format.rotation;
  return formats.attr("Format")(
      format.size, type.bits, static_cast<int>(type.floats), static_cast<int>(type.levels),
      tuple_of({format.table, format.table != nullptr ? size_t{1} << type.bits : 0}), format.block,
      static_cast<int>(type.rule), static_cast<int>(type.header), type.least_step,
      static_cast<int>(type.rounding), type.divides, type.reads_header, type.zero_code(),
      format.scale, name_of(format.arithmetic),
      formats.attr("Rotation")(rotation.size, rotation.factor(), rotation.inverse_factor(),
                               tuple_of(rotation.signs()), rotation.interleaves));
}

Handle spec_of(const CacheSpec& spec, const LayerFormat& format) {
  return in_python([&] {
    return hold(torch_part(".cache").attr("Spec")(
        spec.recent_queries, spec.attention_sums, spec.reindex, spec.query_moments_from,
        format_of(format.keys), format_of(format.values), format.residual_entries));
  });
}

// It counts entries itself, so that no count waits for the device.
class TorchCache final : public LayerCache {
 public:
  TorchCache(Handle backend, const AttentionShape& shape, const CacheSpec& cache_spec)
      : backend_(std::move(backend)),
        shape_(shape),
        cache_spec_(cache_spec),
        entries_(shape.kv_heads) {
    if (shape.rotary != nullptr && (cache_spec.reindex || cache_spec.query_moments_from))
      shape.rotary->require_known();
    set_format(shape, cache_spec.kv, 0);
    cache_ = in_python([&] {
      const py::object cache = torch_part(".cache");
      const py::object own = cache.attr("Shape")(
          shape.kv_heads, shape.group(), shape.head_dim, shape.score_scale, shape.window,
          *frequencies_of(shape.rotary), name_of(shape.product_type), shape.soft_cap,
          as_vector(shape.sink_logits));
      return hold(cache.attr("Cache")(*backend_, own, *spec_of(cache_spec, format())));
    });
  }

  void attend(Rows qkv, Rows out) {
    call(cache_, "attend", qkv, out);
    tokens_seen_ += qkv.count;
    for (int& count : entries_) count += qkv.count;
  }

  const AttentionShape& shape() const override { return shape_; }
  int tokens_seen() const override { return tokens_seen_; }
  int entries(int head) const override { return entries_[head]; }
  CacheBytes bytes(int tokens_ago) const override { return counted_bytes(cache_spec_, tokens_ago); }

  std::vector<int> held_positions(int head) const override {
    return list_of(call<std::vector<float>>(cache_, "held_positions", head),
                   [](float bits) { return std::bit_cast<int>(bits); });
  }
  std::vector<int> count_within(int head, std::span<const Span> spans) const override {
    return call<std::vector<int>>(cache_, "count_within", head, spans);
  }

  std::unique_ptr<LayerCache> fork(const CacheSpec& cache_spec) const override {
    auto copy = std::make_unique<TorchCache>(*this);
    copy->cache_spec_ = cache_spec;
    copy->set_format(shape_, cache_spec.kv, tokens_seen_);
    copy->cache_ = call<Handle>(cache_, "fork", spec_of(cache_spec, copy->format()));
    return copy;
  }
  void unshare() override { call(cache_, "unshare"); }

  void evict(const Scores& scores, std::span<const int> keep, Protection protection) override {
    for (size_t head = 0; head < keep.size(); ++head)
      entries_[head] = std::min(entries_[head], keep[head]);
    call(cache_, "evict", scores.values, entries_, protection.sinks, protection.recent,
         static_cast<int>(protection.ties), protection.tie_seed, protection.first_visible);
  }
  EvictionCounts evictions() const override {
    const auto [evicted, by_ties] = call<std::pair<int64_t, int64_t>>(cache_, "evictions");
    return {evicted, by_ties};
  }

  Scores positions() const override { return scores("positions"); }
  Scores attention_sums() const override { return scores("attention_sums"); }
  Scores mean_recent_attention(int queries) const override {
    return scores("mean_recent_attention", queries);
  }
  Scores count_votes(int queries, float threshold) const override {
    return scores("count_votes", queries, threshold);
  }
  Scores key_norms() const override { return scores("key_norms"); }
  Scores key_cosines_with_mean() const override { return scores("key_cosines_with_mean"); }
  Scores negated(Scores given) const override { return scores("negated", given.values); }
  Scores mean_over_heads(Scores given) const override {
    return scores("mean_over_heads", given.values);
  }
  Scores pooled(Scores given, Pooling pooling, int width, int recent) const override {
    return scores("pooled", given.values, pooling == Pooling::kMax, width, recent);
  }

  void copy_to_host(int head, EntryPart part, std::span<const int> rows, Rows to) const override {
    const Span last[] = {{entries(head) - static_cast<int>(rows.size()), entries(head)}};
    const auto numbers =
        call<std::vector<float>>(backend_, "download", read_in_order(head, part, last));
    for (size_t slot = 0; slot < rows.size(); ++slot)
      std::copy_n(&numbers[slot * to.width], to.width, to[rows[slot]]);
  }
  std::vector<float> recent_queries(int count) const override {
    return call<std::vector<float>>(cache_, "recent_queries", count);
  }
  QueryMoments query_moments(int query_head) const override {
    const auto all = call<std::vector<float>>(cache_, "query_moments", query_head);
    const auto covariance = all.begin() + shape_.head_dim;
    return {{all.begin(), covariance}, {covariance, all.end()}};
  }
  Buffer read_in_order(int head, EntryPart part, std::span<const Span> places) const override {
    if (part == EntryPart::kUnrotatedKeys && shape_.rotary != nullptr)
      shape_.rotary->require_known();
    return buffer("read", head, part == EntryPart::kValues, part == EntryPart::kUnrotatedKeys,
                  places);
  }
  Buffer read_queries(int head, Span positions) const override {
    return buffer("read_queries", head, positions.begin, size_of(positions));
  }
  Buffer recent_attention(int head, Span positions) const override {
    return buffer("recent_attention", head, positions.begin, size_of(positions));
  }

 private:
  template <typename... Arguments>
  Buffer buffer(const char* method, const Arguments&... arguments) const {
    return buffer_of(backend_, call<Handle>(cache_, method, arguments...));
  }
  template <typename... Arguments>
  Scores scores(const char* method, const Arguments&... arguments) const {
    return {buffer(method, arguments...)};
  }

  void carry_votes(std::span<const int> sources) override {
    in_python([&] {
      const auto as_tuple = [](const Ballot& one) {
        return std::tuple(one.first, one.end, one.threshold);
      };
      cache_->attr("open_ballots")(list_of(ballots(), as_tuple), as_vector(sources));
    });
  }
  Scores votes_at(int index) const override { return scores("votes", index); }

  Handle backend_;
  Handle cache_;
  AttentionShape shape_;
  CacheSpec cache_spec_;
  int tokens_seen_ = 0;
  std::vector<int> entries_;
};

struct TorchMatrix final : PackedMatrix {
  Handle tensor;
};

const Handle& tensor_in(const PackedMatrix& matrix) {
  return static_cast<const TorchMatrix&>(matrix).tensor;
}

class TorchAlgebra final : public Algebra {
 public:
  explicit TorchAlgebra(const Handle& backend)
      : algebra_(
            in_python([&] { return hold(torch_part(".algebra").attr("Algebra")(*backend)); })) {}

  int rows_at_a_time(int width) const override { return rows_in_block(kDeviceBlockFloats, width); }
  void combine(Rows x, Operation operation, Rows y, Rows out) override {
    call(algebra_, "combine", x, static_cast<int>(operation), y, out);
  }
  void fold(Rows x, Operation operation, Rows out) override {
    call(algebra_, "fold", x, static_cast<int>(operation), out);
  }
  void reduce(Rows x, Reduction reduction, Rows out) override {
    call(algebra_, "reduce", x, static_cast<int>(reduction), out);
  }
  void softmax(Rows x, const SoftmaxRule& rule) override {
    call(algebra_, "softmax", x, rule.scale, rule.soft_cap, rule.positions, rule.first_position,
         rule.group, rule.window);
  }
  void mark_top(Rows x, const TopRule& rule) override {
    call(algebra_, "mark_top", x, rule.limit, rule.by_sum, rule.floor);
  }
  std::vector<double> moment_sums(Rows x) override {
    return call<std::vector<double>>(algebra_, "moment_sums", x);
  }

 private:
  Handle algebra_;
};

class TorchBackend final : public Backend {
 public:
  explicit TorchBackend(const Execution& execution)
      : threads_(execution.threads > 0 ? execution.threads : available_cpus()),
        backend_(in_python([&] {
          return hold(
              torch_part(".backend")
                  .attr("Backend")(execution.device.text(), !execution.is_all_f32(), threads_));
        })) {}

  py::object view(Rows rows) const { return backend_->attr("view")(argument(rows)); }

  std::string device() const override { return call<std::string>(backend_, "kind"); }
  std::string simd() const override { return call<std::string>(backend_, "arithmetic"); }
  int threads() const override { return threads_; }
  std::optional<int64_t> free_device_bytes() const override {
    return call<std::optional<int64_t>>(backend_, "free_bytes");
  }
  std::optional<std::string> why_not(const KvFormat& format) const override {
    const auto needs_fp8 = [](const BlockFormat& type) {
      return (type.levels == Levels::kFloats && type.bits == 8) || type.header == Header::kFp8;
    };
    const bool lacks_fp8 =
        device() == "mps" && (needs_fp8(*format.keys) || needs_fp8(*format.values));
    if (!format.is_kivi() && !lacks_fp8) return std::nullopt;
    return fmt::format("PyTorch's back end has no {} here; --device cpu has", format.name());
  }

  Buffer allocate(int rows, int width) override {
    return buffer_of(backend_, call<Handle>(backend_, "empty", rows, width));
  }
  void upload(std::span<const float> values, Rows to) override {
    in_python([&] {
      backend_->attr("upload")(
          py::bytearray(reinterpret_cast<const char*>(values.data()), values.size_bytes()),
          argument(to));
    });
  }
  std::vector<float> download(Rows from) override {
    return call<std::vector<float>>(backend_, "download", from);
  }

  std::unique_ptr<PackedMatrix> pack(const MatrixSource& source) override {
    std::string raw(bytes_of(source.type) * source.rows * source.columns, '\0');
    source.read_rows(0, source.rows, reinterpret_cast<std::byte*>(raw.data()));
    auto matrix = std::make_unique<TorchMatrix>();
    matrix->outputs = source.rows;
    matrix->inputs = source.columns;
    matrix->type = source.type;
    matrix->bytes = std::ssize(raw);
    matrix->tensor = in_python([&] {
      return hold(backend_->attr("pack")(py::bytearray(raw), source.rows, name_of(source.type)));
    });
    return matrix;
  }
  std::unique_ptr<PackedMatrix> pack_rows(Rows rows) override {
    auto matrix = std::make_unique<TorchMatrix>();
    matrix->outputs = rows.count;
    matrix->inputs = rows.width;
    matrix->bytes = int64_t{sizeof(float)} * rows.count * rows.width;
    matrix->tensor = call<Handle>(backend_, "pack_rows", rows);
    return matrix;
  }
  std::unique_ptr<LayerCache> make_cache(const AttentionShape& shape,
                                         const CacheSpec& cache_spec) override {
    return std::make_unique<TorchCache>(backend_, shape, cache_spec);
  }
  void release_idle_memory() override { call(backend_, "release_idle_memory"); }

  void embed(const PackedMatrix& table, std::span<const int> ids, Rows out, Store store) override {
    call(backend_, "embed", tensor_in(table), ids, out, store == Store::kAdd);
  }
  void gather(Rows from, std::span<const int> rows, Rows to) override {
    call(backend_, "gather", from, rows, to);
  }
  void linear(Rows x, const Linear& weights, Rows out, Store store) override {
    call(backend_, "linear", x, tensor_in(*weights.matrix), 0, weights.bias, out,
         store == Store::kAdd);
  }
  void linear_part(Rows x, const PackedMatrix& matrix, int first_input, Rows out) override {
    call(backend_, "linear", x, tensor_in(matrix), first_input, Rows{}, out, false);
  }
  void normalize(Rows x, const Norm& norm, Rows out) override {
    call(backend_, "normalize", x, norm.kind == NormKind::kLayer, norm.epsilon, norm.scale,
         norm.bias, out);
  }
  void activate(Rows x, Activation activation, bool gated) override {
    call(backend_, "activate", x, static_cast<int>(activation), gated);
  }
  void rotate(Rows heads, int head_dim, const RotaryTable& table, std::span<const int> positions,
              float factor) override {
    call(backend_, "rotate", heads, head_dim, frequencies_of(&table), positions, factor);
  }
  void attend(std::span<const AttentionJob> jobs) override {
    for (const AttentionJob& job : jobs)
      static_cast<TorchCache*>(job.cache)->attend(job.qkv, job.out);
  }
  std::vector<Prediction> predict(Rows logits, std::span<const int> targets,
                                  std::span<const int> barred, Rows reference) override {
    const auto rows = call<std::vector<std::array<float, 5>>>(backend_, "predict", logits, targets,
                                                              barred, reference);
    return list_of(rows, [](const auto& row) {
      return Prediction{static_cast<int>(row[0]), row[1], row[2], row[3], row[4] != 0};
    });
  }

  Algebra& algebra() override { return algebra_; }

  void for_each(int count, const std::function<void(int)>& task) override {
    for (int index = 0; index < count; ++index) task(index);
  }

 private:
  int threads_;
  Handle backend_;
  TorchAlgebra algebra_{backend_};
};

}  // namespace

std::unique_ptr<Backend> make_torch_backend(const Execution& execution) {
  return std::make_unique<TorchBackend>(execution);
}

py::object tensor_of(Backend& backend, Rows rows) {
  if (const auto* own = dynamic_cast<const TorchBackend*>(&backend)) return own->view(rows);
  return torch_part(".backend").attr("host_view")(argument(rows));
}

}  // namespace kvstress
