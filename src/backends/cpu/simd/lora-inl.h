// One row's products with one slice of a LoRA adapter. See Kernels for what each does.

#if defined(SAILFIN_CPU_LORA_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_LORA_INL_H
#undef SAILFIN_CPU_LORA_INL_H
#else
#define SAILFIN_CPU_LORA_INL_H
#endif

#include <cstdint>

#include "backends/cpu/simd/vector-inl.h"
#include "ops/lora_linear.h"

HWY_BEFORE_NAMESPACE();
namespace sailfin::cpu::HWY_NAMESPACE {

inline void shrink(const float* a, const float* input, std::int64_t count, float* output) {
  for (int rank = 0; rank < kSliceRank; rank += 4, a += 4 * count) {
    Vector first = splat(0);
    Vector second = first;
    Vector third = first;
    Vector fourth = first;
    for (std::int64_t i = 0; i < count; i += kLanes) {
      const std::int64_t left = count - i;
      const Vector x = load_up_to(input + i, left);
      first = hn::MulAdd(load_up_to(a + i, left), x, first);
      second = hn::MulAdd(load_up_to(a + count + i, left), x, second);
      third = hn::MulAdd(load_up_to(a + 2 * count + i, left), x, third);
      fourth = hn::MulAdd(load_up_to(a + 3 * count + i, left), x, fourth);
    }
    output[rank] = sum_of(first);
    output[rank + 1] = sum_of(second);
    output[rank + 2] = sum_of(third);
    output[rank + 3] = sum_of(fourth);
  }
}

inline void expand(const float* b, std::int64_t stride, const float* shrunk, std::int64_t count,
                   float* sums) {
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const std::int64_t left = count - i;
    Vector sum = load_up_to(sums + i, left);
    for (int rank = 0; rank < kSliceRank; ++rank) {
      sum = hn::MulAdd(load_up_to(b + rank * stride + i, left), splat(shrunk[rank]), sum);
    }
    store_up_to(sum, sums + i, left);
  }
}

}  // namespace sailfin::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
