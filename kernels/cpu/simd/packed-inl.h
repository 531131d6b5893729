// Attention's two products on a tile that is still packed. Each number is decoded in a register,
// and joins the same chain of sums as it would from an expanded tile, so the bits are the same.
// Included inside a target's namespace.

// The targets that real runs use. Others expand their tiles, which spares the compiler most work.
inline constexpr bool kReadsPacked = kLanes >= 8 || HWY_TARGET == HWY_NEON;

// Memory to fetch while scoring a page: from its address here on, `step` bytes with each component.
struct PageLookahead {
  const std::byte* pages[kTilePages];
  int step;
};

// The rows of a run share their codes. Keeping those in registers would push the sums out.
template <int kRows>
HWY_INLINE void forget_loads_if_crowded() {
  if constexpr (kRows > 4) asm volatile("" ::: "memory");
}

// Each block of kPageSlots lines has one LineScales.
HWY_INLINE int scales_per_page(const CodedMatrix& shape) {
  return shape.blocks() * shape.lines() / kPageSlots;
}

// Fills half.scales, page by page.
template <typename Code>
struct ScaleReader {
  static HWY_NOINLINE void run(const PackedHalf& half, int slots) {
    if constexpr (!Code::kIsScaled) return;
    const CodedMatrix& shape = *half.shape;
    const Code codec(shape);
    const HeaderReader reader(shape.format);
    const int count = scales_per_page(shape);
    auto* scales = reinterpret_cast<LineScales*>(half.scales);
    for (int page = 0; page * kPageSlots < slots; ++page) {
      for (int index = 0; index < count; ++index) {
        reader.read(half.headers[page] + index * kPageSlots * reader.bytes(), *scales);
        divide_by_lengths(codec, shape, half.pages[page], *scales++);
      }
    }
  }
};

// With kByChannel, as in KIVI, a page's slots share a scale for each component.
template <typename Code, bool kByChannel>
struct PackedScoreKernel {
  template <int kRows>
  static HWY_NOINLINE void run(const KeyTile& tile, const PageLookahead& lookahead,
                               const Rows& queries, int slots, const Rows& scores) {
    const PackedHalf& half = tile.packed_keys;
    const Code codec(*half.shape);
    const size_t size = tile.head_dim;
    const size_t block = kByChannel ? kPageSlots : half.shape->format.block;
    const int blocks = scales_per_page(*half.shape);
    const size_t ahead_step = lookahead.step;
    const ptrdiff_t stride = queries.stride;
    const float* query = queries.data;
    for (int first = 0; first < slots; first += kPanelWidth) {
      const std::byte* keys[kPanelVectors];
      const std::byte* ahead[kPanelVectors];
      const LineScales* scales[kPanelVectors];
      for (int v = 0; v < kPanelVectors; ++v) {
        // Past the last slot any keys will do, as their scores are not used.
        const int page =
            std::min(first + v * kLanes / kPageSlots * kPageSlots, slots - 1) / kPageSlots;
        keys[v] = half.pages[page] + v * kLanes % kPageSlots * Code::kColumnBytes;
        ahead[v] = lookahead.pages[page];
        scales[v] = reinterpret_cast<const LineScales*>(half.scales) + page * blocks;
      }
      RegisterTile<kRows> sums;
      for (size_t i = 0, index = 0; i < size; ++index) {
        Vector steps[kPanelVectors];
        Vector origins[kPanelVectors];
        for (int v = 0; v < kPanelVectors; ++v) {
          steps[v] = load(scales[v][index].steps + v * kLanes % kPageSlots);
          origins[v] = load(scales[v][index].origins + v * kLanes % kPageSlots);
        }
        for (const size_t end = std::min(size, i + block); i < end; i += Code::kRun) {
#pragma GCC unroll 4
          for (int offset = 0; offset < Code::kRun; ++offset) {
            Vector components[kPanelVectors];
#pragma GCC unroll 4
            for (int v = 0; v < kPanelVectors; ++v) {
              if constexpr (kByChannel) {
                steps[v] = splat(scales[v][index].steps[i % kPageSlots + offset]);
                origins[v] = splat(scales[v][index].origins[i % kPageSlots + offset]);
              }
              components[v] =
                  Code::scaled(codec.levels(keys[v], kPageSlots, i, offset), steps[v], origins[v]);
              if (offset == 0 && v * kLanes % kPageSlots == 0) prefetch(ahead[v] + i * ahead_step);
            }
            sums.add(query + i + offset, stride, components);
            forget_loads_if_crowded<kRows>();
          }
        }
      }
      sums.write(scores.data + first, scores.stride);
    }
  }
};

