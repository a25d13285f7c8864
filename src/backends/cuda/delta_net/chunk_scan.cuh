#pragma once

// The serial part of chunked Gated DeltaNet. In a chunk, let c be the running sum of the decays'
// logarithms, and D[i][j] = exp(c[i] - c[j]) for j <= i. chunk_preparation.cu leaves
//
//   T = (I + strictly lower part of diag(beta) (K K^T . D))^-1 diag(beta)      P = Q K^T . D
//
// A block keeps one head's matrix S in registers, and walks the chunks of one span:
//
//   U = T (V - diag(exp c) K S)
//   O = diag(exp c) Q S + P U
//   S = exp(c[last]) S + K^T diag(exp(c[last] - c)) U
//
// It computes the transposes, so each left operand is an earlier result in the warp's own
// registers, and each right one is a tile. O goes through shared memory, and is normed, gated and
// stored during the first products of the next chunk.
//
// `Products` is the tensor cores' part. multiply<kSummed>(sums, left, tile, first_step,
// accumulates) may return before the sums are ready, and wait<kPending>() waits for all but so many
// calls. With kHasHelpers, a second set of threads loads the tiles and finishes the output.

#include <algorithm>

#include "backends/cuda/delta_net/chunk_tiles.cuh"
#include "backends/cuda/plans/attention_plan.h"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/hopper.cuh"

namespace sailfin::cuda::delta {

/// What a product sums over in its tile.
enum class Summed { kColumns, kLowerColumns, kRows };

template <int kStages>
struct ScanMemory {
  struct Stage {
    std::byte queries[kTileBytes];
    std::byte keys[kTileBytes];
    std::byte values[kTileBytes];
    std::byte mixes[kTileBytes];
    /// From the chunk's start, and to its end.
    float4 decays[kChunkRows];
  };

  Stage stages[kStages];
  std::byte outputs[2][kTileBytes];
};

enum class Role { kMultiplier, kHelper, kBoth };

template <typename Products>
inline constexpr int kScanThreads = Products::kHasHelpers ? 2 * kMatrixThreads : kMatrixThreads;

template <typename T, typename Products, Role kRole>
class HeadScan {
  static constexpr bool kMultiplies = kRole != Role::kHelper;
  static constexpr bool kHelps = kRole != Role::kMultiplier;
  static constexpr int kStages = Products::kStages;
  using Memory = ScanMemory<kStages>;
  using Stage = typename Memory::Stage;
  using ChunkSums = float[kChunkRows / 2];
  using ChunkOperands = Operand[kChunkSquares];
  /// A thread moves one vector of every so many rows.
  static constexpr int kRowsAtOnce = kMatrixThreads / kPartVectors;
  static constexpr int kPasses = kChunkRows / kRowsAtOnce;

 public:
  __device__ __forceinline__ HeadScan(const DeltaParams& params, Memory& memory,
                                      const StateSpan& span, int head)
      : params_(params),
        memory_(memory),
        span_(span),
        inputs_(params, head),
        position_(params.args.step.positions[span.first_row]),
        cuts_(span, position_),
        scales_(load_floats(params.args.norm.scale + own_vector() * std::ptrdiff_t{kVectorSize})) {}

  __device__ __forceinline__ void run() {
    wait_for_predecessor();
    if constexpr (kHelps) {
#pragma unroll 1
      for (int index = 0; index < kStages - 1; ++index) fetch(index);
    }
    if constexpr (kMultiplies) {
      if (span_.source == kNoState) {
        fill(matrix_, 0);
      } else {
        HeadState(params_, span_.own, inputs_.head).load(matrix_, warp());
      }
    }
    ChunkRange before;
    int index = 0;
#pragma unroll 1
    for (; before.end < span_.rows; ++index) {
      if constexpr (kStages == 1) {
        sync();
        fetch(index);
      }
      if constexpr (kHelps) {
        wait_for_copies<std::max(kStages - 2, 0)>();
        Products::publish_copies();
      }
      sync();
      const ChunkRange chunk = cuts_.chunk(index);
      if constexpr (kMultiplies) {
        take_chunk(index, chunk, before);
        if (chunk.end == cuts_.snapshot()) save(span_.snapshot, chunk.end);
      } else {
        help(index, chunk, before);
      }
      before = chunk;
    }
    sync();
    if constexpr (kHelps) store_output(index - 1, before);
    if constexpr (kMultiplies) save(span_.own, span_.rows);
    wait_for_copies<0>();
    sync();
  }

 private:
  static __device__ void sync() { sync_named(1, kScanThreads<Products>); }
  static __device__ int own_thread() { return threadIdx.x % kMatrixThreads; }
  static __device__ int own_vector() { return threadIdx.x % kPartVectors; }
  static __device__ int own_row(int pass) {
    return own_thread() / kPartVectors + pass * kRowsAtOnce;
  }
  static __device__ int own_offset(int pass) {
    return Tile::offset(own_row(0), own_vector()) + pass * kRowsAtOnce * Tile::kTokenBytes;
  }
  __device__ Stage& stage_of(unsigned index) const { return memory_.stages[index % kStages]; }

