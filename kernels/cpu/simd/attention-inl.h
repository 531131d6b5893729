// Attention over one tile of a head, and sums over its keys. Included inside a target's namespace.
//
// A masked slot contributes an exact zero to every sum. So a query has the same bits whether the
// slots after it are masked, as in a prompt, or not there yet, as in decoding.

// The keys of a vector of slots. Past the tile's end any keys will do, as their scores are masked.
HWY_INLINE const float* keys_at(const KeyTile& tile, int slot) {
  return slot < tile.slots ? tile.keys[slot / kPageSlots] + slot % kPageSlots : tile.keys[0];
}

inline constexpr int kFewRows = 2 * kRegisterRows;

struct ScoreKernel {
  template <int kRows>
  static HWY_NOINLINE void run(const KeyTile& tile, const PageLookahead& lookahead,
                               const Rows& queries, int slots, const Rows& scores) {
    const ptrdiff_t stride = queries.stride;
    const ptrdiff_t ahead_step = lookahead.step;
    for (int first = 0; first < slots; first += kPanelWidth) {
      const float* keys[kPanelVectors];
      const std::byte* ahead[kPanelVectors];
      for (int v = 0; v < kPanelVectors; ++v) {
        keys[v] = keys_at(tile, first + v * kLanes);
        ahead[v] = lookahead.pages[std::min(first + v * kLanes, slots - 1) / kPageSlots];
      }
      RegisterTile<kRows> sums;
      for (ptrdiff_t i = 0, size = tile.head_dim; i < size; ++i) {
        Vector components[kPanelVectors];
#pragma GCC unroll 4
        for (int v = 0; v < kPanelVectors; ++v) {
          components[v] = load(keys[v] + i * kPageSlots);
          if (v * kLanes % kPageSlots == 0) prefetch(ahead[v] + i * ahead_step);
        }
        sums.add(queries.data + i, stride, components);
      }
      sums.write(scores.data + first, scores.stride);
    }
  }
};

// With kFetch, it also asks for the next tile's keys.
template <bool kFetch>
struct ValueKernel {
  template <int kRows>
  static HWY_NOINLINE void run(const KeyTile& tile, const Rows& weights, int slots,
                               const Rows& out) {
    const ptrdiff_t size = tile.head_dim;
    const ptrdiff_t stride = weights.stride;
    // Lanes past a value's end read its neighbour, and land in the padding of `out`.
    for (int first = 0; first < size; first += kPanelWidth) {
      RegisterTile<kRows> sums;
      for (int page = 0; page * kPageSlots < slots; ++page) {
        const float* value = tile.values[page] + first;
        const float* ahead = tile.next_keys[page] != nullptr ? tile.next_keys[page] + first : value;
        const float* weight = weights.data + page * kPageSlots;
        const float* end = weights.data + std::min(slots, (page + 1) * kPageSlots);
        for (; weight < end; ++weight, value += size, ahead += size) {
          Vector components[kPanelVectors];
#pragma GCC unroll 4
          for (int v = 0; v < kPanelVectors; ++v) {
            components[v] = load(value + v * kLanes);
            if (kFetch && v * kLanes % kPageSlots == 0) prefetch(ahead + v * kLanes);
          }
          sums.add(weight, stride, components);
        }
      }
      sums.write(out.data + first, out.stride);
    }
  }
};

// A tile's positions, padded so that whole vectors can be compared.
struct TilePositions {
  explicit TilePositions(const KeyTile& tile) {
    for (int slot = 0; slot < tile.slots; ++slot) {
      of_slot[slot] = tile.positions[slot];
      oldest = std::min(oldest, of_slot[slot]);
      newest = std::max(newest, of_slot[slot]);
    }
    for (int slot = 0; slot < tile.slots; slot += kCacheLine / sizeof(int))
      prefetch(tile.positions + tile.slots + slot);
    std::fill(of_slot + tile.slots, of_slot + kTileSlots, INT_MAX);
    if (tile.slots % kLanes != 0) newest = INT_MAX;
  }

  HWY_ALIGN int32_t of_slot[kTileSlots];
  int oldest = INT_MAX;
  int newest = 0;
};