// It asks for `keys_ahead` once for every kPageSlots numbers that it reads itself.
template <typename Code>
struct PackedValueKernel {
  template <int kRows>
  static HWY_NOINLINE void run(const KeyTile& tile, const std::byte* const* keys_ahead,
                               const Rows& weights, int slots, const Rows& out) {
    const PackedHalf& half = tile.packed_values;
    const Code codec(*half.shape);
    const size_t size = tile.head_dim;
    const int blocks = half.shape->blocks();
    const size_t ahead_step = ceil_div(tile.packed_keys.bytes, tile.head_dim);
    const ptrdiff_t stride = weights.stride;
    // Lanes past a value's end read its neighbour, and land in the padding of `out`.
    for (int first = 0; first < tile.head_dim; first += kPanelWidth) {
      // No block ends within a run of kPageSlots columns.
      int block_of_run[ceil_div(kPanelWidth, kPageSlots)];
      for (int run = 0; run < std::ssize(block_of_run); ++run)
        block_of_run[run] =
            std::min((first + run * kPageSlots) / half.shape->format.block, blocks - 1);
      RegisterTile<kRows> sums;
      for (int page = 0; page * kPageSlots < slots; ++page) {
        const std::byte* values = half.pages[page] + first * Code::kColumnBytes;
        const std::byte* ahead = keys_ahead[page] + first * ahead_step;
        const LineScales* scales = reinterpret_cast<const LineScales*>(half.scales) + page * blocks;
        const float* weight = weights.data + page * kPageSlots;
        const size_t end = std::min(kPageSlots, slots - page * kPageSlots);
        for (size_t row = 0; row < end; row += Code::kRun) {
#pragma GCC unroll 4
          for (int offset = 0; offset < Code::kRun; ++offset) {
            if (offset > 0 && row + offset >= end) break;
            Vector components[kPanelVectors];
#pragma GCC unroll 4
            for (int v = 0; v < kPanelVectors; ++v) {
              const LineScales& own = scales[block_of_run[v * kLanes / kPageSlots]];
              components[v] = Code::scaled(
                  codec.levels(values + v * kLanes * Code::kColumnBytes, size, row, offset),
                  splat(own.steps[row + offset]), splat(own.origins[row + offset]));
              if (offset == 0 && v * kLanes % kPageSlots == 0)
                prefetch(ahead + (v * kLanes + row) * ahead_step);
            }
            sums.add(weight + row + offset, stride, components);
            forget_loads_if_crowded<kRows>();
          }
        }
      }
      sums.write(out.data + first, out.stride);
    }
  }
};

template <typename Code>
struct PackedScores {
  static void run(const KeyTile& tile, const PageLookahead& ahead, const Rows& queries, int slots,
                  const Rows& scores) {
    if constexpr (Code::kMayBeKivi) {
      if (tile.packed_keys.shape->axis == BlockAxis::kAlongRows)
        return run_with_rows<PackedScoreKernel<Code, true>>(queries.count, tile, ahead, queries,
                                                            slots, scores);
    }
    run_with_rows<PackedScoreKernel<Code, false>>(queries.count, tile, ahead, queries, slots,
                                                  scores);
  }
};

template <typename Code>
struct PackedValues {
  static void run(const KeyTile& tile, const std::byte* const* keys_ahead, const Rows& weights,
                  int slots, const Rows& out) {
    run_with_rows<PackedValueKernel<Code>>(weights.count, tile, keys_ahead, weights, slots, out);
  }
};

// Whether it ran. Only on the targets that read packed tiles are their kernels compiled.
template <template <typename> class Kernel, bool kIsBuilt = kReadsPacked, typename... Args>
HWY_INLINE bool run_if_packed(const PackedHalf& half, const Args&... args) {
  if constexpr (kIsBuilt) {
    if (half.shape != nullptr) run_with_codec<Kernel>(*half.shape->format.type, args...);
  }
  return half.shape != nullptr;
}
