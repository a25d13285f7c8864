#pragma once

// Keys that several decodes share are read once for all of them, after each has attended to its
// own:
//
//   decode kernels:  each row's own keys     -> the output, and the log of its weights' sum
//   prefill kernel:  tiles of a group's queries, by pieces of the shared keys -> partials
//   merge:           a row's partials, and what the output holds             -> the output

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cuda/plans/attention_plan.h"

namespace sailfin::cuda {

/// Where a row finds its partials of one group. That of piece p, KV head k and head h within it is
/// in slot first_slot + (p * kv_heads + k) * queries + h.
struct SharedPartials {
  std::int32_t first_slot = 0;
  /// Zero if the row is in no group of that level.
  std::int32_t pieces = 0;
  /// The group's, for one KV head.
  std::int32_t queries = 0;
};

struct alignas(8) SharingRow {
  std::int32_t row = 0;
  SharedPartials levels[kSharedLevels];
};

struct SharedPlan {
  /// A tile's `first_row` is a place in `group_rows`, and its `partial` the first slot of its
  /// piece. Its queries stand past all its keys.
  std::vector<PrefillTile> tiles;
  std::vector<std::int32_t> group_rows;
  std::vector<SharingRow> rows;
  /// For each span, where its own keys begin.
  std::vector<std::int32_t> first_keys;
};

/// Leaves out the groups that would gain nothing, and those for which there are no slots.
SharedPlan plan_shared_keys(const AttentionShape& shape, int sms,
                            std::span<const SequenceSpan> spans);

/// The room that the three lists of such a plan take at most.
std::size_t shared_plan_bytes(const AttentionShape& shape, int sms, const StepLimits& limits);

}  // namespace sailfin::cuda