HWY_INLINE void mask_scores(float* scores, int slots, const TilePositions& positions, int position,
                            int window) {
  const int too_old = position - window;
  if (positions.newest <= position && positions.oldest > too_old) return;
  const Vector masked = splat(-std::numeric_limits<float>::infinity());
  for (int slot = 0; slot < slots; slot += kLanes) {
    const auto held = hn::Load(kInts, positions.of_slot + slot);
    const auto visible =
        hn::AndNot(hn::Gt(held, hn::Set(kInts, position)), hn::Gt(held, hn::Set(kInts, too_old)));
    store(hn::IfThenElse(hn::RebindMask(kFloats, visible), load(scores + slot), masked),
          scores + slot);
  }
}

HWY_INLINE void cap_scores(float* scores, int slots, float cap) {
  for (int slot = 0; slot < slots; slot += kLanes) {
    const Vector score = load(scores + slot);
    const Vector decay = exp_of_negative(hn::Mul(hn::Abs(score), splat(-2 / cap)));
    const Vector tanh = hn::Div(hn::Sub(splat(1), decay), hn::Add(splat(1), decay));
    store(hn::CopySign(hn::Mul(tanh, splat(cap)), score), scores + slot);
  }
}

HWY_INLINE void add_biases(float* scores, int slots, const float* biases) {
  for (int slot = 0; slot < slots; slot += kLanes)
    store(hn::Add(load(scores + slot), load_first(biases + slot, slots - slot)), scores + slot);
}

HWY_INLINE float highest_score(const float* scores, int slots) {
  Vector highest = splat(kLowest);
  int slot = 0;
  for (; slot + 4 * kLanes <= slots; slot += 4 * kLanes) {
    const float* four = scores + slot;
    highest = hn::Max(highest, hn::Max(hn::Max(load(four), load(four + kLanes)),
                                       hn::Max(load(four + 2 * kLanes), load(four + 3 * kLanes))));
  }
  for (; slot < slots; slot += kLanes) highest = hn::Max(highest, load(scores + slot));
  return max_of(highest);
}

template <int kCount>
HWY_INLINE void exponentiate_vectors(float* scores, Vector highest, Vector& total) {
  Vector x[kCount];
#pragma GCC unroll 4
  for (int v = 0; v < kCount; ++v) x[v] = hn::Sub(load(scores + v * kLanes), highest);
  exp_of_negative(x);
#pragma GCC unroll 4
  for (int v = 0; v < kCount; ++v) {
    store(x[v], scores + v * kLanes);
    total = hn::Add(total, x[v]);
  }
}

// Turns scores into exp(score - highest), and returns their sum.
HWY_INLINE float exponentiate(float* scores, int slots, float highest) {
  Vector total = hn::Zero(kFloats);
  int slot = 0;
  for (; slot + kPanelWidth <= slots; slot += kPanelWidth)
    exponentiate_vectors<kPanelVectors>(scores + slot, splat(highest), total);
  for (; slot < slots; slot += kLanes)
    exponentiate_vectors<1>(scores + slot, splat(highest), total);
  return sum_of(total);
}

// A few rows wait on memory, so their scores fetch the values, and the values the next keys. Many
// rows have time to spare, and each group of them fetches its share of the next tile.
HWY_INLINE PageLookahead ahead_of_scores(const KeyTile& tile, int first, int count, int rows) {
  const bool is_packed = tile.packed_values.shape != nullptr;
  const int value_bytes =
      is_packed ? tile.packed_values.bytes : sizeof(float) * kPageSlots * tile.head_dim;
  PageLookahead ahead;
  ahead.step =
      ceil_div(rows > kFewRows ? tile.page_bytes * count / rows : value_bytes, tile.head_dim);
  const int offset = tile.page_bytes * first / rows;
  for (int page = 0; page < kTilePages; ++page) {
    const void* values =
        is_packed ? static_cast<const void*>(tile.packed_values.pages[page]) : tile.values[page];
    ahead.pages[page] = rows > kFewRows && tile.next_pages[page] != nullptr
                            ? tile.next_pages[page] + offset
                            : static_cast<const std::byte*>(values);
  }
  return ahead;
}

