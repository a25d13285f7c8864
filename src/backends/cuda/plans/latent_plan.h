#pragma once

// The plan of latent attention. Every span, of any length, becomes tiles of one of two kernels:
//
//   absorbed   The queries are taken to the latent, and all heads read the cache as one split head.
//   expanded   The prefills' latents become keys and values in scratch memory, for a few heads at a
//              time. That costs a product for each key, and then 3.4 times less for each score.

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cuda/plans/attention_plan.h"
#include "ops/workspace.h"

namespace sailfin::cuda {

/// The kernels for prefills take either header as their plan, so its offsets count from itself.
struct alignas(16) LatentHeader {
  PlanHeader absorbed;
  PlanHeader expanded;
  // All absorbed spans lie within these rows.
  std::int32_t first_row = 0;
  std::int32_t end_row = 0;
};

// In 16-bit values.
inline constexpr int kAbsorbedQuery = kSplitHead + kLatentRope;
inline constexpr int kExpandedKey = kExpandedHead + kLatentRope;

/// Throws Error if there are no kernels for it.
void check_latent_support(const AttentionShape& shape);

class LatentPlanner {
 public:
  LatentPlanner(const Gpu& gpu, const Tuning& tuning, const AttentionShape& shape);

  /// How many heads the step's prefills expand at a time, or zero if they are absorbed. It depends
  /// on the step's scalars alone.
  int expanded_heads(const Step& step) const;
  /// What the prefill kernel sees of so many.
  AttentionShape expanded_shape(int heads) const;

  /// Of the absorbed queries, which the output then replaces, or of the expanded keys and values.
  std::size_t scratch_bytes(const WorkspaceNeeds& needs) const;
  std::size_t plan_bytes(const StepLimits& limits) const;
  /// As AttentionPlanner::write.
  void write(std::span<const SequenceSpan> sequences, const Step& step,
             std::span<std::byte> plan) const;

 private:
  AttentionShape shape_;
  int multiprocessors_;
  bool is_deterministic_;
  bool may_expand_;
  std::int64_t even_rows_;
  std::int64_t expanded_bytes_;
};

}  // namespace sailfin::cuda
