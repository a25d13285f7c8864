#pragma once

#include <cstddef>
#include <span>

#include "backends/cuda/plans/attention_plan.h"
#include "backends/cuda/queue.h"
#include "ops/attention.h"

namespace sailfin::cuda {

/// Where the pieces of cut keys meet.
struct AttentionScratch {
  /// The slots of partials.cuh.
  float* partials = nullptr;
  /// One counter for each partial of a decode. All are zero between launches.
  int* arrivals = nullptr;
  /// Null unless shared keys are yet to be merged in. For each head of the output, the base-2
  /// logarithm of the sum of its weights.
  float* log_sums = nullptr;
};

/// A slot ends with two statistics. It is padded to whole sectors of L2, which are faster to write.
SAILFIN_HOST_DEVICE constexpr int slot_floats(int head_dim) { return head_dim + 8; }

/// All but the sparse part of prefills, and the gate. It may use `memory`. The rest of this file
/// serves it.
void launch_attention(const Queue& queue, const AttentionArgs& args, AttentionScratch scratch,
                      std::span<std::byte> memory);

/// After that, attends again for the rows of AttentionArgs::whole.
void launch_whole_spans(const Queue& queue, const AttentionArgs& args);

/// For the shares of a plan whose units have one row.
void launch_decode(const Queue& queue, const AttentionArgs& args, const AttentionScratch& scratch);
/// For those of any other.
void launch_hopper_spans(const Queue& queue, const AttentionArgs& args,
                         const AttentionScratch& scratch);
/// For the runs of a deterministic plan: decodes, and the rows of prefills that have a selection.
void launch_segment_decode(const Queue& queue, const AttentionArgs& args,
                           const AttentionScratch& scratch);

struct PrefillParams {
  AttentionArgs args;
  AttentionScratch scratch;
  /// Whether it takes the tiles of shared_plan.h, and no others.
  bool takes_shared = false;
  /// Whether the cache is one that launch_widen_keys wrote.
  bool has_packed_pages = false;
  /// Whether it takes AttentionArgs::whole in place of the plan.
  bool takes_whole_spans = false;
  /// Of a latent cache: the blocks of keys to fetch into L2 while the kernel before still runs.
  int early_blocks = 0;
};

void launch_widen_keys(const Queue& queue, const AttentionArgs& args, const LayerCache& wide);

// They leave the tiles that were cut to launch_merge, and shared ones to launch_shared_merge.
void launch_portable_prefill(const Queue& queue, const PrefillParams& params);
void launch_hopper_prefill(const Queue& queue, const PrefillParams& params);
/// For heads of kExpandedHead, whose queries and keys go on with kLatentRope more dims.
void launch_hopper_expanded_prefill(const Queue& queue, const PrefillParams& params);
// The same for split heads. The second takes an FP8 cache only if it is latent.
void launch_portable_split_prefill(const Queue& queue, const PrefillParams& params);
void launch_hopper_split_prefill(const Queue& queue, const PrefillParams& params);

void launch_merge(const Queue& queue, const PrefillParams& params);
void launch_shared_merge(const Queue& queue, const PrefillParams& params);

}  // namespace sailfin::cuda
