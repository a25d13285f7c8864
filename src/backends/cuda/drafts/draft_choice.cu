// The ops of ops/draft_choice.h. The best tokens of a row are found in three steps. In the last
// two, a warp takes the best of its values again and again.
//
//   a block lists its logits that reach a bar  ->  its first warp  ->  a warp of a second kernel

#include "backends/cuda/drafts/drafts.h"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/sampling/row_scan.cuh"
#include "backends/cuda/weights/packed_weight.h"

namespace sailfin::cuda {
namespace {

static_assert(kMostCandidates == kWarpSize, "a lane holds each candidate");

constexpr int kScanWarps = 8;
/// Of a lane at once.
constexpr int kHeldValues = 16;
constexpr int kPartTokens = kScanWarps * kWarpSize * kHeldValues;
constexpr int kGateThreads = 128;

struct TopParams {
  TopTokensArgs args;
  /// [rows][parts][args.count]
  Ranked* leaders;
  int parts;
};

int parts_of(const TopTokensArgs& args) {
  return static_cast<int>(ceil_div(args.logits.count, kPartTokens));
}

__device__ __forceinline__ int lane() { return threadIdx.x % kWarpSize; }

__device__ __forceinline__ Ranked best_in_warp(Ranked own) {
  const auto high = static_cast<unsigned>(own >> 32);
  const unsigned best = __reduce_max_sync(kAllLanes, high);
  return Ranked{best} << 32 |
         __reduce_max_sync(kAllLanes, high == best ? static_cast<unsigned>(own) : 0U);
}

/// Gives lane i the best but i of all lanes' values, for i below `count`, and zero to the others.
template <int kValues>
__device__ __forceinline__ Ranked take_best(Ranked (&values)[kValues], int count) {
  Ranked taken = 0;
  for (int place = 0; place < count; ++place) {
    Ranked own = 0;
#pragma unroll
    for (const Ranked value : values) own = max(own, value);
    const Ranked best = best_in_warp(own);
    if (lane() == place) taken = best;
#pragma unroll
    for (Ranked& value : values) value = value == best ? 0 : value;
  }
  return taken;
}

/// The same for a list of any length, of which a lane holds `kLoads` at a time.
template <int kLoads>
__device__ __forceinline__ Ranked take_best_of(const Ranked* list, int length, int count) {
  Ranked values[kLoads + 1] = {};
  for (int first = 0; first < length; first += kLoads * kWarpSize) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int index = first + i * kWarpSize + lane();
      values[i] = index < length ? list[index] : 0;
    }
    const Ranked taken = take_best(values, count);
    values[kLoads] = taken;
  }
  return values[kLoads];
}

/// Of the `count` best among the lanes' own.
__device__ __forceinline__ Ranked lowest_of_best(Ranked own, int count) {
  int better = 0;
#pragma unroll
  for (int other = 0; other < kWarpSize; ++other) {
    better += __shfl_sync(kAllLanes, own, other) > own ? 1 : 0;
  }
  return ~best_in_warp(better < count ? ~own : 0);
}

__global__ void __launch_bounds__(kScanWarps* kWarpSize)
    scan_logits(const __grid_constant__ TopParams params) {
  __shared__ Ranked lane_bests[kScanWarps][kWarpSize];
  __shared__ Ranked leaders[kPartTokens];
  __shared__ int listed;
  const TopTokensArgs& args = params.args;
  const std::int64_t row = blockIdx.y;
  const float* logits = args.logits.row<float>(row);
  const auto* bias = static_cast<const float*>(args.bias.data);
  release_successor();
  wait_for_predecessor();
  Ranked values[kHeldValues];
  Ranked own = 0;
#pragma unroll
  for (int i = 0; i < kHeldValues; ++i) {
    const int wanted = blockIdx.x * kPartTokens + i * kScanWarps * kWarpSize + threadIdx.x;
    const int token = min(wanted, static_cast<int>(args.logits.count) - 1);
    const float added = bias == nullptr ? 0 : bias[row * args.bias.columns + token];
    const Ranked ranked = rank(logits[token] + added, token);
    values[i] = token == wanted ? ranked : 0;
    own = max(own, values[i]);
  }
  lane_bests[threadIdx.x / kWarpSize][lane()] = own;
  if (threadIdx.x == 0) listed = 0;
  __syncthreads();
  for (const auto& bests : lane_bests) own = max(own, bests[lane()]);
  const Ranked bar = max(lowest_of_best(own, args.count), Ranked{1});
#pragma unroll
  for (const Ranked value : values) {
    if (value >= bar) leaders[atomicAdd(&listed, 1)] = value;
  }
  __syncthreads();
  if (threadIdx.x >= kWarpSize) return;
  const Ranked best = take_best_of<2>(leaders, listed, args.count);
  if (lane() < args.count) {
    params.leaders[(row * params.parts + blockIdx.x) * args.count + lane()] = best;
  }
}