  /// Rows past the chunk's end become zeros. Each call is one group of copies.
  __device__ __forceinline__ void fetch(int index) const {
    const ChunkRange chunk = cuts_.chunk(index);
    Stage& stage = stage_of(index);
    const int first = span_.first_row + chunk.begin;
    const int row = first + own_row(0);
    const uint4* keys =
        scratch_row<ChunkScratch::kKeyRowBytes>(params_, params_.keys, inputs_.key_head, row);
    const uint4* mixes =
        scratch_row<ChunkScratch::kMixRowBytes>(params_, params_.mixes, inputs_.head, row);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const auto copy = [&](const std::byte* tile, const void* source) {
        copy_async(shared_address(tile) + own_offset(pass),
                   static_cast<const uint4*>(source) + own_vector(), own_row(pass) < chunk.rows());
      };
      const int skipped = pass * kRowsAtOnce;
      const std::ptrdiff_t vectors = std::ptrdiff_t{skipped} * kPartVectors;
      copy(stage.queries, &keys[2 * vectors]);
      copy(stage.keys, &keys[2 * vectors + kPartVectors]);
      copy(stage.values, inputs_.output(row + skipped));
      copy(stage.mixes, &mixes[vectors]);
    }
    const int decayed = threadIdx.x % kChunkRows;
    copy_async_if(own_thread() < kChunkRows, shared_address(&stage.decays[decayed]),
                  scratch_row<ChunkScratch::kDecayRowBytes>(params_, params_.decays, inputs_.head,
                                                            first + decayed),
                  decayed < chunk.rows());
    commit_copies();
  }

  static __device__ __forceinline__ const float4& decays_of(const Stage& stage, int sum) {
    return stage.decays[sum / 8 * 16 + column_of_sum(sum % 8)];
  }

  template <int kSums>
  static __device__ __forceinline__ void pack_all(const float (&sums)[kSums],
                                                  Operand (&operands)[kSums / 8]) {
#pragma unroll
    for (int i = 0; i < kSums; i += 8) pack_weights<T>(&sums[i], operands[i / 8]);
  }

  __device__ __forceinline__ void take_chunk(int index, ChunkRange chunk, ChunkRange before) {
    const Stage& stage = stage_of(index);
    const SharedAddress keys = shared_address(stage.keys);
    const SharedAddress mixes = shared_address(stage.mixes);
    Operand matrix[kHeadSquares];
    ChunkSums changes;
    ChunkSums output;
    pack_all(matrix_, matrix);
    Products::template multiply<Summed::kColumns>(changes, matrix, keys, 0, false);
    Products::template multiply<Summed::kColumns>(output, matrix, shared_address(stage.queries), 0,
                                                  false);
    if constexpr (kHelps) help(index, chunk, before);

    Products::template wait<0>();
    pin_registers(changes);
    pin_registers(output);
    ChunkOperands operands;
#pragma unroll
    for (int step = 0; step < kChunkSquares; ++step) {
      Operand values;
      load_matrices_transposed(values, shared_address(stage.values) + across_first(step, warp()));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int sum = 8 * step + 2 * i;
        const float2 pair = unpack<T>(values[i]);
        operands[step][i] = pack<T>(fmaf(-decays_of(stage, sum).x, changes[sum], pair.x),
                                    fmaf(-decays_of(stage, sum + 1).x, changes[sum + 1], pair.y));
      }
    }
    Products::template multiply<Summed::kLowerColumns>(changes, operands, mixes, 0, false);
    const float whole_decay = stage.decays[chunk.rows() - 1].x;
#pragma unroll
    for (float& sum : matrix_) sum *= whole_decay;
#pragma unroll
    for (int i = 0; i < kChunkRows / 2; ++i) output[i] *= decays_of(stage, i).x;

    Products::template wait<0>();
    pin_registers(changes);
    pack_all(changes, operands);
    Products::template multiply<Summed::kLowerColumns>(output, operands, mixes, kChunkSquares,
                                                       true);
    float lasting[kChunkRows / 2];
#pragma unroll
    for (int i = 0; i < kChunkRows / 2; ++i) lasting[i] = changes[i] * decays_of(stage, i).y;
    ChunkOperands lasting_operands;
    pack_all(lasting, lasting_operands);
    Products::template multiply<Summed::kRows>(matrix_, lasting_operands, keys, 0, true);

