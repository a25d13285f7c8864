// All of chunked Gated DeltaNet that needs no state (chunk_scan.cuh has the maths). Four warps take
// one chunk of one key head and of its value heads:
//
//   Q, K, V       convolved; a thread takes 8 channels of 8 rows. V waits in the op's output.
//   K K^T, Q K^T  once for the key head; a warp takes 16 rows
//   T, P, decays  for each value head
//
// A weight of zero would not hide a later row that is not finite. So such a key, value or gate
// becomes zero, and NaN goes where only later rows meet it: into their P, and into the decays to
// the chunk's end.

#include <cmath>

#include "backends/cuda/delta_net/chunk_inverse.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/hopper.cuh"

namespace sailfin::cuda {
namespace delta {
namespace {

constexpr int kWarps = kChunkSquares;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kResidentBlocks = 4;
constexpr int kThreadRows = kChunkRows * kPartVectors / kThreads;
/// A faster decay leaves nothing either, and would round away those of the other rows.
constexpr float kLeastLog2Decay = -40;

struct PreparationMemory {
  /// Later, a warp's own rows take T and P on their way out.
  std::byte queries[kTileBytes];
  /// Later, the squares of ChunkInverse, for one head and for the next.
  std::byte keys[kTileBytes];
  ChunkInverse::Diagonal diagonals[kWarps];
  // For each value head.
  float betas[kMostDeltaGroup][kChunkRows];
  /// From the chunk's start, with the row's own.
  float log2_decays[kMostDeltaGroup][kChunkRows];
  /// The first row that is not finite. The last entry is for the keys.
  int faults[kMostDeltaGroup + 1];
};
static_assert(2 * ChunkInverse::kBytes <= kTileBytes, "two sets of squares replace the keys");

__device__ __forceinline__ uint4 zero_if(bool condition, const uint4& vector) {
  const std::uint32_t mask = condition ? 0 : ~0U;
  return {vector.x & mask, vector.y & mask, vector.z & mask, vector.w & mask};
}

template <typename T>
class ChunkPreparation {
 public:
  __device__ __forceinline__ ChunkPreparation(const DeltaParams& params, PreparationMemory& memory,
                                              const StateSpan& span, ChunkRange chunk, int key_head)
      : params_(params),
        memory_(memory),
        span_(span),
        chunk_(chunk),
        key_head_(key_head),
        // The last row of squares has the most work, so it moves among an SM's schedulers.
        square_row_((uniform_warp_index() + blockIdx.x) % kWarps) {}

  __device__ __forceinline__ void run() const {
    if (threadIdx.x <= kMostDeltaGroup) memory_.faults[threadIdx.x] = kChunkRows;
    __syncthreads();
    for (int member = uniform_warp_index(); member < params_.group; member += kWarps)
      compute_gates(member);
#pragma unroll 1
    for (int part = kQuery; part <= kKey; ++part) convolve_unit_vectors(part);
#pragma unroll 1
    for (int member = 0; member < params_.group; ++member) convolve_values(member);
    __syncthreads();
    Squares key_products = {};
    Squares query_products = {};
    multiply_by_keys(key_products, query_products);
    __syncthreads();
#pragma unroll 1
    for (int member = 0; member < params_.group; ++member)
      mix(member, key_products, query_products);
  }

 private:
  /// The warp's row of them.
  using Squares = float[kChunkSquares][8];

  static __device__ int own_vector() { return threadIdx.x % kPartVectors; }
  __device__ HeadInputs<T> inputs_of(int member) const {
    return {params_, key_head_ * params_.group + member};
  }
  __device__ int step_row(int row) const { return span_.first_row + chunk_.begin + row; }

  /// Calls `take(row, values)` for each of the thread's rows, those past the chunk's end too.
  template <typename Take>
  __device__ __forceinline__ void convolve_part(const HeadInputs<T>& inputs, int part,
                                                const Take& take) const {
    const int first_row = recomputed(threadIdx.x / kPartVectors) * kThreadRows;
    const auto* source =
        reinterpret_cast<const uint4*>(inputs.channels(step_row(first_row - kTailRows), part)) +
        own_vector();
    const int stride = recomputed(params_.args.qkvz.columns / kVectorSize);
    uint4 raw[kTailRows + kThreadRows] = {};
#pragma unroll
    for (int i = 0; i < kTailRows + kThreadRows; ++i) {
      const int row = first_row - kTailRows + i;
      const int offset = i * stride;
      if (row < chunk_.rows() && (i >= kTailRows || chunk_.begin + row >= 0))
        raw[i] = source[offset];
    }
    if (chunk_.begin + first_row < kTailRows && span_.source != kNoState) {
      const HeadState state(params_, span_.own, inputs.head);
#pragma unroll
      for (int i = 0; i < kTailRows; ++i) {
        const int logged = chunk_.begin + i;
        if (logged >= kTailRows) break;
        raw[i] = state.logged(logged * kLogRowVectors + part * kPartVectors + own_vector());
      }
    }
    __syncwarp();
    float4 taps[kVectorSize];
#pragma unroll
    for (int i = 0; i < kVectorSize; ++i) {
      taps[i] = __ldg(reinterpret_cast<const float4*>(params_.args.convolution) +
                      inputs.first_channel(part) + own_vector() * kVectorSize + i);
    }
#pragma unroll
    for (int row = 0; row < kThreadRows; ++row) {
      const Floats window[] = {unpack<T>(raw[row]), unpack<T>(raw[row + 1]),
                               unpack<T>(raw[row + 2]), unpack<T>(raw[row + 3])};
      Floats values;
#pragma unroll
      for (int i = 0; i < kVectorSize; ++i) {
        values.at[i] =
            convolve(taps[i], window[0].at[i], window[1].at[i], window[2].at[i], window[3].at[i]);
      }
      take(first_row + row, values);
    }
  }

