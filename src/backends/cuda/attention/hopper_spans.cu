// Attention for decodes of several rows, on wgmma. A block walks its share of the plan
// (attention_plan.h), in rounds of 128 or 256 keys. All of a unit's queries, 32 or 64 at most, are
// the columns of both products, so each key and value leaves shared memory once and is widened
// once:
//
//   scores[key][query]  = keys[key][dim]   * queries[dim][query]    warp w: keys 16 w to 16 w + 15
//   output[dim][query] += values[dim][key] * weights[key][query]    warp w: dims 16 w to 16 w + 15
//
// Between the two, the eight warps share each query's largest score, and then the weights. So no
// two of them hold the same sum, and a unit ends without a merge. Warp 8 copies keys and values,
// and warps 9 and 10 gather queries. hopper_span_merge.cuh says how cut units end.
//
// Wide heads have at most 32 queries, and a warp also takes its dims of their second half.

#include <cmath>
#include <cstdint>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/cache_operands.cuh"
#include "backends/cuda/attention/hopper_span_loaders.cuh"
#include "backends/cuda/attention/hopper_span_merge.cuh"
#include "backends/cuda/ptx/wgmma.cuh"

namespace sailfin::cuda {
namespace spans {
namespace {

constexpr int kThreads = kComputeThreads + kWarpgroupSize;

/// One warp's work on one piece. A thread has sums for two queries in each octet, its columns.
template <typename T, int kDim, bool kIsFp8, int kQueries>
class SpanAttention {
  using Memory = SpanMemory<kDim, kIsFp8, kQueries>;
  using Operands = CacheOperands<T, kDim, kIsFp8>;
  using Scaling = CacheScaling<T, kIsFp8>;
  static constexpr int kTileBytes = kKeyTile * Memory::Layout::kTokenBytes;
  static constexpr int kSums = kQueries / 2;
  static constexpr int kColumns = kQueries / 4;
  /// Each lane also keeps the softmax's state for one query in every 32.
  static constexpr int kKept = kQueries / kWarpSize;
  using Sums = float[kSums];
  /// A warp has 16 dims of each part of a head.
  static constexpr int kPartDims = 16 * kComputeWarps;
  static constexpr int kParts = ceil_div(kDim, kPartDims);
  /// The warp's dims of each tile of a stage.
  using Values = std::uint32_t[kParts][kComputeWarps][4];

 public:
  __device__ __forceinline__ SpanAttention(const DecodeParams& params, Memory& memory,
                                           const Piece& piece, int warp)
      : params_(params),
        memory_(memory),
        warp_(warp),
        piece_(piece),
        end_key_(true_end_key(params.args, piece_.keys)) {
#pragma unroll
    for (float& origin : origins_) origin = kLowestScore;
  }

  /// `parity` is that of the barrier of the piece's queries.
  __device__ __forceinline__ void run(RingCursor& ring, int parity) {
    int key = first_stage_key(piece_);
    if constexpr (Memory::kRoundStages == 2) {
#pragma unroll 1
      for (; key + kStageKeys < piece_.keys.end_key; key += 2 * kStageKeys) {
        attend<2>(key, ring, parity);
      }
    }
#pragma unroll 1
    for (; key < piece_.keys.end_key; key += kStageKeys) attend<1>(key, ring, parity);

    if (piece_.place.count == 1) {
      store_output();
    } else {
      store_partials();
    }
    sync_compute_warps();
  }

 private:
  static __device__ int lane() { return threadIdx.x % kWarpSize; }
  static __device__ constexpr int column_of(int sum) { return sum / 4 * 2 + sum % 2; }
  static __device__ constexpr int sum_of(int column, int half) {
    return column / 2 * 4 + 2 * half + column % 2;
  }
  static __device__ int query_of(int column) {
    return column / 2 * kOctetQueries + lane() % 4 * 2 + column % 2;
  }
  /// A narrow head leaves the second warpgroup only its scores.
  __device__ bool has_dims() const { return kDim >= kPartDims || 16 * warp_ < kDim; }

