// Matrix products on packed weights, widened in registers. Included inside a target's namespace.

template <NumberType kType>
HWY_INLINE void load_panel_row(const std::byte* from, Vector (&row)[kPanelVectors]) {
#pragma GCC unroll 4
  for (int v = 0; v < kPanelVectors; ++v) {
    if constexpr (kType == NumberType::kF32) {
      row[v] = load(reinterpret_cast<const float*>(from) + v * kLanes);
    } else if constexpr (kType == NumberType::kF16) {
      const hn::Rebind<hwy::float16_t, Floats> halves;
      row[v] = hn::PromoteTo(
          kFloats, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from) + v * kLanes));
    } else {
      row[v] = half_of_pairs(from + v / 2 * kLanes * sizeof(float), v % 2);
    }
  }
}

// Memory to fetch while multiplying: from `address` on, `step` bytes with each input.
struct Lookahead {
  const std::byte* address;
  int step;
};

// Each run of inputs is summed from zero, and the runs are then added. The rounding error of one
// long chain would grow with the whole width.
inline constexpr int kInputsPerRun = 128;

// Adds one column of x times one row of a panel.
template <NumberType kType>
struct WideningStep {
  static constexpr int kRowBytes = kPanelWidth * bytes_of(kType);

  template <int kRows>
  static HWY_INLINE void add(RegisterTile<kRows>& tile, const float* column, ptrdiff_t stride,
                             const std::byte* panel) {
    Vector weights[kPanelVectors];
    load_panel_row<kType>(panel, weights);
    tile.add(column, stride, weights);
  }
};

template <typename Step>
struct PanelKernel {
  static constexpr int kRowBytes = Step::kRowBytes;

  template <int kRows>
  static HWY_NOINLINE void run(const Rows& x, const std::byte* panel, Lookahead ahead, float* out) {
    const ptrdiff_t stride = x.stride;
    for (int first = 0; first < x.width; first += kInputsPerRun) {
      RegisterTile<kRows> tile;
      const float* end = x.data + std::min(x.width, first + kInputsPerRun);
      for (const float* column = x.data + first; column < end; ++column) {
        Step::add(tile, column, stride, panel);
        for (int line = 0; line < kRowBytes; line += kCacheLine) prefetch(ahead.address + line);
        panel += kRowBytes;
        ahead.address += ahead.step;
      }
      if (first > 0) tile.add_rows(out, kPanelWidth);
      tile.write(out, kPanelWidth);
    }
  }
};

inline void finish_product_row(const float* HWY_RESTRICT sums, const PanelProduct& product,
                               float* HWY_RESTRICT out) {
  for (int i = 0; i < product.out.width; i += kLanes) {
    const int count = product.out.width - i;
    Vector result = load(sums + i);
    if (product.bias != nullptr) result = hn::Add(result, load_first(product.bias + i, count));
    if (product.store == Store::kAdd) result = hn::Add(result, load_first(out + i, count));
    store_first(result, out + i, count);
  }
}

template <typename Step>
inline void multiply_panel_by(const PanelProduct& product) {
  using Kernel = PanelKernel<Step>;
  constexpr int kFirstPassLead = 4096;
  const RowGroups groups{product.x.count};
  const std::byte* next_panel = product.panel + ptrdiff_t{Kernel::kRowBytes} * product.x.width;
  for (int group = 0; group < groups.count; ++group) {
    // The first pass reads this panel from memory. The others find it cached, and meanwhile share
    // out the fetching of the next.
    Lookahead ahead{product.panel + kFirstPassLead, Kernel::kRowBytes};
    if (group > 0) {
      ahead.step = Kernel::kRowBytes / (groups.count - 1);
      ahead.address = next_panel + ptrdiff_t{ahead.step} * product.x.width * (group - 1);
    }
    const Rows x = product.x.slice(groups.first(group), groups.size(group));
    HWY_ALIGN float sums[kRegisterRows * kPanelWidth];
    run_with_rows<Kernel>(x.count, x, product.panel, ahead, &sums[0]);
    for (int row = 0; row < x.count; ++row) {
      finish_product_row(sums + row * kPanelWidth, product, product.out[groups.first(group) + row]);
    }
  }
}

inline void multiply_panel(const PanelProduct& product) {
  switch (product.type) {
    case NumberType::kF32:
      return multiply_panel_by<WideningStep<NumberType::kF32>>(product);
    case NumberType::kF16:
      return multiply_panel_by<WideningStep<NumberType::kF16>>(product);
    case NumberType::kBf16:
      return multiply_panel_by<WideningStep<NumberType::kBf16>>(product);
  }
}
