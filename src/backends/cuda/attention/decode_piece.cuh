#pragma once

#include <cstdint>

#include "backends/cuda/attention/partials.cuh"

namespace sailfin::cuda {

/// What a decode block does for one unit.
struct Piece {
  /// With the bounds of the piece.
  DecodeSequence keys;
  QueryBundle bundle;
  int kv_head;
  DecodePiece place;

  __device__ int queries() const { return keys.rows * bundle.heads; }
};

/// Where the keys that any of its rows sees end, once it has its true position.
__device__ __forceinline__ int true_end_key(const AttentionArgs& args, const DecodeSequence& keys) {
  return min(keys.end_key, keys.position + keys.rows +
                               keys_ahead(args.shape, args.step, keys.row + keys.rows - 1));
}

struct DecodeParams {
  AttentionArgs args;
  AttentionScratch scratch;
  /// AttentionPlanner::partial_slots
  int partial_slots;

  template <int kDim>
  __device__ float* slot_of(const DecodePiece& place, int index, int query) const {
    return slot_at<kDim>(scratch.partials, (place.first_partial + index) * partial_slots + query);
  }

  __device__ int* arrivals_of(const DecodePiece& place) const {
    return scratch.arrivals + place.first_partial;
  }
};

/// This block's share of the plan, which is complete before any kernel that reads it starts.
struct BlockShare {
  __device__ explicit BlockShare(const std::byte* plan)
      : share(reinterpret_cast<const DecodeShare*>(plan + sizeof(PlanHeader))[blockIdx.x]),
        sequence_count(reinterpret_cast<const PlanHeader*>(plan)->decode_count) {}

  template <int kHeads = kWarpQueries>
  __device__ __forceinline__ Piece piece(const AttentionArgs& args, int unit) const {
    const bool is_first = unit == share.first_unit;
    const bool is_last = unit == share.last_unit;
    const auto* sequences = reinterpret_cast<const DecodeSequence*>(
        args.plan + sizeof(PlanHeader) + gridDim.x * sizeof(DecodeShare));
    const int bundle = unit / sequence_count;
    DecodeSequence keys =
        is_first ? share.first_sequence : sequences[unit - bundle * sequence_count];
    if (is_last) keys.end_key = share.end_key;
    return {.keys = keys,
            .bundle = decode_bundle(args.shape, keys.row, bundle, kHeads),
            .kv_head = bundle / bundles_per_kv_head(args.shape, kHeads),
            .place = is_first ? share.first_piece : (is_last ? share.last_piece : DecodePiece())};
  }

  DecodeShare share;
  int sequence_count;
};

}  // namespace sailfin::cuda