  static __device__ __forceinline__ void release(std::uint64_t& barrier) {
    __syncwarp();
    if (lane() == 0) arrive(shared_address(&barrier));
  }

  /// Queues a product of `operands` in registers with rows of Layout in shared memory.
  template <typename Layout, int kSteps>
  static __device__ __forceinline__ void issue(Sums& sums, std::uint32_t (&operands)[kSteps][4],
                                               const std::byte* rows, bool accumulates) {
    const std::uint64_t start = describe_operand(shared_address(rows), Layout::kOctetBytes);
#pragma unroll
    for (auto& operand : operands) pin_registers(operand);
    begin_products();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      wgmma<T, 0>(sums, operands[step],
                  advance_operand(start, step / 4 * Layout::kAtomBytes + step % 4 * 32),
                  accumulates || step > 0);
    }
    commit_products();
  }

  /// One round: kStages stages of keys from `key` on.
  template <int kStages>
  __device__ __forceinline__ void attend(int key, RingCursor& ring, int parity) {
    Sums scores[kStages];
    Values values[kStages];
#pragma unroll
    for (int i = 0; i < kStages; ++i) {
      wait_for_phase(shared_address(&memory_.full[ring.stage]), ring.parity);
      const SharedAddress stage = shared_address(memory_.stages[ring.stage]);
      std::uint32_t keys[Operands::kSteps][4];
      load_keys(stage + warp_ * kTileBytes, keys);
      if (i == 0) wait_for_phase(shared_address(&memory_.queries_full), parity);
      issue<HeadLayout<kDim>>(scores[i], keys, memory_.queries, false);
      if constexpr (Memory::kStagePlanes == 2) load_values(stage + Memory::kPlaneBytes, values[i]);
      release(memory_.empty[ring.stage]);
      ring.advance(Memory::kStages);
    }
    wait_for_products<0>();
#pragma unroll
    for (int i = 0; i < kStages; ++i) {
      pin_registers(scores[i]);
      mask_scores(key + i * kStageKeys + warp_ * kKeyTile, scores[i]);
    }
    if (key + kStages * kStageKeys >= piece_.keys.end_key) release(memory_.queries_empty);
    weigh(scores);
    if constexpr (Memory::kStagePlanes == 1) {
      wait_for_phase(shared_address(&memory_.full[ring.stage]), ring.parity);
      load_values(shared_address(memory_.stages[ring.stage]), values[0]);
      release(memory_.empty[ring.stage]);
      ring.advance(Memory::kStages);
    }
    if (!has_dims()) return;
#pragma unroll
    for (int i = 0; !kIsFp8 && i < kStages; ++i) {
      const int real_keys = end_key_ - key - i * kStageKeys;
      if (real_keys < kStageKeys) clear_values(real_keys, values[i]);
    }
#pragma unroll
    for (Sums& sums : output_) pin_registers(sums);
#pragma unroll
    for (int i = 0; i < kStages * kParts; ++i) {
      issue<WeightLayout>(output_[i % kParts], values[i / kParts][i % kParts],
                          memory_.weights[i / kParts], true);
    }
    wait_for_products<0>();
#pragma unroll
    for (Sums& sums : output_) pin_registers(sums);
  }

  static __device__ __forceinline__ void load_keys(SharedAddress tile,
                                                   std::uint32_t (&keys)[Operands::kSteps][4]) {
#pragma unroll
    for (int load = 0; load < Operands::kLoads; ++load) {
      std::uint32_t loaded[4];
      Operands::load_keys(loaded, tile, load);
#pragma unroll
      for (int part = 0; part < Operands::kParts; ++part) {
        Operands::widen(keys[part * Operands::kLoads + load], loaded, part, load + part == 0);
      }
    }
  }

  __device__ __forceinline__ void load_values(SharedAddress plane, Values& values) const {
#pragma unroll
    for (int tile = 0; tile < kComputeWarps; ++tile) {
      std::uint32_t loaded[4];
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const int step = warp_ + part * kComputeWarps;
        // A load of codes brings both parts.
        if (part == 0 || !kIsFp8)
          Operands::load_values(loaded, plane + tile * kTileBytes, step % Operands::kLoads);
        Operands::widen(values[part][tile], loaded, kParts == 1 ? step / Operands::kLoads : part,
                        false);
      }
    }
  }

