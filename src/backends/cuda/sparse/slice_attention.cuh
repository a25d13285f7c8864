#pragma once

// Sparse prefill goes by keys, not by queries. One token's heads alone would fetch 64 KiB of keys
// and values for each block. So a thread block keeps one block in shared memory and gathers the
// tokens that chose it, which costs 12 KiB each: queries in, partial outputs out and in again.
//
//   launch s:   attends to the items of slice s    ->  partials, in one of two buffers
//               merges the partials of slice s - 1 ->  output
//
// A thread block draws an item and a piece of the merge from counters, until both run out. So the
// merge fills the time in which the last items end. A head's partials are
// merged in the order of their blocks, whoever made them and when.

#include <cstddef>
#include <cstdint>

#include "backends/cuda/attention/warp_attention.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/sparse/sparse.h"

namespace sailfin::cuda {

inline constexpr int kItemWarps = 8;
inline constexpr int kItemThreads = kItemWarps * kWarpSize;
static_assert(kLargestSparseBlock < 1 << kKeyCountBits, "a query counts its keys");
static_assert(kItemWarps * kKeyTile == kLargestSparseBlock, "each warp copies one tile of keys");

/// Query q of an item is head q % group of its token q / group.
struct alignas(8) ItemQuery {
  /// Where it lies in the slice's rows of qkv, in vectors.
  std::uint32_t source;
  /// The number of its partial << kKeyCountBits | how many of the block's keys it sees.
  std::uint32_t place_and_keys;
};

/// The start of a thread block's shared memory.
template <int kDim>
struct alignas(1024) ItemMemory {
  static constexpr int kPlaneBytes = kLargestSparseBlock * HeadLayout<kDim>::kTokenBytes;

  // In the layout of a 16-bit cache, and finite past the item's last key. Between two items, the
  // merge's loads land here.
  std::byte keys[kPlaneBytes];
  std::byte values[kPlaneBytes];
  /// Past the item's end they repeat its last query, up to a multiple of kItemThreads.
  ItemQuery queries[kMostItemQueries];
  int item_ticket;
  int merge_ticket;
};

/// Partials lie as [8 of them][32 dims][partial], so that a warp's store is one run of memory. They
/// keep the order of the registers: word w of vector 4 j + c has dims 32 j + 8 w + 2 c and the
/// next.
template <int kDim>
__device__ __forceinline__ uint4* partial_vector(const Partials& partials, unsigned place,
                                                 unsigned vector) {
  const unsigned first = place / 8 * kDim + place % 8 * 4 + vector % 4;
  return reinterpret_cast<uint4*>(partials.outputs) + first + std::size_t{vector / 4} * 32;
}

/// One warp's view of the item in shared memory.
template <typename T, int kDim, bool kIsFp8>
struct ItemWork {
  const SliceParams& params;
  ItemMemory<kDim>& memory;
  BlockItem item;
  unsigned group;

  __device__ int query_count() const { return item.tokens * group; }

  __device__ __forceinline__ const uint4* head_of(unsigned index) const {
    const Matrix& qkv = params.args.qkv;
    return reinterpret_cast<const uint4*>(static_cast<const T*>(qkv.data) +
                                          params.written.slice.first_row * qkv.columns) +
           memory.queries[index % kMostItemQueries].source;
  }

  /// For a thread whose first half is query `index`. Keys count from the block's first.
  __device__ __forceinline__ VisibleKeys visible_keys(int index) const {
    const auto end = [&](int half) -> int {
      return memory.queries[index + 8 * half].place_and_keys % (1 << kKeyCountBits);
    };
    return {{}, {end(0), end(1)}};
  }

  __device__ __forceinline__ ItemQuery describe(int index, int choice) const {
    const AttentionArgs& args = params.args;
    const Slice& slice = params.written.slice;
    const unsigned row = choice >> kRankBits;
    const unsigned head = index % group;
    const unsigned unit = (item.kv_head - slice.first_head) * slice.rows + row;
    const unsigned place =
        (unit * args.shape.sparse.blocks + choice % (1 << kRankBits)) * group + head;
    const int end_key = min(static_cast<int>(row) + item.position_shift + 1, item.end_key);
    const unsigned row_vectors = args.qkv.columns / kVectorSize;
    return {row * row_vectors + (item.kv_head * group + head) * (kDim / kVectorSize),
            place << kKeyCountBits | (end_key - item.first_key)};
  }

