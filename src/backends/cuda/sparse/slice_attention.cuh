#pragma once

// Sparse prefill goes by keys, not by queries. One token's heads alone would fetch 64 KiB of keys
// and values for each block. So a thread block keeps one block in shared memory and gathers the
// tokens that chose it, which costs 12 KiB each: queries in, partial outputs out and in again.
//
//   launch s:   attends to the items of slice s    ->  partials, in one of two buffers
//               merges the partials of slice s - 1 ->  output
//
// A thread block draws an item and a piece of the merge from counters, until both run out. So the
// merge, which is bound by memory, runs beside the products of a neighbour. A head's partials are
// merged in the order of their blocks, whoever made them and when.

#include <cstddef>
#include <cstdint>

#include "backends/cuda/attention/warp_attention.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/sparse/sparse.h"

namespace sailfin::cuda {

inline constexpr int kItemWarps = kItemThreads / kWarpSize;
static_assert(kItemWarps * kKeyTile == kLargestSparseBlock, "each warp copies one tile of keys");

/// The start of a thread block's shared memory.
template <int kDim>
struct alignas(1024) ItemMemory {
  static constexpr int kPlaneBytes = kLargestSparseBlock * HeadLayout<kDim>::kTokenBytes;

  // In the layout of a 16-bit cache, and finite past the item's last key.
  std::byte keys[kPlaneBytes];
  std::byte values[kPlaneBytes];
  std::int32_t choices[kItemThreads];
  int item_ticket;
  int merge_ticket;
};

/// Query q of an item is head q % group of its token q / group.
struct ItemQuery {
  /// In the slice.
  int row;
  int rank;
  /// In the group.
  int head;
};

/// One warp's view of the item in shared memory.
template <typename T, int kDim, bool kIsFp8>
struct ItemWork {
  const SliceParams& params;
  ItemMemory<kDim>& memory;
  BlockItem item;
  int group;

  __device__ int query_count() const { return item.tokens * group; }

  /// A query past the end counts as the last.
  __device__ __forceinline__ ItemQuery query(int index) const {
    index = min(index, query_count() - 1);
    const int token = __umulhi(2 * index, params.group_inverse);
    const int choice = memory.choices[token];
    return {choice >> kRankBits, choice & ((1 << kRankBits) - 1), index - token * group};
  }

  __device__ __forceinline__ const T* head_of(const ItemQuery& query) const {
    const Matrix& qkv = params.args.qkv;
    return static_cast<const T*>(qkv.data) +
           (params.written.slice.first_row + query.row) * qkv.columns +
           (item.kv_head * group + query.head) * kDim;
  }

  /// For a thread whose first half is query `index`.
  __device__ __forceinline__ VisibleKeys visible_keys(int index) const {
    const auto end = [&](int half) {
      return min(query(index + 8 * half).row + item.position_shift + 1, item.end_key);
    };
    return {{}, {end(0), end(1)}};
  }

  /// Starts to bring in the block and the choices.
  __device__ __forceinline__ void load() const {
    using Layout = HeadLayout<kDim, kIsFp8>;
    const AttentionArgs& args = params.args;
    const int warp = threadIdx.x / kWarpSize;
    const int real = item.end_key - item.first_key - warp * kKeyTile;
    const int key = item.first_key + (real > 0 ? warp * kKeyTile : 0);
    const int page = args.step.pages[item.first_page + page_index(args.shape, key)];
    const int choice = params.choices[item.first_choice + min(int(threadIdx.x), item.tokens - 1)];
    const std::int64_t offset = Layout::locate(args.shape, page, item.kv_head, key);
    const int own = warp * (ItemMemory<kDim>::kPlaneBytes / kItemWarps);
    if constexpr (kIsFp8) {
      const TileCodes<kDim> keys(static_cast<const std::byte*>(args.cache.keys) + offset);
      const TileCodes<kDim> values(static_cast<const std::byte*>(args.cache.values) + offset);
      keys.template store_widened<T>(shared_address(memory.keys) + own);
      values.template store_widened<T>(shared_address(memory.values) + own);
    } else {
      copy_key_tile<Layout>(shared_address(memory.keys) + own, args.cache.keys, offset, real);
      copy_key_tile<Layout>(shared_address(memory.values) + own, args.cache.values, offset, real);
      commit_copies();
    }
    memory.choices[threadIdx.x] = choice;
  }