  /// Queries are ordered by row, so those that see a key are a range, found without a division.
  __device__ __forceinline__ void mask_scores(int first_key, Sums& scores) const {
    const int window = params_.args.shape.window;
    const int position = piece_.keys.position;
    if (first_key >= first_visible_key(window, position + piece_.keys.rows - 1) &&
        first_key + kKeyTile <= min(position + 1, end_key_)) {
      return;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int key = first_key + lane() / 4 + 8 * half;
      const int first_row = key - position;
      const int rows = piece_.keys.rows;
      const int end_row = key >= end_key_ ? 0 : (window > 0 ? min(first_row + window, rows) : rows);
      const int first =
          params_.args.shape.sees_whole_span ? 0 : max(first_row, 0) * piece_.bundle.heads;
      const int end = max(end_row, 0) * piece_.bundle.heads;
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        if (query_of(column) < first || query_of(column) >= end) {
          scores[sum_of(column, half)] = -INFINITY;
        }
      }
    }
  }

  /// Unwritten values may be NaN, which a weight of zero would not remove.
  static __device__ __forceinline__ void clear_values(int real_keys, Values& values) {
#pragma unroll
    for (int i = 0; i < 4 * kComputeWarps; ++i) {
      const int left = real_keys - i / 2 * 8 - lane() % 4 * 2;
#pragma unroll
      for (auto& part : values) part[i / 4][i % 4] &= left > 1 ? ~0U : (left > 0 ? 0xFFFF : 0);
    }
  }

  /// Combines each query's `numbers` over the block. A lane keeps one column in every eight, and
  /// at each step it gives away the half of its numbers that it will not keep.
  template <typename Combine>
  __device__ __forceinline__ void combine(float (&numbers)[kColumns], float (&kept)[kKept],
                                          const Combine& both) const {
#pragma unroll
    for (int first = 0; first < kColumns; first += 8) {
#pragma unroll
      for (int half = 4; half > 0; half /= 2) {
        const bool keeps_upper = (lane() & 4 * half) != 0;
#pragma unroll
        for (int i = first; i < first + half; ++i) {
          const float given = keeps_upper ? numbers[i] : numbers[i + half];
          numbers[i] = both(keeps_upper ? numbers[i + half] : numbers[i],
                            __shfl_xor_sync(kAllLanes, given, 4 * half));
        }
      }
      memory_.exchange[warp_][4 * first + lane()] = numbers[first];
    }
    sync_compute_warps();
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      kept[i] = memory_.exchange[0][kWarpSize * i + lane()];
#pragma unroll
      for (int warp = 1; warp < kComputeWarps; ++warp) {
        kept[i] = both(kept[i], memory_.exchange[warp][kWarpSize * i + lane()]);
      }
    }
  }

  /// Gives each of the thread's columns its number, from the lane that keeps it.
  static __device__ __forceinline__ void spread(const float (&kept)[kKept],
                                                float (&numbers)[kColumns]) {
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      numbers[column] = __shfl_sync(kAllLanes, kept[column / 8], column % 8 * 4 + lane() % 4);
    }
  }

  /// Turns the scores into weights in shared memory.
  template <int kStages>
  __device__ __forceinline__ void weigh(Sums (&scores)[kStages]) {
    const float scale = kScoreScale<kDim> * Scaling::score_factor(params_.args.cache);
    float numbers[kColumns];
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      numbers[column] = scores[0][sum_of(column, 0)];
#pragma unroll
      for (int i = 1; i < 2 * kStages; ++i) {
        numbers[column] = fmaxf(numbers[column], scores[i / 2][sum_of(column, i % 2)]);
      }
    }
    float corrections[kKept];
    combine(numbers, corrections, [](float a, float b) { return fmaxf(a, b); });
    bool has_risen = false;
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      const float next = fmaxf(origins_[i], fmaf(corrections[i], scale, -Scaling::kLiftBits));
      has_risen |= next > origins_[i] && origins_[i] != kLowestScore;
      corrections[i] = fast_exp2(origins_[i] - next);
      origins_[i] = next;
    }

    if (__any_sync(kAllLanes, has_risen)) {
      spread(corrections, numbers);
      scale_output(numbers);
#pragma unroll
      for (int column = 0; column < kColumns; ++column) totals_[column] *= numbers[column];
    }

    spread(origins_, numbers);
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      Sums& weights = scores[stage];
#pragma unroll
      for (int i = 0; i < kSums; ++i) {
        weights[i] = fast_exp2(fmaf(weights[i], scale, -numbers[column_of(i)]));
        totals_[column_of(i)] += weights[i];
      }
