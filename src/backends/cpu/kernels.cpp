// Highway compiles this file once for each instruction set, and picks one at run time.

#include "backends/cpu/kernels.h"

// Other targets would add compile time and no speed, and arrays cannot hold scalable vectors.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd/attention-inl.h"
#include "backends/cpu/simd/linear-inl.h"
#include "backends/cpu/simd/lora-inl.h"
#include "backends/cpu/simd/rows-inl.h"
#include "backends/cpu/simd/transpose-inl.h"

namespace sailfin::cpu::HWY_NAMESPACE {

const Kernels* kernels() {
  static const Kernels kKernels = {
      .name = HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET),
      .lanes = kLanes,
      .tile_rows = kTileRows,
      .transpose_chunk = transpose_chunk,
      .copy_to_tile = copy_to_tile,
      .multiply_block = multiply_block,
      .shrink = shrink,
      .expand = expand,
      .attend_segment = attend_segment,
      .merge_partials = merge_partials,
      .score_blocks = score_blocks,
      .add = add,
      .scale = scale,
      .normalize = normalize,
      .standardize = standardize,
      .apply_gelu = apply_gelu,
      .rotate = rotate,
      .gate = gate,
      .gate_values = gate_values,
      .apply_delta_rule = apply_delta_rule,
      .largest = largest,
      .exponentiate = exponentiate,
  };
  return &kKernels;
}

}  // namespace sailfin::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace sailfin::cpu {

HWY_EXPORT(kernels);

const Kernels& best_kernels() { return *HWY_DYNAMIC_DISPATCH(kernels)(); }

}  // namespace sailfin::cpu
#endif
