#pragma once

#include <cstddef>
#include <cstdint>

#include "checkpoint/tensors/tensor_source.h"
#include "core/range.h"

namespace sailfin {

/// Part `index` of `total` rows or columns. The parts are nearly equal, and are cut where kernels
/// and groups of scales suffer least. `total` must be at least `parts`.
Range share_of(std::int64_t total, int parts, int index);

/// Keeps `share` of an MLP's intermediate width. If `down` has act-order, the share is of its
/// sorted columns, and gate and up keep the rows that feed those.
void divide_gated_pair(WeightRequest& gate_up, WeightRequest& down, const Range& share);

/// For a module that has `head_rows` for one head after another: adds that part of each of `heads`
/// to the rows that it picks.
void pick_of_heads(Module& module, const Range& heads, std::int64_t head_rows, const Range& part);

/// The least run of whole units that covers `range`, but for the last unit of `total`.
Range widened(const Range& range, std::int64_t unit, std::int64_t total);

/// `range`, counted from the start of `outer`.
inline Range counted_within(const Range& range, const Range& outer) {
  return {range.first - outer.first, range.count};
}

/// As Scheme::bytes for the request's share, with its smaller groups and the padding to expect.
std::size_t kept_bytes(const WeightRequest& request, const Scheme& scheme);

}  // namespace sailfin
