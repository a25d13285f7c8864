#pragma once

#include "backends/cuda/gemm/gating.h"
#include "backends/cuda/plans/lora_launch.h"
#include "backends/cuda/queue.h"

namespace sailfin::cuda {

/// The integers of LoraTerms::counters.
inline constexpr int kLoraCounters = 2;

/// What Ops::lora_linear adds to its GEMM, as the kernels see it.
struct LoraTerms {
  LoraSite site;
  LoraSlots slots;
  LoraPlan plan;
  LoraLaunch launch;
  Matrix input;
  /// What the GEMM writes. If it is wider than the output, its gate is still to come.
  Matrix sums;
  Matrix output;
  GatingTerms gating;
  /// input * A^T, as [split][row][slice][factor][kSliceRank].
  float* partials;
  /// Zero between launches.
  int* counters;
};

// Unless the launch is fused, the first comes before the GEMM and the second after it.
void launch_lora_shrink(const Queue& queue, const LoraTerms& terms);
void launch_lora_expand(const Queue& queue, const LoraTerms& terms);

/// Follows the GEMM. `finds_input` says that the GEMM lets it start only once the input is written.
void launch_fused_lora(const Queue& queue, const LoraTerms& terms, bool finds_input);

}  // namespace sailfin::cuda