  /// A partial keeps the order of the registers: word w of its vector 4 j + c has dims
  /// 32 j + 8 w + 2 c and the next.
  __device__ __forceinline__ void store(int index, const OnlineSoftmax<T, kDim, kIsFp8>& softmax,
                                        const float (&output)[kDim / 2]) const {
    const Partials& partials = params.written;
    const int column = threadIdx.x % 4;
    const int first_unit = (item.kv_head - partials.slice.first_head) * partials.slice.rows;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = sum_lanes<4>(softmax.total[half]);
      const float factor = CacheScaling<T, kIsFp8>::output_factor(params.args.cache, total);
      const ItemQuery own = query(index + 8 * half);
      const std::int64_t place =
          ((first_unit + own.row) * params.args.shape.sparse.blocks + own.rank) * group + own.head;
      uint4* vectors = reinterpret_cast<uint4*>(partials.outputs) + place * (kDim / kVectorSize);
      if (index + 8 * half >= query_count()) continue;
#pragma unroll
      for (int j = 0; j < kDim / 32; ++j) {
        const auto word = [&](int w) {
          const int first = 16 * j + 4 * w + 2 * half;
          return pack<T>(output[first] * factor, output[first + 1] * factor);
        };
        __stcs(&vectors[4 * j + column], uint4{word(0), word(1), word(2), word(3)});
      }
      if (column == 0) partials.log_sums[place] = softmax.largest[half] + __log2f(total);
    }
  }
};

/// Merges one vector of one query head. `head` counts as [KV head][row][group] in the slice.
template <typename T, int kDim>
__device__ __forceinline__ void merge_vector(const SliceParams& params, int head, int vector) {
  constexpr int kHeadVectors = kDim / kVectorSize;
  constexpr int kBatch = 16;
  const AttentionArgs& args = params.args;
  const Slice& slice = params.merged.slice;
  const int group = group_size(args.shape);
  const int blocks = args.shape.sparse.blocks;
  const int unit = head / group;
  const int row = slice.first_row + unit % slice.rows;
  if (!params.is_sparse_row[row]) return;

  const auto* outputs = reinterpret_cast<const uint4*>(params.merged.outputs) + vector;
  const int first_place = unit * blocks * group + head % group;
  Floats sums = {};
  float largest = kLowestScore;
  float total = 0;
#pragma unroll 1
  for (int first = 0; first < blocks; first += kBatch) {
    uint4 parts[kBatch];
    float log_sums[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const std::int64_t place = first_place + (first + i) * group;
      parts[i] = first + i < blocks ? __ldcs(outputs + place * kHeadVectors) : uint4{};
      log_sums[i] = first + i < blocks ? params.merged.log_sums[place] : -INFINITY;
    }
    float next = largest;
#pragma unroll
    for (const float log_sum : log_sums) next = fmaxf(next, log_sum);
    const float keep = fast_exp2(largest - next);
    largest = next;
    total *= keep;
#pragma unroll
    for (float& sum : sums.at) sum *= keep;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float weight = fast_exp2(log_sums[i] - next);
      const Floats part = unpack<T>(parts[i]);
      total += weight;
#pragma unroll
      for (int k = 0; k < kVectorSize; ++k) sums.at[k] += weight * part.at[k];
    }
  }
  const int query_head = (slice.first_head + unit / slice.rows) * group + head % group;
  auto* pairs = reinterpret_cast<std::uint32_t*>(static_cast<T*>(args.output.data) +
                                                 row * args.output.columns + query_head * kDim);
  const float factor = __fdividef(1, total);
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    pairs[vector / 4 * 16 + 4 * word + vector % 4] =
        pack<T>(sums.at[2 * word] * factor, sums.at[2 * word + 1] * factor);
  }
}

/// All threads call `attend(work)` once their own copies for an item have landed.
template <typename T, int kDim, bool kIsFp8, typename Attend>
__device__ __forceinline__ void walk_slice(const SliceParams& params, ItemMemory<kDim>& memory,
                                           const Attend& attend) {
  constexpr int kHeadVectors = kDim / kVectorSize;
  const int group = group_size(params.args.shape);
  const int merged_heads = params.merged.slice.rows * params.merged.slice.heads * group;
  wait_for_predecessor();
  release_successor();
  while (true) {
    if (threadIdx.x == 0) {
      const int items = params.counters->items;
      const int ticket = atomicAdd(&params.counters->next_item, 1);
      memory.merge_ticket = atomicAdd(&params.counters->next_merge, params.merged_heads);
      memory.item_ticket = ticket < items ? ticket : -1;
    }
    __syncthreads();
    const int ticket = memory.item_ticket;
    const int first_head = memory.merge_ticket;
    if (ticket < 0 && first_head >= merged_heads) return;

    const int end_head = min(first_head + params.merged_heads, merged_heads);
    for (int head = first_head + threadIdx.x / kHeadVectors; head < end_head;
         head += kItemThreads / kHeadVectors) {
      merge_vector<T, kDim>(params, head, threadIdx.x % kHeadVectors);
    }
    if (ticket >= 0) {
      const ItemWork<T, kDim, kIsFp8> work = {params, memory, params.items[ticket], group};
      work.load();
      wait_for_copies<0>();
      attend(work);
    }
    __syncthreads();
  }
}

}  // namespace sailfin::cuda