    Products::template wait<1>();
    pin_registers(output);
#pragma unroll
    for (int step = 0; step < kChunkSquares; ++step) {
      Operand square;
      pack_weights<T>(&output[std::size_t{8} * step], square);
      Products::store_transposed(memory_.outputs[index % 2], step, square);
    }
    Products::template wait<0>();
    pin_registers(matrix_);
  }

  __device__ __forceinline__ void help(int index, ChunkRange chunk, ChunkRange before) {
    if constexpr (kStages > 1) fetch(index + kStages - 1);
    store_output(index + 1, before);
    fetch_gates(chunk);
  }

  __device__ __forceinline__ void fetch_gates(ChunkRange chunk) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = span_.first_row + min(chunk.begin + own_row(pass), chunk.end - 1);
      z_[pass] = __ldcs(reinterpret_cast<const uint4*>(inputs_.z(row)) + own_vector());
    }
  }

  /// Of `index`, only the parity counts.
  __device__ __forceinline__ void store_output(int index, ChunkRange chunk) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      Floats values =
          unpack<T>(load_shared(shared_address(memory_.outputs[index % 2]) + own_offset(pass)));
      const Floats z = unpack<T>(z_[pass]);
      float squares = 0;
      for (const float value : values.at) squares = fmaf(value, value, squares);
      const float factor = norm_factor(params_.args, sum_lanes<kPartVectors>(squares));
#pragma unroll
      for (int i = 0; i < kVectorSize; ++i) {
        values.at[i] *= factor * (scales_.at[i] * output_gate(params_.args, z.at[i]));
      }
      T* const head = inputs_.output(span_.first_row + chunk.begin + own_row(pass));
      store_global_if(own_row(pass) < chunk.rows(), reinterpret_cast<uint4*>(head) + own_vector(),
                      pack<T>(values));
    }
  }

  /// After so many rows of the span.
  __device__ __forceinline__ void save(std::int32_t name, int rows) const {
    const HeadState target(params_, name, inputs_.head);
    target.store(matrix_, warp(), position_ + rows);
    if (threadIdx.x >= kTailRows * kLogRowVectors) return;
    const int row = rows - kTailRows + threadIdx.x / kLogRowVectors;
    const int vector = threadIdx.x % kLogRowVectors;
    // Nothing reads the b and a of a tail.
    uint4 tail = {};
    if (row >= 0 && vector < kParts * kPartVectors) {
      const T* channels = inputs_.channels(span_.first_row + row, vector / kPartVectors);
      tail = reinterpret_cast<const uint4*>(channels)[vector % kPartVectors];
    } else if (row < 0 && span_.source != kNoState) {
      tail = HeadState(params_, span_.own, inputs_.head)
                 .logged((row + kTailRows) * kLogRowVectors + vector);
    }
    target.logged(threadIdx.x) = tail;
  }

  const DeltaParams& params_;
  Memory& memory_;
  const StateSpan& span_;
  HeadInputs<T> inputs_;
  int position_;
  ChunkCuts cuts_;
  Floats scales_;
  /// For the output that waits in shared memory.
  uint4 z_[kPasses] = {};
  HeadMatrix matrix_;
};

template <typename T, typename Products, Role kRole>
__device__ __forceinline__ void scan_heads(const DeltaParams& params) {
  extern __shared__ __align__(1024) std::byte scan_shared[];
  auto& memory = *reinterpret_cast<ScanMemory<Products::kStages>*>(scan_shared);
  const StatePlan plan(params.args.plan);
  const int heads = params.args.shape.value_heads;
  for (int round = 0;; ++round) {
    const int item = dealt_item(round, blockIdx.x, gridDim.x);
    if (item >= plan.header.chunked_spans * heads) break;
    const StateSpan span = plan.spans[item / heads];
    HeadScan<T, Products, kRole>(params, memory, span, item % heads).run();
  }
  if (blockIdx.x == 0) wait_for_predecessor();
}

template <typename T, typename Products>
__global__ void __launch_bounds__(kScanThreads<Products>, 1)
    scan_chunks(const __grid_constant__ DeltaParams params) {
  release_successor();
  if constexpr (!Products::kHasHelpers) {
    scan_heads<T, Products, Role::kBoth>(params);
  } else if (uniform_warp_index() < kMatrixWarps) {
    grow_registers<192>();
    scan_heads<T, Products, Role::kMultiplier>(params);
  } else {
    shrink_registers<64>();
    scan_heads<T, Products, Role::kHelper>(params);
  }
}

template <template <typename> typename Products>
void launch_scan(const Queue& queue, const DeltaParams& params) {
  const unsigned blocks = queue.gpu.multiprocessors;
  with_element(params.args.qkvz.type, [&]<typename T>() {
    launch(queue, scan_chunks<T, Products<T>>,
           {blocks, kScanThreads<Products<T>>, sizeof(ScanMemory<Products<T>::kStages>)}, params);
  });
}

}  // namespace sailfin::cuda::delta