#pragma unroll
      for (int first = 0; first < kQueries; first += 16) {
        std::uint32_t matrices[4];
        pack_weights<T>(&weights[first / 2], matrices);
        const int offset =
            WeightLayout::offset(first + lane() / 16 * 8 + lane() % 8, 2 * warp_ + lane() / 8 % 2);
        store_matrices_transposed(shared_address(memory_.weights[stage]) + offset, matrices);
      }
    }
    fence_async_proxy();
    sync_compute_warps();
  }

  __device__ __forceinline__ void scale_output(const float (&factors)[kColumns]) {
#pragma unroll
    for (int i = 0; i < kParts * kSums; ++i)
      output_[i / kSums][i % kSums] *= factors[column_of(i % kSums)];
  }

  __device__ __forceinline__ void add_up_totals(float (&totals)[kKept]) {
    combine(totals_, totals, [](float a, float b) { return a + b; });
  }

  __device__ __forceinline__ void store_output() {
    const AttentionArgs& args = params_.args;
    float kept[kKept];
    add_up_totals(kept);
    if (!has_dims()) return;
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      const int query = query_of(8 * i + lane() / 4);
      float total = kept[i];
      kept[i] = output_factor<T, kDim, kIsFp8>(args, origins_[i], total,
                                               [&] { return head_of_query(piece_.bundle, query); });
      if (params_.scratch.log_sums == nullptr || warp_ > 0 || query >= piece_.queries()) continue;
      log_sum_of<kDim>(args, params_.scratch, head_in<T, kDim>(args.output, piece_.bundle, query)) =
          log_sum(origins_[i], total);
    }
    float factors[kColumns];
    spread(kept, factors);
    scale_output(factors);
#pragma unroll
    for (int first = 0; first < kQueries; first += kOctetQueries) {
      if (first >= piece_.queries()) break;
      const int query = first + lane() / 4;
      auto* pairs =
          reinterpret_cast<std::uint32_t*>(head_in<T, kDim>(args.output, piece_.bundle, query));
#pragma unroll
      for (int i = 0; i < 2 * kParts; ++i) {
        const int part = i / 2;
        const int half = i % 2;
        const float* sums = &output_[part][first / 2 + 2 * half];
        const std::uint32_t pair = transpose_matrix(pack<T>(sums[0], sums[1]));
        if (query < piece_.queries())
          pairs[part * kPartDims / 2 + 8 * warp_ + 4 * half + lane() % 4] = pair;
      }
    }
  }

  __device__ __forceinline__ void store_partials() {
    float* const slots = slot_of<kDim, kQueries>(params_, piece_, piece_.place.index, 0);
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      const int query = query_of(column_of(i));
      if (!has_dims() || query >= piece_.queries()) continue;
      const int place = query * slot_floats(kDim) + 16 * warp_ + 8 * half_of(i) + lane() / 4;
#pragma unroll
      for (int part = 0; part < kParts; ++part) slots[place + part * kPartDims] = output_[part][i];
    }
    float totals[kKept];
    add_up_totals(totals);
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      const int query = query_of(8 * i + lane() / 4);
      if (warp_ > 0 || query >= piece_.queries()) continue;
      *reinterpret_cast<float2*>(slot_at<kDim>(slots, query) + kDim) = {origins_[i], totals[i]};
    }
  }

  const DecodeParams& params_;
  Memory& memory_;
  int warp_;
  const Piece& piece_;
  /// The true one.
  int end_key_;
  Sums output_[kParts] = {};
  /// The sums of this thread's weights.
  float totals_[kColumns] = {};
  /// The scaled scores whose weight is one.
  float origins_[kKept];
};

