// The operations of Algebra, a row at a time. Included inside a target's namespace.

template <Operation kOperation>
HWY_INLINE Vector combined(Vector x, Vector y) {
  using enum Operation;
  if constexpr (kOperation == kAdd) return hn::Add(x, y);
  if constexpr (kOperation == kSubtract) return hn::Sub(x, y);
  if constexpr (kOperation == kMultiply) return hn::Mul(x, y);
  if constexpr (kOperation == kDivide)
    return hn::IfThenZeroElse(hn::Eq(y, hn::Zero(kFloats)), hn::Div(x, y));
  if constexpr (kOperation == kHigher) return hn::Max(x, y);
  if constexpr (kOperation == kLower) return hn::Min(x, y);
  if constexpr (kOperation == kHypot) return hn::Sqrt(hn::MulAdd(x, x, hn::Mul(y, y)));
  return hn::IfThenElseZero(hn::Gt(x, y), splat(1));
}

template <Operation kOperation = Operation::kAdd>
inline void combine_row(const float* x, Operation operation, std::span<const float> y,
                        std::span<float> out) {
  if constexpr (kOperation != Operation::kAbove) {
    constexpr auto kNext = static_cast<Operation>(static_cast<int>(kOperation) + 1);
    if (operation != kOperation) return combine_row<kNext>(x, operation, y, out);
  }
  const int size = static_cast<int>(out.size());
  const Vector only = splat(y[0]);
  for (int i = 0; i < size; i += kLanes) {
    const Vector other = y.size() == 1 ? only : load_first(&y[i], size - i);
    store_first(combined<kOperation>(load_first(x + i, size - i), other), &out[i], size - i);
  }
}

template <Reduction kReduction>
HWY_INLINE Vector reduced(Vector so_far, Vector x) {
  if constexpr (kReduction == Reduction::kHighest) return hn::Max(so_far, x);
  if constexpr (kReduction == Reduction::kL2) return hn::MulAdd(x, x, so_far);
  return hn::Add(so_far, kReduction == Reduction::kL1 ? hn::Abs(x) : x);
}

template <Reduction kReduction = Reduction::kSum>
inline float reduce_row(std::span<const float> x, Reduction reduction) {
  if constexpr (kReduction != Reduction::kL2) {
    constexpr auto kNext = static_cast<Reduction>(static_cast<int>(kReduction) + 1);
    if (reduction != kReduction) return reduce_row<kNext>(x, reduction);
  }
  constexpr float kNeutral = kReduction == Reduction::kHighest ? kLowest : 0;
  const int size = static_cast<int>(x.size());
  // Two chains, as one would wait on its own sums.
  Vector even = splat(kNeutral);
  Vector odd = even;
  int i = 0;
  for (; i + 2 * kLanes <= size; i += 2 * kLanes) {
    even = reduced<kReduction>(even, load(&x[i]));
    odd = reduced<kReduction>(odd, load(&x[i + kLanes]));
  }
  for (; i < size; i += kLanes)
    even = reduced<kReduction>(even, load_first(&x[i], size - i, kNeutral));
  if constexpr (kReduction == Reduction::kHighest) return max_of(hn::Max(even, odd));
  const float sum = sum_of(hn::Add(even, odd));
  return kReduction == Reduction::kL2 ? std::sqrt(sum) : sum;
}

inline void softmax_row(std::span<float> x, const SoftmaxRule& rule, int position) {
  const int size = static_cast<int>(x.size());
  const Vector newest = splat(static_cast<float>(position));
  const Vector hidden = splat(static_cast<float>(position - rule.window));
  for (int i = 0; i < size; i += kLanes) {
    Vector logits = hn::Mul(load_first(&x[i], size - i), splat(rule.scale));
    if (rule.soft_cap > 0) {
      float lanes[kLanes];
      store(logits, lanes);
      cap_scores(lanes, kLanes, rule.soft_cap);
      logits = load(lanes);
    }
    if (rule.positions.count > 0) {
      const Vector held = load_first(rule.positions.data + i, size - i);
      logits = hn::IfThenElse(hn::And(hn::Le(held, newest), hn::Gt(held, hidden)), logits,
                              splat(-INFINITY));
    }
    store_first(logits, &x[i], size - i);
  }
  const Vector highest = splat(reduce_row(x, Reduction::kHighest));
  Vector totals = hn::Zero(kFloats);
  for (int i = 0; i < size; i += kLanes) {
    const Vector weights =
        exp_of_negative(hn::Sub(load_first(&x[i], size - i, -INFINITY), highest));
    store_first(weights, &x[i], size - i);
    totals = hn::Add(totals, weights);
  }
  const float total = sum_of(totals);
  const float inverse = total == 0 ? 0 : 1 / total;
  combine_row(x.data(), Operation::kMultiply, {&inverse, 1}, x);
}
