#include "kernels/kv_format.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <limits>

#include "common/error.h"
#include "kernels/buffer.h"
#include "kernels/formats/block_format.h"
#include "kernels/layer_cache.h"

namespace kvstress {
namespace {

enum Part { kKeys, kValues };

Rotation rotation_of(const BlockFormat& type, Rotate rotate, Part part, int size) {
  if (rotate == Rotate::kOff || !type.is_quantised()) return {};
  const int largest = std::min(size & -size, Rotation::kLargest);
  if (type.rotation == OwnRotation::kIf64Divides && largest >= 64)
    return {part == kKeys ? largest : 64};
  if (type.rotation == OwnRotation::kSigned) return {largest, true};
  return {type.rotation == OwnRotation::kWhole || rotate == Rotate::kOn ? largest : 1};
}

int block_of(const BlockFormat& type, std::optional<int> group, int size) {
  if (type.takes_group) return group.value_or(type.block);
  return type.block > 0 ? type.block : size;
}

std::optional<std::string> why_not_hold(const BlockFormat& type, const KvFormat& format, int size) {
  if (size % type.size_multiple != 0) {
    return fmt::format("{} needs a head size that {} divides, and this model's is {}", type.name,
                       type.size_multiple, size);
  }
  if (type.rotation == OwnRotation::kWhole && format.rotate != Rotate::kOff &&
      !std::has_single_bit(static_cast<unsigned>(size))) {
    return fmt::format(
        "TurboQuant's keys need a head size that is a power of two, and this model's is {}", size);
  }
  if (const int block = block_of(type, format.group, size);
      type.residual == Residual::kRequantised && size % block != 0) {
    return fmt::format(
        "{}'s groups of {} would span tokens in heads of {}, which is not implemented; give a "
        "kv-group that divides {}",
        type.name, block, size, size);
  }
  if (format.rotate == Rotate::kOn && size % 2 != 0)
    return fmt::format("kv-rotate=on needs an even head size, and this model's is {}", size);
  return std::nullopt;
}

bool is_skipped(const KvFormat& format, const LayerTraits& layer) {
  const SkippedLayers& skipped = format.skipped;
  const int from_end = layer.layers - 1 - layer.index;
  const int outer =
      std::min(std::max(format.keys->outer_layers, format.values->outer_layers), layer.layers / 2);
  return (layer.index < std::ssize(skipped.listed) && skipped.listed[layer.index]) ||
         from_end < skipped.last || (skipped.sliding && layer.slides) ||
         (skipped.of_type && !layer.in_hybrid && std::min(layer.index, from_end) < outer);
}

// The type in which the model would hold its cache by itself.
NumberType unquantised_type(const KvFormat& format) {
  return VectorFormat{.type = format.run_keys}.plain_type().value_or(format.weights);
}

VectorFormat vector_format(const KvFormat& format, Part part, const LayerTraits& layer) {
  const BlockFormat& type = part == kKeys ? *format.keys : *format.values;
  const int size = layer.head_dim;
  VectorFormat vectors{.type = &type,
                       .size = size,
                       .block = block_of(type, format.group, size),
                       .rotation = rotation_of(type, format.rotate, part, size),
                       .table = type.table};
  vectors.rotation.interleaves =
      part == kKeys && type.engine == KvEngine::kLlamaCpp && layer.gguf_interleaves;
  if (type.levels == Levels::kLloydMax) vectors.table = lloyd_max_levels(type.bits, size);
  if (type.header == Header::kComputedPair) vectors.arithmetic = unquantised_type(format);
  if (type.layer_scale == LayerScale::kNone) return vectors;
  vectors.scale = format.scale.value_or(
      type.layer_scale == LayerScale::kCheckpoint ? layer.stated_scales[part] : 1);
  if (vectors.scale > 0) return vectors;
  throw Error(
      "kv={} takes one positive k_scale and v_scale a layer, and the checkpoint has others in "
      "layer {}; kv-scale gives one for all layers",
      type.name, layer.index);
}

// Of KIVI's, which share their headers by channel.
int64_t coded_key_bytes(const VectorFormat& keys, int64_t count) {
  return count * ceil_div(keys.size * keys.bits(), 8) +
         count / keys.block * keys.size * keys.header_bytes();
}

}  // namespace

int VectorFormat::bits() const { return type->bits; }

int VectorFormat::header_bytes() const {
  switch (type->header) {
    case Header::kNone:
      return 0;
    case Header::kFp8:
      return 1;
    case Header::kF16:
      return 2;
    case Header::kComputedPair:
      return 2 * static_cast<int>(bytes_of(arithmetic));
    default:
      return 4;
  }
}

int VectorFormat::bytes() const { return ceil_div(size * bits(), 8) + blocks() * header_bytes(); }

std::optional<NumberType> VectorFormat::plain_type() const {
  for (const NumberType plain : {NumberType::kF32, NumberType::kF16, NumberType::kBf16}) {
    if (type->name == name_of(plain)) return plain;
  }
  return std::nullopt;
}

bool LayerFormat::stores_like(const LayerFormat& other) const {
  return keys == other.keys && values == other.values && residual_entries == other.residual_entries;
}

// The token that fills the residual still sees it. It empties when the next one comes.
int LayerFormat::exact_tokens(int tokens_seen) const {
  if (residual != Residual::kRequantised) return 0;
  if (!start) return std::min(tokens_seen, residual_entries);
  return tokens_seen <= *start ? 0 : (tokens_seen - *start - 1) % residual_entries + 1;
}

int LayerFormat::tokens_at_once(int tokens_seen) const {
  if (residual == Residual::kNone) return std::numeric_limits<int>::max();
  return is_kivi() ? 1 : residual_entries - exact_tokens(tokens_seen) % residual_entries;
}

int64_t LayerFormat::head_bytes(int entries, int tokens_seen) const {
  if (!is_kivi()) {
    const int64_t exact = std::min(entries, exact_tokens(tokens_seen));
    return (entries - exact) * (keys.bytes() + values.bytes()) +
           exact * 2 * keys.size * static_cast<int>(bytes_of(keys.arithmetic));
  }
  const int64_t waiting_keys = entries % residual_entries;
  const int64_t recent_values = std::min(entries, residual_entries);
  return coded_key_bytes(keys, entries - waiting_keys) +
         (entries - recent_values) * values.bytes() +
         (waiting_keys + recent_values) * 2 * keys.size;
}

// With kRequantised an entry has its slot while it waits. KIVI's residuals keep their room.
int64_t LayerFormat::allocated_bytes(int slots, int tokens_seen) const {
  const int64_t in_pages = round_up(slots, kPageSlots);
  if (is_kivi()) {
    const int64_t waiting = std::min<int64_t>(in_pages, residual_entries);
    const int value_bits =
        values.size * values.bits() + 8 * values.blocks() * values.header_bytes();
    return coded_key_bytes(keys, slots - slots % residual_entries) +
           (in_pages - waiting) * value_bits / 8 + 2 * waiting * 2 * keys.size;
  }
  return in_pages * (keys.bytes() + values.bytes()) +
         int64_t{2} * exact_tokens(tokens_seen) * keys.size *
             static_cast<int>(bytes_of(keys.arithmetic));
}

std::string KvFormat::name() const {
  for (const KvType& type : kv_types()) {
    if (type.keys == keys && type.values == values) return std::string(type.name);
  }
  return fmt::format("{}/{}", keys->name, values->name);
}

Residual KvFormat::residual() const { return keys->residual; }

std::optional<std::string> KvFormat::why_not(int head_dim) const {
  if (auto reason = why_not_hold(*keys, *this, head_dim)) return reason;
  return why_not_hold(*values, *this, head_dim);
}

LayerFormat KvFormat::in_layer(const LayerTraits& layer) const {
  if (const auto reason = why_not(layer.head_dim)) throw Error("{}", *reason);
  if (is_skipped(*this, layer)) {
    const KvFormat run{.keys = run_keys, .values = run_values};
    LayerFormat kept =
        (is_skipped(run, layer) ? kv_format_named(name_of(weights)) : run).in_layer(layer);
    kept.is_skipped = true;
    return kept;
  }
  return {.keys = vector_format(*this, kKeys, layer),
          .values = vector_format(*this, kValues, layer),
          .residual = residual(),
          .residual_entries = residual() == Residual::kNone ? 0 : residual_entries};
}

KvFormat kv_format_named(std::string_view name, NumberType weights) {
  const auto type = std::ranges::find(kv_types(), name, &KvType::name);
  assert(type != kv_types().end());
  return {.keys = type->keys, .values = type->values, .weights = weights};
}

}  // namespace kvstress
