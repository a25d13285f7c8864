#pragma once

#include "backends/cuda/attention/online_softmax.cuh"
#include "backends/cuda/attention/partials.cuh"
#include "backends/cuda/plans/attention_plan.h"
#include "ops/attention.h"

namespace sailfin::cuda {

/// One tile of the plan for one KV head. Queries are numbered from the start of the tile.
struct PrefillWork {
  PrefillTile tile;
  int kv_head;
  int group;

  __device__ bool has_query(int query) const {
    return tile.first_query + query < tile.rows * group;
  }

  /// A query past the end of the sequence counts as its last.
  __device__ int position(int query) const {
    return tile.context_length - tile.rows + min((tile.first_query + query) / group, tile.rows - 1);
  }

  template <typename T, int kDim>
  __device__ const T* query_head(const PrefillParams& params, int query) const {
    const std::byte* plan = params.args.plan;
    const int index = (tile.first_query + query) / group;
    int row = tile.first_row + index;
    if (params.takes_shared) {
      const int offset = reinterpret_cast<const PlanHeader*>(plan)->group_rows.offset;
      row = reinterpret_cast<const std::int32_t*>(plan + offset)[row];
    }
    return head_in<T, kDim, false>(params.args.qkv, {row, kv_head * group},
                                   tile.first_query + query - index * group);
  }

  // These two are for a whole tile.
  template <typename T, int kDim>
  __device__ T* output_head(const AttentionArgs& args, int query) const {
    return head_in<T, kDim>(args.output, {tile.first_row, kv_head * group, group},
                            tile.first_query + query);
  }

  __device__ int head_of(int query) const {
    return head_of_query({0, kv_head * group, group}, tile.first_query + query);
  }

  /// For a whole tile, and a thread whose first half is `query`.
  template <typename T, int kDim, bool kIsFp8>
  __device__ __forceinline__ void take_sinks(const AttentionArgs& args, int query,
                                             OnlineSoftmax<T, kDim, kIsFp8>& softmax,
                                             float (&output)[kDim / 2]) const {
    if (!has_sinks<kDim>(args)) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // Four lanes share the sum of the weights.
      softmax.correction[half] = take_sink<T, kIsFp8>(
          args, head_of(query + 8 * half), softmax.largest[half], softmax.total[half], 0.25F);
    }
    softmax.correct(output);
  }

  /// For a thread whose first half is `query`.
  template <typename T, int kDim, bool kIsFp8>
  __device__ __forceinline__ void store_log_sums(
      const PrefillParams& params, int query, const OnlineSoftmax<T, kDim, kIsFp8>& softmax) const {
    if (params.scratch.log_sums == nullptr) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = sum_lanes<4>(softmax.total[half]);
      if (threadIdx.x % 4 > 0 || !has_query(query + 8 * half)) continue;
      log_sum_of<kDim>(params.args, params.scratch,
                       output_head<T, kDim>(params.args, query + 8 * half)) =
          log_sum(softmax.largest[half], total);
    }
  }

  /// For a piece of a cut tile, and a thread whose first half is `query`.
  template <typename T, int kDim, bool kIsFp8, int kSums>
  __device__ __forceinline__ void store_partials(const PrefillParams& params, int query,
                                                 const OnlineSoftmax<T, kDim, kIsFp8>& softmax,
                                                 const float (&output)[kSums],
                                                 int first_dim = 0) const {
    const int first =
        query + (params.takes_shared
                     ? tile.partial + kv_head * tile.rows * group + tile.first_query
                     : first_prefill_slot(tile.partial, kv_head, params.args.shape.kv_heads));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = sum_lanes<4>(softmax.total[half]);
      if (!has_query(query + 8 * half)) continue;
      store_partial_half<kDim>(output, half, {softmax.largest[half], total},
                               slot_at<kDim>(params.scratch.partials, first + 8 * half), first_dim);
    }
  }

  /// For a thread whose first half is `query`.
  __device__ VisibleKeys visible_keys(int window, int query) const {
    const int low = position(query);
    const int high = position(query + 8);
    return {{first_visible_key(window, low), first_visible_key(window, high)}, {low + 1, high + 1}};
  }
};

class PrefillSchedule {
 public:
  __device__ explicit PrefillSchedule(const PrefillParams& params) : args_(params.args) {
    const auto* header = reinterpret_cast<const PlanHeader*>(args_.plan);
    const PlanSection tiles =
        *(params.takes_shared ? &header->shared_tiles : &header->prefill_tiles);
    count_ = tiles.count * args_.shape.kv_heads;
    offset_ = tiles.offset;
  }

  __device__ bool has_round(int round) const { return index(round) < count_; }

  __device__ PrefillWork work(int round) const {
    const auto* tiles = reinterpret_cast<const PrefillTile*>(args_.plan + offset_);
    const int kv_heads = args_.shape.kv_heads;
    PrefillTile tile = tiles[index(round) / kv_heads];
    if (tile.context_length == kUnknown) {
      tile.context_length = args_.step.positions[tile.first_row] + tile.rows;
    }
    return {tile, index(round) % kv_heads, group_size(args_.shape)};
  }

 private:
  static __device__ int index(int round) { return dealt_item(round, blockIdx.x, gridDim.x); }

  const AttentionArgs& args_;
  int count_;
  int offset_;
};

}  // namespace sailfin::cuda