  /// Starts to bring in the block, and lists the queries.
  __device__ __forceinline__ void load() const {
    using Layout = HeadLayout<kDim, kIsFp8>;
    const AttentionArgs& args = params.args;
    const int warp = threadIdx.x / kWarpSize;
    const int real = item.end_key - item.first_key - warp * kKeyTile;
    const int key = item.first_key + (real > 0 ? warp * kKeyTile : 0);
    const int page = args.step.pages[item.first_page + page_index(args.shape, key)];
    constexpr int kOwnQueries = kMostItemQueries / kItemThreads;
    const auto own_query = [&](int i) {
      return min(i * kItemThreads + static_cast<int>(threadIdx.x), query_count() - 1);
    };
    int choices[kOwnQueries];
#pragma unroll
    for (int i = 0; i < kOwnQueries; ++i)
      choices[i] = params.choices[item.first_choice + own_query(i) / group];
    const std::int64_t offset =
        Layout::template locate</*kMayHaveGaps=*/false>(args.shape, page, item.kv_head, key);
    const int own = warp * (ItemMemory<kDim>::kPlaneBytes / kItemWarps);
    if constexpr (kIsFp8) {
      const TileCodes<kDim> keys(static_cast<const std::byte*>(args.cache.keys) + offset);
      const TileCodes<kDim> values(static_cast<const std::byte*>(args.cache.values) + offset);
      keys.template store_widened<T>(shared_address(memory.keys) + own, /*are_keys=*/true);
      values.template store_widened<T>(shared_address(memory.values) + own, /*are_keys=*/false);
    } else {
      copy_key_tile<Layout>(shared_address(memory.keys) + own, args.cache.keys, offset, real);
      copy_key_tile<Layout>(shared_address(memory.values) + own, args.cache.values, offset, real);
      commit_copies();
    }
#pragma unroll
    for (int i = 0; i < kOwnQueries; ++i) {
      if (i * kItemThreads < query_count())
        memory.queries[i * kItemThreads + threadIdx.x] = describe(own_query(i), choices[i]);
    }
  }

  /// For a thread whose first half is query `index`.
  __device__ __forceinline__ void store(int index, const OnlineSoftmax<T, kDim, kIsFp8>& softmax,
                                        const float (&output)[kDim / 2]) const {
    const Partials& partials = params.written;
    const int column = threadIdx.x % 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = sum_lanes<4>(softmax.total[half]);
      const float factor = CacheScaling<T, kIsFp8>::output_factor(params.args.cache, total);
      const unsigned place = memory.queries[index + 8 * half].place_and_keys >> kKeyCountBits;
      if (index + 8 * half >= query_count()) continue;
#pragma unroll
      for (int j = 0; j < kDim / 32; ++j) {
        const auto word = [&](int w) {
          const int first = 16 * j + 4 * w + 2 * half;
          return pack<T>(output[first] * factor, output[first + 1] * factor);
        };
        __stcs(partial_vector<kDim>(partials, place, 4 * j + column),
               uint4{word(0), word(1), word(2), word(3)});
      }
      if (column == 0) partials.log_sums[place] = softmax.largest[half] + __log2f(total);
    }
  }
};

/// Merges one vector of one query head. `head` counts as [KV head][row][group] in the slice. The
/// loads go by way of shared memory, since L1 is too small to have them all under way.
template <typename T, int kDim>
__device__ __forceinline__ void merge_vector(const SliceParams& params, int head, int vector,
                                             SharedAddress landing) {
  constexpr int kStride = kItemThreads * sizeof(uint4);
  constexpr int kBatch = 2 * ItemMemory<kDim>::kPlaneBytes / kStride;
  const AttentionArgs& args = params.args;
  const Slice& slice = params.merged.slice;
  const int group = group_size(args.shape);
  const int blocks = args.shape.sparse.blocks;
  const int unit = head / group;
  const int row = slice.first_row + unit % slice.rows;
  if (!params.is_sparse_row[row]) return;

  const int first_place = unit * blocks * group + head % group;
  Floats sums = {};
  float largest = kLowestScore;
  float total = 0;
#pragma unroll 1
  for (int first = 0; first < blocks; first += kBatch) {
    float log_sums[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int place = first_place + min(first + i, blocks - 1) * group;
      copy_async(landing + i * kStride, partial_vector<kDim>(params.merged, place, vector),
                 first + i < blocks);
      log_sums[i] = first + i < blocks ? params.merged.log_sums[place] : -INFINITY;
    }
    commit_copies();
    float next = largest;
#pragma unroll
    for (const float log_sum : log_sums) next = fmaxf(next, log_sum);
    const float keep = fast_exp2(largest - next);
    largest = next;
    total *= keep;
#pragma unroll
    for (float& sum : sums.at) sum *= keep;
    wait_for_copies<0>();
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float weight = fast_exp2(log_sums[i] - next);
      const Floats part = unpack<T>(load_shared(landing + i * kStride));
      total += weight;
#pragma unroll
      for (int k = 0; k < kVectorSize; ++k) sums.at[k] += weight * part.at[k];
    }
  }
  const std::int64_t query_head = (slice.first_head + unit / slice.rows) * group + head % group;
  auto* pairs = reinterpret_cast<std::uint32_t*>(static_cast<T*>(args.output.data) +
                                                 row * args.output.columns + query_head * kDim);
  const float factor = __fdividef(1, total);
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    pairs[vector / 4 * 16 + 4 * word + vector % 4] =
        // NOLINTNEXTLINE(bugprone-implicit-widening-of-multiplication-result): registers.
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
      merge_vector<T, kDim>(params, head, threadIdx.x % kHeadVectors,
                            shared_address(&memory) + threadIdx.x * sizeof(uint4));
    }
    if (ticket >= 0) {
      if (first_head < end_head) __syncthreads();
      const ItemWork<T, kDim, kIsFp8> work = {params, memory, params.items[ticket],
                                              static_cast<unsigned>(group)};
      work.load();
      wait_for_copies<0>();
      attend(work);
    }
    __syncthreads();
  }
}

}  // namespace sailfin::cuda
