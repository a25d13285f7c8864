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
    const Vector x = load_up_to(gates + i, left);
    const Vector power = exp_of_nonpositive(hn::Neg(hn::Abs(x)));
    const Vector sigmoid =
        hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), power, splat(1)), hn::Add(power, splat(1)));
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