  __device__ __forceinline__ void convolve_unit_vectors(int part) const {
    const SharedAddress tile = shared_address(part == kQuery ? memory_.queries : memory_.keys);
    uint4* const target =
        scratch_row<ChunkScratch::kKeyRowBytes>(params_, params_.keys, key_head_, step_row(0)) +
        part * kPartVectors + own_vector();
    int fault = kChunkRows;
    convolve_part(inputs_of(0), part, [&](int row, Floats& values) {
      float squares = 0;
      for (const float value : values.at) squares = fmaf(value, value, squares);
      squares = sum_lanes<kPartVectors>(squares);
      const float factor = unit_factor(squares);
      for (float& value : values.at) value *= factor;
      // A query reaches no row but its own.
      const bool is_faulty = part == kKey && !isfinite(squares);
      const uint4 vector = zero_if(is_faulty, pack<T>(values));
      if (is_faulty) fault = min(fault, row);
      store_shared(tile + Tile::offset(row, own_vector()), vector);
      const int offset = row * (ChunkScratch::kKeyRowBytes / 16);
      store_global_if(row < chunk_.rows(), &target[offset], vector);
    });
    report(kMostDeltaGroup, fault);
  }

  __device__ __forceinline__ void convolve_values(int member) const {
    constexpr float kLargest = kIsHalf<T> ? 65504 : 0x1.FEp127F;
    const HeadInputs<T> inputs = inputs_of(member);
    uint4* const target = reinterpret_cast<uint4*>(inputs.output(step_row(0))) + own_vector();
    const int stride = params_.args.output.columns / kVectorSize;
    int fault = kChunkRows;
    convolve_part(inputs, kValue, [&](int row, const Floats& values) {
      // SiLU has a lower bound.
      bool is_finite = true;
      for (const float value : values.at) is_finite &= value <= kLargest;
      if (!is_finite) fault = min(fault, row);
      const int offset = row * stride;
      store_global_if(row < chunk_.rows(), &target[offset], zero_if(!is_finite, pack<T>(values)));
    });
    report(member, fault);
  }

  __device__ void report(int index, int faulty_row) const {
    if (faulty_row < chunk_.rows()) atomicMin(&memory_.faults[index], faulty_row);
  }

  /// One warp does, with two rows in each lane.
  __device__ __forceinline__ void compute_gates(int member) const {
    const HeadInputs<T> inputs = inputs_of(member);
    std::uint32_t raw[2] = {};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (2 * lane() + i < chunk_.rows()) raw[i] = inputs.b_and_a(step_row(2 * lane() + i));
    }
    float logs[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = 2 * lane() + i;
      const RowGates gates = HeadGates(params_.args, inputs.head).of<T>(raw[i]);
      const bool is_faulty = isnan(gates.beta + gates.log2_decay);
      if (is_faulty) report(member, row);
      const bool counts = row < chunk_.rows() && !is_faulty;
      memory_.betas[member][row] = counts ? gates.beta : 0;
      logs[i] = counts ? fmaxf(gates.log2_decay, kLeastLog2Decay) : 0;
    }
    float sum = logs[0] + logs[1];
#pragma unroll
    for (int step = 1; step < kWarpSize; step *= 2) {
      const float earlier = __shfl_up_sync(kAllLanes, sum, step);
      if (lane() >= step) sum += earlier;
    }
    const float before = __shfl_up_sync(kAllLanes, sum, 1);
    const int row = 2 * lane();
    memory_.log2_decays[member][row] = (lane() == 0 ? 0 : before) + logs[0];
    memory_.log2_decays[member][row + 1] = sum;
  }

