// Norms, activations, rotation and logits, a row at a time. Included inside a target's namespace.

inline void normalize(const float* x, const Norm& norm, float* out) {
  const int size = norm.scale.width;
  float mean = 0;
  if (norm.kind == NormKind::kLayer) {
    Vector total = hn::Zero(kFloats);
    for (int i = 0; i < size; i += kLanes) total = hn::Add(total, load_first(x + i, size - i));
    mean = sum_of(total) / static_cast<float>(size);
  }
  Vector squares = hn::Zero(kFloats);
  for (int i = 0; i < size; i += kLanes) {
    const Vector centred = hn::Sub(load_first(x + i, size - i, mean), splat(mean));
    squares = hn::MulAdd(centred, centred, squares);
  }
  const Vector inverse_spread =
      splat(1 / std::sqrt(sum_of(squares) / static_cast<float>(size) + norm.epsilon));
  for (int i = 0; i < size; i += kLanes) {
    const int count = size - i;
    Vector result = hn::Mul(hn::Sub(load_first(x + i, count), splat(mean)), inverse_spread);
    result = hn::Mul(result, load_first(norm.scale.data + i, count));
    if (norm.bias.count > 0) result = hn::Add(result, load_first(norm.bias.data + i, count));
    store_first(result, out + i, count);
  }
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector small = exp_of_negative(hn::Neg(hn::Abs(x)));
  const Vector numerator = hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), small, splat(1));
  return hn::Div(numerator, hn::Add(splat(1), small));
}

// The normal distribution function, within 1e-7 (Abramowitz and Stegun, formula 26.2.17).
HWY_INLINE Vector normal_cdf(Vector x) {
  const Vector t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.2316419F), splat(1)));
  Vector series = hn::MulAdd(t, splat(1.330274429F), splat(-1.821255978F));
  series = hn::MulAdd(series, t, splat(1.781477937F));
  series = hn::MulAdd(series, t, splat(-0.356563782F));
  series = hn::MulAdd(series, t, splat(0.319381530F));
  const Vector density =
      hn::Mul(splat(0.39894228F), exp_of_negative(hn::Mul(hn::Mul(x, x), splat(-0.5F))));
  const Vector tail = hn::Mul(density, hn::Mul(series, t));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), tail, hn::Sub(splat(1), tail));
}

HWY_INLINE Vector apply(Activation activation, Vector x) {
  switch (activation) {
    case Activation::kSilu:
      return hn::Mul(x, sigmoid(x));
    case Activation::kRelu:
      return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kFloats)), x);  // Max() could hide a NaN.
    case Activation::kGeluErf:
      return hn::Mul(x, normal_cdf(x));
    case Activation::kGeluTanh:
      break;
  }
  // (1 + tanh u) / 2 is sigmoid(2u).
  const Vector cubic = hn::MulAdd(hn::Mul(hn::Mul(x, x), x), splat(0.044715F), x);
  return hn::Mul(x, sigmoid(hn::Mul(cubic, splat(1.5957691216F))));
}

inline void activate(float* x, const float* gate, int count, Activation activation) {
  for (int i = 0; i < count; i += kLanes) {
    Vector result = apply(activation, load_first(x + i, count - i));
    if (gate != nullptr) result = hn::Mul(result, load_first(gate + i, count - i));
    store_first(result, x + i, count - i);
  }
}

inline void rotate(float* heads, int width, int head_dim, const float* cosines, int pairs,
                   float factor) {
  for (int i = 0; i < pairs; i += kLanes) {
    const int count = pairs - i;
    const Vector cosine = hn::Mul(load_first(cosines + i, count), splat(factor));
    const Vector sine = hn::Mul(load_first(cosines + pairs + i, count), splat(factor));
    for (float* head = heads; head < heads + width; head += head_dim) {
      const Vector x = load_first(head + i, count);
      const Vector y = load_first(head + pairs + i, count);
      store_first(hn::NegMulAdd(y, sine, hn::Mul(x, cosine)), head + i, count);
      store_first(hn::MulAdd(x, sine, hn::Mul(y, cosine)), head + pairs + i, count);
    }
  }
}

inline LogitSummary summarize_logits(std::span<const float> logits) {
  const int size = static_cast<int>(logits.size());
  Vector highest = splat(kLowest);
  Vector zero_if_finite = hn::Zero(kFloats);
  for (int i = 0; i < size; i += kLanes) {
    const Vector logit = load_first(&logits[i], size - i, kLowest);
    highest = hn::Max(highest, logit);
    zero_if_finite = hn::MulAdd(logit, hn::Zero(kFloats), zero_if_finite);
  }
  LogitSummary summary{.highest = max_of(highest), .finite = sum_of(zero_if_finite) == 0};
  // In stretches, as one f32 sum over a vocabulary would lose the many small terms.
  constexpr int kStretch = 64 * kLanes;
  double total = 0;
  for (int first = 0; first < size; first += kStretch) {
    Vector part = hn::Zero(kFloats);
    for (int i = first; i < std::min(size, first + kStretch); i += kLanes) {
      const Vector logit = load_first(&logits[i], size - i, kLowest);
      part = hn::Add(part, exp_of_negative(hn::Sub(logit, splat(summary.highest))));
    }
    total += sum_of(part);
  }
  summary.log_total = static_cast<float>(std::log(total));
  return summary;
}

HWY_INLINE Vector logprobs_of(Vector logits, const LogitSummary& summary) {
  return hn::Sub(hn::Sub(logits, splat(summary.highest)), splat(summary.log_total));
}

inline float divergence(std::span<const float> reference, const LogitSummary& of_reference,
                        const float* logits, const LogitSummary& of_logits) {
  const int size = static_cast<int>(reference.size());
  Vector total = hn::Zero(kFloats);
  for (int i = 0; i < size; i += kLanes) {
    const Vector expected = logprobs_of(load_first(&reference[i], size - i, -1e30F), of_reference);
    const Vector found = logprobs_of(load_first(logits + i, size - i), of_logits);
    total = hn::MulAdd(exp_of_negative(expected), hn::Sub(expected, found), total);
  }
  return std::max(0.0F, sum_of(total));
}
