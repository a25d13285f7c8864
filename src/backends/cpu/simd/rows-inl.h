// Kernels that pass over one row of any length. See Kernels for what each does.

#if defined(SAILFIN_CPU_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_ROWS_INL_H
#undef SAILFIN_CPU_ROWS_INL_H
#else
#define SAILFIN_CPU_ROWS_INL_H
#endif

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <span>

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sailfin::cpu::HWY_NAMESPACE {

inline void add(const float* addend, std::int64_t count, float* sum) {
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const std::int64_t left = count - i;
    store_up_to(hn::Add(load_up_to(sum + i, left), load_up_to(addend + i, left)), sum + i, left);
  }
}

inline void scale(const float* input, std::int64_t count, float factor, float* output) {
  for (std::int64_t i = 0; i < count; i += kLanes) {
    store_up_to(hn::Mul(load_up_to(input + i, count - i), splat(factor)), output + i, count - i);
  }
}

inline void normalize(const float* input, std::int64_t count, const RmsNorm& norm, float* output) {
  Vector squares = splat(0);
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const Vector x = load_up_to(input + i, count - i);
    squares = hn::MulAdd(x, x, squares);
  }
  const Vector factor = splat(1 / std::sqrt(sum_of(squares) / count + norm.epsilon));
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const std::int64_t left = count - i;
    const Vector unit = hn::Mul(load_up_to(input + i, left), factor);
    store_up_to(hn::Mul(unit, load_up_to(norm.scale + i, left)), output + i, left);
  }
}

inline void standardize(const float* input, std::int64_t count, const LayerNorm& norm,
                        float* output) {
  Vector sum = splat(0);
  for (std::int64_t i = 0; i < count; i += kLanes)
    sum = hn::Add(sum, load_up_to(input + i, count - i));
  const float mean = sum_of(sum) / count;
  Vector squares = splat(0);
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const Vector x = hn::Sub(load_up_to(input + i, count - i, mean), splat(mean));
    squares = hn::MulAdd(x, x, squares);
  }
  const Vector factor = splat(1 / std::sqrt(sum_of(squares) / count + norm.epsilon));
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const std::int64_t left = count - i;
    const Vector unit = hn::Mul(hn::Sub(load_up_to(input + i, left), splat(mean)), factor);
    const Vector bias = norm.bias != nullptr ? load_up_to(norm.bias + i, left) : splat(0);
    store_up_to(hn::MulAdd(unit, load_up_to(norm.scale + i, left), bias), output + i, left);
  }
}

HWY_INLINE Vector sigmoid_of(Vector x) {
  const Vector power = exp_of_nonpositive(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), power, splat(1)), hn::Add(power, splat(1)));
}

/// The standard normal distribution function within 1e-7, by Abramowitz and Stegun's 7.1.26.
HWY_INLINE Vector normal_cdf(Vector x) {
  constexpr float kSlope = 0.3275911F / std::numbers::sqrt2_v<float>;
  constexpr float kTerms[] = {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0};
  const Vector t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(kSlope), splat(1)));
  Vector series = splat(1.061405429F / 2);
#pragma GCC unroll 8
  for (const float term : kTerms) series = hn::MulAdd(series, t, splat(term / 2));
  const Vector tail = hn::Mul(series, exp_of_nonpositive(hn::Mul(hn::Mul(x, splat(-0.5F)), x)));
  return hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail));
}

inline void apply_gelu(Gelu gelu, std::int64_t count, float* values) {
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const Vector x = load_up_to(values + i, count - i);
    const Vector slope =
        hn::MulAdd(hn::Mul(x, splat(kGeluGating.cubic)), x, splat(kGeluGating.alpha));
    const Vector share = gelu == Gelu::kErf ? normal_cdf(x) : sigmoid_of(hn::Mul(x, slope));
    store_up_to(hn::Mul(x, share), values + i, count - i);
  }
}

inline void rotate(const float* rotation, int width, float* head) {
  const int half = width / 2;
  for (int i = 0; i < half; i += kLanes) {
    const int left = half - i;
    const Vector cosine = load_up_to(rotation + i, left);
    const Vector sine = load_up_to(rotation + half + i, left);
    const Vector x = load_up_to(head + i, left);
    const Vector y = load_up_to(head + half + i, left);
    store_up_to(hn::NegMulAdd(y, sine, hn::Mul(x, cosine)), head + i, left);
    store_up_to(hn::MulAdd(x, sine, hn::Mul(y, cosine)), head + half + i, left);
  }
}

inline void gate(const float* gates, std::int64_t count, float* values) {
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const std::int64_t left = count - i;
    const Vector sigmoid = sigmoid_of(load_up_to(gates + i, left));
    store_up_to(hn::Mul(load_up_to(values + i, left), sigmoid), values + i, left);
  }
}

inline void apply_delta_rule(const DeltaRow& row, float* state, float* output) {
  const Vector decay = splat(row.decay);
  for (int i = 0; i < row.value_dim; i += kLanes) {
    const int left = row.value_dim - i;
    Vector recalled = splat(0);
    float* cells = state + i;
    for (int k = 0; k < row.key_dim; ++k, cells += row.value_dim) {
      recalled = hn::MulAdd(load_up_to(cells, left), splat(row.key[k]), recalled);
    }
    const Vector error = hn::NegMulAdd(recalled, decay, load_up_to(row.value + i, left));
    const Vector correction = hn::Mul(error, splat(row.beta));
    Vector read = splat(0);
    cells = state + i;
    for (int k = 0; k < row.key_dim; ++k, cells += row.value_dim) {
      const Vector cell =
          hn::MulAdd(correction, splat(row.key[k]), hn::Mul(load_up_to(cells, left), decay));
      store_up_to(cell, cells, left);
      read = hn::MulAdd(cell, splat(row.query[k]), read);
    }
    store_up_to(read, output + i, left);
  }
}

inline float largest(std::span<const float> values) {
  Vector peak = splat(kMinusInfinity);
  auto has_nan = hn::FirstN(Floats(), 0);
  for (std::size_t i = 0; i < values.size(); i += kLanes) {
    const Vector x = load_up_to(&values[i], values.size() - i, kMinusInfinity);
    peak = hn::Max(peak, x);
    has_nan = hn::Or(has_nan, hn::IsNaN(x));
  }
  return hn::AllFalse(Floats(), has_nan) ? max_of(peak) : std::numeric_limits<float>::quiet_NaN();
}

inline double exponentiate(std::span<const float> values, float largest, float temperature,
                           float* output) {
  // Summed in float only so far: a vocabulary's many small terms would vanish beside a large one.
  constexpr std::size_t kBlock = std::size_t{32} * kLanes;
  double total = 0;
  for (std::size_t start = 0; start < values.size(); start += kBlock) {
    Vector sum = splat(0);
    for (std::size_t i = start; i < std::min(start + kBlock, values.size()); i += kLanes) {
      const std::int64_t left = values.size() - i;
      const Vector gap = hn::Sub(load_up_to(&values[i], left, kMinusInfinity), splat(largest));
      const Vector weight = exp_of_nonpositive(hn::Div(gap, splat(temperature)));
      store_up_to(weight, output + i, left);
      sum = hn::Add(sum, weight);
    }
    total += sum_of(sum);
  }
  return total;
}

}  // namespace sailfin::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
