#include "engine/cache/encoding.h"

#include "common/error.h"
#include "kernels/formats/float_array.h"

namespace kvstress {
namespace {

// An encoder's form, if there is one, and the parts that it leaves as they were.
class WholeEntries final : public EncodedEntries {
 public:
  WholeEntries(const PlainEntries& entries, EntryParts encoded,
               std::unique_ptr<EncodedEntries> form)
      : count_(entries.count), size_(entries.keys.width), form_(std::move(form)) {
    if (!encoded.keys) keys_ = packed(entries.keys, entries.key_type);
    if (!encoded.values) values_ = packed(entries.values, entries.value_type);
  }

  int64_t bytes() const override {
    return (form_ ? form_->bytes() : 0) + (keys_ ? keys_->bytes() : 0) +
           (values_ ? values_->bytes() : 0);
  }

  void decode(int head, EntryPart part, int entry, float* to, int stride) const override {
    const std::optional<FloatArray>& plain = part == EntryPart::kValues ? values_ : keys_;
    if (!plain) return form_->decode(head, part, entry, to, stride);
    const size_t first = (static_cast<size_t>(head) * count_ + entry) * size_;
    plain->read([=, size = size_](const auto& at) {
      for (int i = 0; i < size; ++i) to[i * stride] = at(first + i);
    });
  }

 private:
  static FloatArray packed(Rows rows, NumberType type) {
    FloatArray numbers(type, static_cast<size_t>(rows.count) * rows.width);
    size_t next = 0;
    for (int row = 0; row < rows.count; ++row) {
      for (int i = 0; i < rows.width; ++i) numbers.set(next++, rows[row][i]);
    }
    return numbers;
  }

  int count_;
  int size_;
  std::unique_ptr<EncodedEntries> form_;
  std::optional<FloatArray> keys_;
  std::optional<FloatArray> values_;
};

}  // namespace

int64_t encode_entries(const LayerView& layer, EditableCache& cache, const Policy& policy,
                       const Eviction& budget) {
  const EntryEncoder& encoder = *policy.encoder();
  const int end = cache.tokens_seen() - budget.protection.recent;
  int64_t encoded = 0;
  while (cache.encoded_entries() < end) {
    const int first = cache.encoded_entries();
    const bool are_sinks = first < budget.protection.sinks;
    const int count = (are_sinks ? std::min(end, budget.protection.sinks) : end) - first;
    const Buffer keys = layer.copy_entries(EntryPart::kKeys, first, count);
    const Buffer values = layer.copy_entries(EntryPart::kValues, first, count);
    const PlainEntries entries{first,
                               count,
                               keys,
                               values,
                               cache.format().keys.plain_type().value(),
                               cache.format().values.plain_type().value()};
    if (are_sinks) {
      cache.encode(count, std::make_shared<WholeEntries>(entries, EntryParts{}, nullptr));
      continue;
    }
    std::unique_ptr<EncodedEntries> form = encoder.encode(layer, entries, budget.share);
    const auto allowed = [&](double share) {
      return encoder.most_bytes(layer.shape(), cache.format(), count, share);
    };
    if (form->bytes() > allowed(budget.share)) {
      throw Error(
          "policy \"{}\" failed in layer {}, after {} tokens:\nit encodes {} bytes in {}, but a "
          "budget of {:.6g}% allows {}",
          policy.spec(), layer.index, cache.tokens_seen(), allowed(1), form->bytes(),
          100 * budget.share, allowed(budget.share));
    }
    cache.encode(count, std::make_shared<WholeEntries>(entries, encoder.parts(), std::move(form)));
    encoded += int64_t{count} * layer.shape().kv_heads;
  }
  return encoded;
}

int64_t most_encoded_bytes(const AttentionShape& shape, const Policy& policy,
                           const Eviction& budget, int encoded, int tokens) {
  const EntryEncoder& encoder = *policy.encoder();
  const LayerFormat format = shape.format(policy.kv_format());
  const int64_t plain = shape.kv_heads * format.head_bytes(tokens, tokens);
  const int count = encoded - budget.protection.sinks - budget.protection.recent;
  if (count <= 0) return plain;
  return plain - encoder.EntryEncoder::most_bytes(shape, format, count, 1) +
         encoder.most_bytes(shape, format, count, budget.share);
}

}  // namespace kvstress
