#pragma once

#include "backends/cuda/attention/online_softmax.cuh"
#include "backends/cuda/plans/attention_plan.h"
#include "ops/attention.h"

namespace sailfin::cuda {

/// One tile of the plan for one KV head. Queries are numbered from the start of the tile.
struct PrefillWork {
  PrefillTile tile;
  int kv_head;
  int group;

  __device__ bool has_query(int query) const {
    return tile.first_query + query < tile.sequence.query_count * group;
  }

  /// A query past the end of the sequence counts as its last.
  __device__ int position(int query) const {
    const SequenceSpan& sequence = tile.sequence;
    const int token = min((tile.first_query + query) / group, sequence.query_count - 1);
    return sequence.context_length - sequence.query_count + token;
  }

  /// The query's head in `matrix`, which is the queries or the output.
  template <typename T, int kDim>
  __device__ T* head_in(const Matrix& matrix, int query) const {
    const int token = (tile.first_query + query) / group;
    const int head = kv_head * group + tile.first_query + query - token * group;
    return static_cast<T*>(matrix.data) + (tile.sequence.first_row + token) * matrix.columns +
           head * kDim;
  }

  /// For a thread whose first half is `query`.
  __device__ VisibleKeys visible_keys(int window, int query) const {
    const int low = position(query);
    const int high = position(query + 8);
    return {{first_visible_key(window, low), first_visible_key(window, high)}, {low + 1, high + 1}};
  }
};

/// Deals the work to the blocks, longest first, in rounds that go there and back.
class PrefillSchedule {
 public:
  __device__ explicit PrefillSchedule(const AttentionArgs& args) : args_(args) {
    const PlanHeader header = *reinterpret_cast<const PlanHeader*>(args.plan);
    count_ = header.prefill_tile_count * args.shape.kv_heads;
    offset_ = header.prefill_offset;
  }

  __device__ bool has_round(int round) const { return index(round) < count_; }

  __device__ PrefillWork work(int round) const {
    const auto* tiles = reinterpret_cast<const PrefillTile*>(args_.plan + offset_);
    const int kv_heads = args_.shape.kv_heads;
    return {tiles[index(round) / kv_heads], index(round) % kv_heads, group_size(args_.shape)};
  }

 private:
  static __device__ int index(int round) {
    return round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
  }

  const AttentionArgs& args_;
  int count_;
  int offset_;
};

}  // namespace sailfin::cuda