template <typename T, int kDim, bool kIsFp8, int kQueries>
__global__ void __launch_bounds__(kThreads, 1)
    hopper_spans(const __grid_constant__ SpanParams params) {
  using Memory = SpanMemory<kDim, kIsFp8, kQueries>;
  extern __shared__ __align__(kSwizzleAtomBytes) std::byte span_shared[];
  Memory& memory = *reinterpret_cast<Memory*>(span_shared);
  const AttentionArgs& args = params.args;
  const BlockShare work(args.plan);
  const DecodeShare& share = work.share;
  release_successor();
  if (threadIdx.x < Memory::kStages) {
    init_barrier(shared_address(&memory.full[threadIdx.x]), 1);
    init_barrier(shared_address(&memory.empty[threadIdx.x]), kComputeWarps);
    if (threadIdx.x == 0) {
      init_barrier(shared_address(&memory.piece_full), 1);
      init_barrier(shared_address(&memory.queries_full), kQueries);
      init_barrier(shared_address(&memory.queries_empty), kComputeWarps);
    }
    publish_barriers();
  }
  __syncthreads();

  const int warp = uniform_warp_index();
  if (warp >= kComputeWarps) {
    shrink_registers<88>();
    const int first_query = (warp - kComputeWarps - 1) * kWarpSize;
    if (warp == kComputeWarps) {
      load_keys(args, work, memory);
      if (blockIdx.x == 0) wait_for_predecessor();
    } else if (first_query < kQueries) {
      load_queries<T, kDim, kIsFp8>(args, work, memory, first_query);
    }
  } else {
    grow_registers<208>();
    RingCursor ring;
    Piece piece = {};
    for (int unit = share.first_unit; unit <= share.last_unit; ++unit) {
      const int parity = (unit - share.first_unit) & 1;
      wait_for_phase(shared_address(&memory.piece_full), parity);
      piece = memory.piece;
      SpanAttention<T, kDim, kIsFp8, kQueries>(params, memory, piece, warp).run(ring, parity);
      if (piece.place.count > 1 && threadIdx.x == kCountingThread) {
        memory.tickets[unit == share.last_unit] = count_arrival(params.arrivals_of(piece.place));
      }
    }
    // Only the last and the first unit can be cut.
#pragma unroll 1
    for (bool is_last = true;; is_last = false) {
      merge_if_late<T, kDim, kIsFp8, kQueries>(params, piece, memory.tickets[is_last]);
      if (!is_last || share.first_unit >= share.last_unit) break;
      piece = work.piece(args, share.first_unit);
    }
  }
}

}  // namespace
}  // namespace spans

void launch_hopper_spans(const Queue& queue, const AttentionArgs& args,
                         const AttentionScratch& scratch) {
  const AttentionPlanner planner(queue.gpu, *queue.tuning, args.shape);
  const unsigned blocks = planner.decode_grid(args.step).blocks;
  const spans::SpanParams params = {{args, scratch, planner.partial_slots(args.step)},
                                    !queue.is_contended && queue.gpu.sharers == 1};
  with_head(args, [&]<typename T, int kDim, bool kIsFp8>() {
    const auto launch_for = [&]<int kQueries>() {
      launch(queue, spans::hopper_spans<T, kDim, kIsFp8, kQueries>,
             {blocks, spans::kThreads, sizeof(spans::SpanMemory<kDim, kIsFp8, kQueries>)}, params);
    };
    if (params.partial_slots <= kSpanQueries / 2) {
      launch_for.template operator()<kSpanQueries / 2>();
    } else {
      launch_for.template operator()<halved_if_wide(kSpanQueries, kDim)>();
    }
  });
}

}  // namespace sailfin::cuda