inline void attend_rows(const KeyTile& tile, const TilePositions& positions,
                        const TileAttention& attention, int first, int count) {
  const int slots =
      std::clamp(attention.visible_slots[first + count - 1] - attention.first_slot, 0, tile.slots);
  HWY_ALIGN float scratch[kRegisterRows * kTileSlots];
  const bool keep_exponentials = attention.exponentials.count > 0;
  const Rows scores = keep_exponentials ? attention.exponentials.slice(first, count)
                                        : Rows{scratch, count, kTileSlots, kTileSlots};
  const Rows queries = attention.queries.slice(first, count);
  const PageLookahead ahead = ahead_of_scores(tile, first, count, attention.queries.count);
  const Rows pairs =
      attention.query_pairs.count > 0 ? attention.query_pairs.slice(first, count) : Rows{};
  if (!run_if_paired<PairScoreKernel>(tile.packed_keys, attention, count, tile, ahead, pairs,
                                      attention.pair_scale, slots, scores) &&
      !run_if_packed<PackedScores>(tile.packed_keys, tile, ahead, queries, slots, scores))
    run_with_rows<ScoreKernel>(count, tile, ahead, queries, slots, scores);
  // Two loops, so that the rows' searches for their maxima overlap.
  for (int row = 0; row < count; ++row) {
    if (attention.soft_cap > 0) cap_scores(scores[row], slots, attention.soft_cap);
    if (tile.biases != nullptr) add_biases(scores[row], slots, tile.biases);
    mask_scores(scores[row], slots, positions, attention.positions[first + row], attention.window);
    *attention.maxima[first + row] = highest_score(scores[row], slots);
  }
  for (int row = 0; row < count; ++row) {
    *attention.sums[first + row] = exponentiate(scores[row], slots, *attention.maxima[first + row]);
    if (keep_exponentials) std::fill(scores[row] + slots, scores[row] + tile.slots, 0.0F);
  }
  if (attention.weighted_values.count == 0) return;
  // Not before the first scores, which fetch them.
  if (first == 0) run_if_packed<ScaleReader>(tile.packed_values, tile.packed_values, tile.slots);
  const bool fetches = first + count == attention.queries.count && first + count <= kFewRows;
  const Rows out = attention.weighted_values.slice(first, count);
  const std::byte* const* keys_ahead = fetches ? tile.next_packed_keys : tile.packed_keys.pages;
  if (run_if_paired<PairValueKernel>(tile.packed_values, attention, count, tile, keys_ahead, scores,
                                     slots, out) ||
      run_if_packed<PackedValues>(tile.packed_values, tile, keys_ahead, scores, slots, out))
    return;
  if (fetches) return run_with_rows<ValueKernel<true>>(count, tile, scores, slots, out);
  run_with_rows<ValueKernel<false>>(count, tile, scores, slots, out);
}

inline void attend_tile(const KeyTile& tile, const TileAttention& attention) {
  const TilePositions positions(tile);
  run_if_packed<ScaleReader>(tile.packed_keys, tile.packed_keys, tile.slots);
  const RowGroups groups{attention.queries.count};
  for (int group = 0; group < groups.count; ++group)
    attend_rows(tile, positions, attention, groups.first(group), groups.size(group));
}

inline void weigh_tiles(float* maxima_to_weights, const float* sums, int tiles, float sink_logit) {
  float* weights = maxima_to_weights;
  std::fill(weights + tiles, weights + round_up(tiles, kLanes), kLowest);
  const float highest = std::max(highest_score(weights, tiles), sink_logit);
  exponentiate(weights, tiles, highest);
  float total = std::isinf(sink_logit) ? 0 : std::exp(sink_logit - highest);
  for (int tile = 0; tile < tiles; ++tile) total += weights[tile] * sums[tile];
  // A stored query may be older than every entry that is left.
  const float scale = total == 0 ? 0 : 1 / total;
  for (int tile = 0; tile < tiles; ++tile) weights[tile] *= scale;
}

inline void weighted_sum(Rows rows, const float* weights, ptrdiff_t weight_stride, float* out) {
  for (int i = 0; i < rows.width; i += kLanes) {
    Vector sum = hn::Zero(kFloats);
    for (int row = 0; row < rows.count; ++row) {
      sum = hn::MulAdd(splat(weights[row * weight_stride]), load(rows[row] + i), sum);
    }
    store_first(sum, out + i, rows.width - i);
  }
}

