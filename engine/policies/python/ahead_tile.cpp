#include "engine/policies/python/ahead_tile.h"

namespace kvstress {

AheadTile::AheadTile(const LayerView& layer)
    : layer_(layer),
      first_position_(layer.cache.tokens_seen() - 1),
      first_place_(first_position_ % kPlaces),
      count_(std::min(layer.ahead.count, kPlaces - first_place_)) {}

std::vector<HostArray> AheadTile::arrays(const PythonInputs& inputs) const {
  const int heads = layer_.shape().kv_heads;
  HostArray positions{"positions", {heads, kPlaces}};
  HostArray tokens{"tokens", {heads, kPlaces}};
  for (int index = 0; index < heads * kPlaces; ++index) {
    positions.integers.push_back(first_position_ + row_at(index % kPlaces));
    tokens.integers.push_back(layer_.tokens[positions.integers.back()]);
  }
  std::vector<HostArray> all = {positions};
  if (inputs.tokens) all.push_back(tokens);
  if (inputs.keys) all.push_back(part("keys", EntryPart::kKeys));
  if (inputs.unrotated_keys) all.push_back(part("unrotated_keys", EntryPart::kUnrotatedKeys));
  if (inputs.values) all.push_back(part("values", EntryPart::kValues));
  return all;
}

HostArray AheadTile::part(const char* name, EntryPart part) const {
  const AttentionShape& shape = layer_.shape();
  const int width = shape.kv_width();
  const int column = shape.query_width() + (part == EntryPart::kValues ? width : 0);
  const std::vector<float> rows =
      layer_.backend.download(layer_.ahead.first(count_).columns(column, width));
  HostArray array{name, {shape.kv_heads, kPlaces, shape.head_dim}};
  array.floats.resize(static_cast<size_t>(kPlaces) * width);
  float* next = array.floats.data();
  for (int head = 0; head < shape.kv_heads; ++head) {
    for (int place = 0; place < kPlaces; ++place, next += shape.head_dim) {
      std::copy_n(&rows[row_at(place) * width + head * shape.head_dim], shape.head_dim, next);
      round_trip(layer_.cache.format(), {next, static_cast<size_t>(shape.head_dim)});
      if (part != EntryPart::kUnrotatedKeys || shape.rotary == nullptr) continue;
      shape.rotary->shift(next, 1, -(first_position_ + row_at(place)));
    }
  }
  return array;
}

void AheadTile::keep_scores(std::span<const float> scores, EntryState& state) const {
  for (size_t head = 0; head < state.heads.size(); ++head) {
    const std::span<const float> own = scores.subspan(head * kPlaces + first_place_, count_);
    state.heads[head].ahead.assign(own.rbegin(), own.rend());
  }
}

}  // namespace kvstress
