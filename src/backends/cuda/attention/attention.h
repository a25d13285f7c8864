#pragma once

#include <algorithm>

#include "backends/cuda/plans/attention_plan.h"
#include "backends/cuda/queue.h"
#include "ops/attention.h"

namespace sailfin::cuda {

/// Where the pieces of a cut sequence meet.
struct DecodeScratch {
  float* partials = nullptr;
  /// One counter for each partial. All are zero between launches.
  int* arrivals = nullptr;
};

/// A partial holds, for each head, its unnormalized output, largest score and sum of weights.
inline constexpr int kPartialHeadExtra = 4;

SAILFIN_HOST_DEVICE inline int decode_partial_floats(const AttentionShape& shape) {
  return std::min(group_size(shape), int{kDecodeHeads}) * (shape.head_dim + kPartialHeadExtra);
}

/// For the step's sequences of one row.
void launch_decode(const Queue& queue, const AttentionArgs& args, const DecodeScratch& scratch);
/// The same for a deterministic plan, and for the rows of its prefills that have a selection.
void launch_segment_decode(const Queue& queue, const AttentionArgs& args,
                           const DecodeScratch& scratch);
// For the other sequences.
void launch_portable_prefill(const Queue& queue, const AttentionArgs& args);
void launch_hopper_prefill(const Queue& queue, const AttentionArgs& args);

}  // namespace sailfin::cuda