inline void tally_attention(Rows exponentials, Rows weights, const AttentionTally& tally,
                            float* shares) {
  const Vector divisor = splat(static_cast<float>(exponentials.count));
  float* const totals = tally.totals;
  const std::optional<float> threshold = tally.vote_threshold;
  const int slots = exponentials.width;
  for (int first = 0; first < slots; first += kPanelWidth) {
    RegisterTile<1> sums;
    for (int row = 0; row < exponentials.count; ++row) {
      Vector own[kPanelVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) own[v] = load(exponentials[row] + first + v * kLanes);
      sums.add(weights[row], 0, own);
    }
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) {
      const int slot = first + v * kLanes;
      Vector share = hn::Div(sums.sums[0][v], divisor);
      store(share, shares + slot);
      if (totals == nullptr || slot >= slots) continue;
      if (threshold) share = hn::IfThenElseZero(hn::Ge(share, splat(*threshold)), splat(1));
      store_first(hn::Add(load_first(totals + slot, slots - slot), share), totals + slot,
                  slots - slot);
    }
  }
}

inline Span find_lowest(const float* scores, std::span<const int> positions, Span within,
                        int first_visible) {
  const int slots = static_cast<int>(positions.size());
  const Vector none = splat(std::numeric_limits<float>::infinity());
  // The last vector overlaps the one before it.
  const auto start = [&](int slot) { return std::min(slot, slots - kLanes); };
  const auto counted = [&](int slot) HWY_ATTR {
    const IntVector held = hn::LoadU(kInts, &positions[slot]);
    const auto is_within =
        hn::AndNot(hn::Lt(held, ints(within.begin)), hn::Lt(held, ints(within.end)));
    return hn::IfThenElse(hn::RebindMask(kFloats, is_within), load(scores + slot), none);
  };
  if (slots < kLanes) return {0, slots};
  Vector lowest = none;
  IntVector oldest = ints(INT_MAX);
  auto has_nan = hn::FirstN(kFloats, 0);
  for (int slot = 0; slot < slots; slot += kLanes) {
    const Vector score = counted(start(slot));
    lowest = hn::Min(lowest, score);
    has_nan = hn::Or(has_nan, hn::IsNaN(score));
    oldest = hn::Min(oldest, hn::LoadU(kInts, &positions[start(slot)]));
  }
  if (!hn::AllFalse(kFloats, has_nan) || !hn::AllFalse(kInts, hn::Lt(oldest, ints(first_visible))))
    return {0, slots};
  lowest = hn::MinOfLanes(kFloats, lowest);
  Span found{slots, 0};
  for (int slot = 0; slot < slots; slot += kLanes) {
    if (hn::AllFalse(kFloats, hn::Eq(counted(start(slot)), lowest))) continue;
    found = {std::min(found.begin, start(slot)), start(slot) + kLanes};
  }
  return found;
}

inline void key_norms(const KeyTile& tile, float* out) {
  for (int first = 0; first < tile.slots; first += kPanelWidth) {
    const float* keys[kPanelVectors];
    for (int v = 0; v < kPanelVectors; ++v) keys[v] = keys_at(tile, first + v * kLanes);
    RegisterTile<1> squares;
    for (int i = 0; i < tile.head_dim; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) {
        const Vector component = load(keys[v] + i * kPageSlots);
        squares.sums[0][v] = hn::MulAdd(component, component, squares.sums[0][v]);
      }
    }
    for (int v = 0, slot = first; v < kPanelVectors && slot < tile.slots; ++v, slot += kLanes) {
      store_first(hn::Sqrt(squares.sums[0][v]), out + slot, tile.slots - slot);
    }
  }
}

inline void key_products(const KeyTile& tile, const float* direction, float* out) {
  HWY_ALIGN float products[kTileSlots];
  const Rows query{const_cast<float*>(direction), 1, tile.head_dim, 0};
  ScoreKernel::run<1>(tile, ahead_of_scores(tile, 0, 1, 1), query, tile.slots,
                      {products, 1, kTileSlots, 0});
  std::copy_n(products, tile.slots, out);
}

inline void sum_keys(const KeyTile& tile, const float* weights, float* out) {
  for (int i = 0; i < tile.head_dim; ++i) {
    Vector sum = hn::Zero(kFloats);
    for (int slot = 0; slot < tile.slots; slot += kLanes) {
      const int count = tile.slots - slot;
      sum = hn::MulAdd(load_first(weights + slot, count),
                       load_first(keys_at(tile, slot) + i * kPageSlots, count), sum);
    }
    out[i] = sum_of(sum);
  }
}