__global__ void __launch_bounds__(kWarpSize)
    merge_leaders(const __grid_constant__ TopParams params) {
  const TopTokensArgs& args = params.args;
  const int length = params.parts * args.count;
  release_successor();
  wait_for_predecessor();
  const Ranked best =
      take_best_of<8>(params.leaders + std::int64_t{blockIdx.x} * length, length, args.count);
  if (lane() >= args.count) return;
  const int column = token_of(best);
  const int index = blockIdx.x * args.count + lane();
  args.tokens[index] = column + (args.token_offsets == nullptr ? 0 : args.token_offsets[column]);
  if (args.scores != nullptr) args.scores[index] = value_of(best);
}

struct SelectParams {
  SelectDraftsArgs args;
  const uint4* predecessors;
  const uint4* successors;
};

/// A block walks one block of rows, with a warp for each candidate.
template <typename T>
__global__ void __launch_bounds__(kMostCandidates* kWarpSize)
    select_drafts(const __grid_constant__ SelectParams params) {
  // Rows take turns, so that one barrier for each is enough.
  __shared__ Ranked totals[2][kMostCandidates];
  const SelectDraftsArgs& args = params.args;
  const TopTokensArgs& candidates = args.candidates;
  const int warp = threadIdx.x / kWarpSize;
  const std::int64_t vectors = args.hidden.columns / kVectorSize;
  release_successor();
  wait_for_predecessor();
  int previous = args.anchors[blockIdx.x];
  for (int index = args.first_row; index < args.block_rows; ++index) {
    const int row = blockIdx.x * args.block_rows + index;
    const int token = candidates.tokens[row * candidates.count + warp];
    const float score = candidates.scores[row * candidates.count + warp];
    float sum = 0;
    for (int vector = lane(); vector < vectors; vector += kWarpSize) {
      const Floats before = unpack<T>(params.predecessors[previous * vectors + vector]);
      const Floats after = unpack<T>(params.successors[token * vectors + vector]);
      const Floats hidden =
          unpack<T>(static_cast<const uint4*>(args.hidden.data)[row * vectors + vector]);
      for (int i = 0; i < kVectorSize; ++i) sum += before.at[i] * hidden.at[i] * after.at[i];
    }
    sum = sum_lanes(sum);
    Ranked* const own = totals[index % 2];
    if (lane() == 0) own[warp] = rank(score + sum, token);
    __syncthreads();
    previous = token_of(best_in_warp(lane() < candidates.count ? own[lane()] : 0));
    if (threadIdx.x == 0) args.drafts[row] = previous;
  }
}

template <typename T>
__global__ void __launch_bounds__(kGateThreads)
    gate_markov(const __grid_constant__ GateMarkovArgs args) {
  release_successor();
  wait_for_predecessor();
  for (int column = threadIdx.x; column < args.state.columns; column += kGateThreads) {
    gate_markov_value<T>(args, blockIdx.x, column);
  }
}

const uint4* rows_of(const Weight* table) {
  return static_cast<const uint4*>(static_cast<const PackedWeight*>(table)->matrix().data);
}

}  // namespace

std::size_t top_tokens_scratch_bytes(const TopTokensArgs& args) {
  return sizeof(Ranked) * args.logits.matrix.rows * parts_of(args) * args.count;
}

void launch_top_tokens(const Queue& queue, const TopTokensArgs& args, std::byte* scratch) {
  const auto rows = static_cast<unsigned>(args.logits.matrix.rows);
  if (rows == 0) return;
  const TopParams params = {args, reinterpret_cast<Ranked*>(scratch), parts_of(args)};
  launch(queue, scan_logits,
         {.blocks = static_cast<unsigned>(params.parts),
          .threads = kScanWarps * kWarpSize,
          .layers = rows},
         params);
  launch(queue, merge_leaders, {rows, kWarpSize}, params);
}

void launch_select_drafts(const Queue& queue, const SelectDraftsArgs& args) {
  const auto blocks = static_cast<unsigned>(args.hidden.rows / args.block_rows);
  const unsigned threads = args.candidates.count * kWarpSize;
  with_element(args.hidden.type, [&]<typename T>() {
    launch(queue, select_drafts<T>, {blocks, threads},
           SelectParams{args, rows_of(args.predecessors), rows_of(args.successors)});
  });
}

void launch_gate_markov(const Queue& queue, const GateMarkovArgs& args) {
  with_element(args.state.type, [&]<typename T>() {
    launch(queue, gate_markov<T>, {static_cast<unsigned>(args.state.rows), kGateThreads}, args);
  });
}

}  // namespace sailfin::cuda
