// slice_attention.cuh on wgmma. A warpgroup takes 64 queries at a time, and each of its warps
// gathers its own 16 a turn ahead. One block of keys needs no running softmax, so the queries and
// scores are done with before the output begins, and four warpgroups fit a multiprocessor. They
// fill each other's gaps without taking turns.

#include "backends/cuda/attention/hopper_weights.cuh"
#include "backends/cuda/ptx/wgmma.cuh"
#include "backends/cuda/sparse/slice_attention.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kResidentBlocks = 2;
constexpr int kTurnQueries = 16 * kItemWarps;

template <int kDim>
struct SliceMemory {
  ItemMemory<kDim> item;
  std::byte queries[kItemWarps][16 * HeadLayout<kDim>::kTokenBytes];
};

/// One warp starts to copy the 16 queries from `first` on, if there are any.
template <typename T, int kDim, bool kIsFp8>
__device__ __forceinline__ void fetch_queries(const ItemWork<T, kDim, kIsFp8>& work, int first,
                                              SharedAddress buffer) {
  using Layout = HeadLayout<kDim>;
  const unsigned lane = threadIdx.x % kWarpSize;
  // Eight lanes share a row, so that a lane's places differ by constants.
  const SharedAddress target = buffer + Layout::offset(lane / 8, lane % 8);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int index = first + 4 * i + lane / 8;
    const uint4* head = work.head_of(index) + lane % 8;
#pragma unroll
    for (int part = 0; part < kDim / 64; ++part) {
      copy_async((target ^ Layout::offset(i % 2 * 4, 0)) + Layout::offset(i / 2 * 8, 8 * part),
                 head + std::ptrdiff_t{8} * part, index < work.query_count());
    }
  }
  commit_copies();
}

template <typename T, int kDim, bool kIsFp8>
__device__ __forceinline__ void attend_item(const ItemWork<T, kDim, kIsFp8>& work,
                                            SliceMemory<kDim>& memory) {
  using Layout = HeadLayout<kDim>;
  const int warp = uniform_warp_index();
  const unsigned lane = threadIdx.x % kWarpSize;
  const SharedAddress buffer = shared_address(memory.queries[warp]);
  const std::uint64_t keys =
      describe_operand(shared_address(memory.item.keys), Layout::kOctetBytes);
  const std::uint64_t values =
      describe_operand(shared_address(memory.item.values), Layout::kOctetBytes, Layout::kAtomBytes);
  fence_async_proxy();
  __syncthreads();
  fetch_queries(work, 16 * warp, buffer);

#pragma unroll 1
  for (int first = 16 * warp; first - warp % 4 * 16 < work.query_count(); first += kTurnQueries) {
    wait_for_copies<0>();
    __syncwarp();
    std::uint32_t queries[kDim / 16][4];
    const SharedAddress row = buffer + Layout::offset(lane % 16, lane / 16);
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      load_matrices(queries[step], (row ^ step % 4 * 32) + step / 4 * Layout::kAtomBytes);
      CacheScaling<T, kIsFp8>::lift_queries(queries[step]);
    }
    __syncwarp();
    fetch_queries(work, first + kTurnQueries, buffer);

    float scores[kLargestSparseBlock / 2];
    begin_products();
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      wgmma<T, 0>(scores, queries[step],
                  advance_operand(keys, step / 4 * Layout::kAtomBytes + step % 4 * 32), step > 0);
    }
    commit_products();
    const int own = first + lane / 4;
    const VisibleKeys visible = work.visible_keys(own);
    const bool needs_mask =
        __any_sync(kAllLanes, min(visible.end[0], visible.end[1]) < kLargestSparseBlock);
    wait_for_products<0>();
    pin_registers(scores);

    if (needs_mask) mask_scores(scores, 0, visible);
    OnlineSoftmax<T, kDim, kIsFp8> softmax(work.params.args.cache);
    softmax.weigh(scores);
    std::uint32_t weights[kLargestSparseBlock / 16][4];
#pragma unroll
    for (int step = 0; step < kLargestSparseBlock / 16; ++step) {
      // NOLINTNEXTLINE(bugprone-implicit-widening-of-multiplication-result): registers.
      pack_weights<T>(&scores[8 * step], weights[step]);
      pin_registers(weights[step]);
    }

    // The output takes the registers of the scores, or the compiler would keep both.
    auto& output = sums_of<kDim>(scores);
    issue_weighted_values<T, Layout>(output, weights, values, false);
    wait_for_products<0>();
    pin_registers(output);
    work.store(own, softmax, output);
  }
  wait_for_copies<0>();
}

template <typename T, int kDim, bool kIsFp8>
__global__ void __launch_bounds__(kItemThreads, kResidentBlocks)
    hopper_slice(const __grid_constant__ SliceParams params) {
  extern __shared__ __align__(kSwizzleAtomBytes) std::byte slice_shared[];
  auto& memory = *reinterpret_cast<SliceMemory<kDim>*>(slice_shared);
  walk_slice<T, kDim, kIsFp8>(params, memory.item,
                              [&](const auto& work) { attend_item(work, memory); });
}

}  // namespace

void launch_hopper_slice(const Queue& queue, const SliceParams& params) {
  const unsigned blocks = kResidentBlocks * queue.gpu.multiprocessors;
  with_head<128>(params.args, [&]<typename T, int kDim, bool kIsFp8>() {
    launch(queue, hopper_slice<T, kDim, kIsFp8>, {blocks, kItemThreads, sizeof(SliceMemory<kDim>)},
           params);
  });
}

}  // namespace sailfin::cuda