  __device__ __forceinline__ void multiply_by_keys(Squares& key_products,
                                                   Squares& query_products) const {
    const SharedAddress keys = shared_address(memory_.keys);
#pragma unroll
    for (int step = 0; step < kHeadSquares; ++step) {
      Operand own_keys;
      Operand own_queries;
      load_matrices(own_keys, keys + down_first(square_row_, step));
      load_matrices(own_queries, shared_address(memory_.queries) + down_first(square_row_, step));
#pragma unroll
      for (int column = 0; column < kChunkSquares; ++column) {
        if (column > square_row_) break;
        Operand right;
        load_matrices(right, keys + across_first(column, step));
        multiply_square<T>(key_products[column], own_keys, right);
        multiply_square<T>(query_products[column], own_queries, right);
      }
    }
  }

  /// Puts a square into the warp's rows of [T | P].
  __device__ __forceinline__ void stage(int column, const float (&sums)[8]) const {
    store_square<T>(memory_.queries, square_row_, column, sums);
  }

  __device__ __forceinline__ void mix(int member, const Squares& key_products,
                                      const Squares& query_products) const {
    const float* const logs = memory_.log2_decays[member];
    const float* const betas = memory_.betas[member];
    const int fault = min(memory_.faults[member], memory_.faults[kMostDeltaGroup]);
    const int inverse_offset = member % 2 * ChunkInverse::kBytes;
    const ChunkInverse inverse(memory_.keys + inverse_offset, memory_.diagonals[warp()],
                               square_row_);
    const int upper_row = recomputed(16 * square_row_ + row_of_sum(0));
    const int rows[] = {upper_row, upper_row + 8};
    const float row_logs[] = {logs[rows[0]], logs[rows[1]]};
    const float row_betas[] = {betas[rows[0]], betas[rows[1]]};
#pragma unroll
    for (int column = 0; column < kChunkSquares; ++column) {
      float p[8] = {};
      if (column <= square_row_) {
        float a[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const int half = half_of(i);
          const int source = 16 * column + column_of_sum(i);
          const float decay = fast_exp2(row_logs[half] - logs[source]);
          a[i] = key_products[column][i] * decay * row_betas[half];
          if (source >= rows[half]) a[i] = 0;
          p[i] = source <= rows[half] ? query_products[column][i] * decay : 0;
          if (column == 0 && rows[half] >= fault) p[i] = NAN;
        }
        inverse.put(column, a);
      }
      stage(kChunkSquares + column, p);
    }
    inverse.invert_diagonal();
    __syncthreads();
    inverse.solve([&](int column, float(&sums)[8]) {
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[i] *= betas[16 * column + column_of_sum(i)];
      stage(column, sums);
    });
    __syncwarp();

    const int head = inputs_of(member).head;
    const int first_row = recomputed(16 * square_row_ + lane() / kPartVectors);
    uint4* const mixes =
        scratch_row<ChunkScratch::kMixRowBytes>(params_, params_.mixes, head, step_row(0));
#pragma unroll
    for (int first = 0; first < 16; first += kWarpSize / kPartVectors) {
      const int row = first_row + first;
      const uint4 vector =
          load_shared(shared_address(memory_.queries) + Tile::offset(row, own_vector()));
      if (row < chunk_.rows()) mixes[row * kPartVectors + own_vector()] = vector;
    }
    if (const int row = threadIdx.x; row < chunk_.rows()) {
      const float to_end =
          fault < kChunkRows ? NAN : fast_exp2(logs[chunk_.rows() - 1] - logs[row]);
      *scratch_row<ChunkScratch::kDecayRowBytes>(params_, params_.decays, head, step_row(row)) = {
          __float_as_uint(fast_exp2(logs[row])), __float_as_uint(to_end), 0, 0};
    }
    __syncwarp();
  }

  const DeltaParams& params_;
  PreparationMemory& memory_;
  const StateSpan& span_;
  ChunkRange chunk_;
  int key_head_;
  int square_row_;
};

template <typename T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    prepare_chunks(const __grid_constant__ DeltaParams params) {
  __shared__ __align__(128) PreparationMemory memory;
  release_successor();
  const StatePlan plan(params.args.plan);
  const int key_heads = params.args.shape.key_heads;
  if (const int item = blockIdx.x; item < plan.header.chunks * key_heads) {
    const ChunkName name = plan.chunk(item / key_heads);
    const StateSpan span = plan.spans[name.span];
    const ChunkRange chunk =
        ChunkCuts(span, params.args.step.positions[span.first_row]).chunk(name.index);
    wait_for_predecessor();
    if (chunk.rows() > 0) ChunkPreparation<T>(params, memory, span, chunk, item % key_heads).run();
  }
  if (blockIdx.x == 0) wait_for_predecessor();
}

}  // namespace
}  // namespace delta

void launch_chunk_preparation(const Queue& queue, const DeltaParams& params, int most_spans) {
  const unsigned blocks =
      most_chunks({params.args.step.rows, most_spans}) * params.args.shape.key_heads;
  with_element(params.args.qkvz.type, [&]<typename T>() {
    launch(queue, delta::prepare_chunks<T>, {blocks, delta::kThreads}, params);
  });
}

}  // namespace sailfin::cuda
