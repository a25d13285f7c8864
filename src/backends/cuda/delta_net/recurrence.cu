// Gated DeltaNet one row after another, for decodes and for every span of a deterministic step. A
// block keeps one head's matrix in registers, and takes up to eight rows at a time:
//
//   warp r:     fetches row r into a window of inputs, and convolves it
//   all warps:  apply the delta rule to their value dims, row by row
//   warp r:     norms and gates the output of row r
//
// The logged rows that the matrix is behind come first, through the same code, so the way in which
// a text is cut changes no bit. They need nothing of this step, and run before the kernel waits for
// its predecessor. The matrix is written only if the log has no room for the span.
//
// For a chunked span it only takes in the logged rows, and leaves the result in the span's own
// state.

#include <cmath>

#include "backends/cuda/delta_net/delta_head.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/hopper.cuh"
#include "ops/slots.h"

namespace sailfin::cuda {
namespace delta {
namespace {

constexpr int kResidentBlocks = 2;
constexpr int kBatchRows = kMatrixWarps;
constexpr int kWindowRows = kTailRows + 1 + kMostDrafts;
static_assert(kWindowRows >= kTailRows + kBatchRows, "the window holds a batch, or a whole log");
/// The channels of a part that a lane convolves.
constexpr int kLaneChannels = kDeltaDim / kWarpSize;

struct RecurrenceParams : DeltaParams {
  bool prefetches;
};

struct RecurrenceMemory {
  /// A ring of rows as a log has them.
  uint4 window[kWindowRows][kLogRowVectors];
  float4 taps[kParts][kLaneChannels][kWarpSize];
  /// After the convolution. The output of a row replaces its values.
  float4 rows[kBatchRows][kParts][kWarpSize];
  /// Beta and the decay.
  float2 gates[kBatchRows];
};

template <typename T>
class HeadRecurrence {
 public:
  __device__ __forceinline__ HeadRecurrence(const DeltaParams& params, RecurrenceMemory& memory,
                                            const StateSpan& span, int head)
      : params_(params),
        memory_(memory),
        span_(span),
        inputs_(params, head),
        position_(params.args.step.positions[span.first_row]),
        length_(position_) {}

  /// `meanwhile` runs while the state is on its way.
  template <typename Meanwhile>
  __device__ __forceinline__ void load(const Meanwhile& meanwhile) {
    if (span_.source == kNoState) {
      fill(matrix_, 0);
      if (threadIdx.x < kTailRows * kLogRowVectors) window_vector(threadIdx.x) = {};
    } else {
      const HeadState source(params_, span_.source, inputs_.head);
      length_ = source.length();
      fetch_log(source, 0, kTailRows + DeltaNetLayout::kLeastLoggedRows);
      source.load(matrix_);
    }
    for (int i = threadIdx.x; i < kParts * kDeltaDim; i += kMatrixThreads) {
      const int channel = i % kDeltaDim;
      const auto* taps = reinterpret_cast<const float4*>(params_.args.convolution);
      copy_async(
          shared_address(
              &memory_.taps[i / kDeltaDim][channel % kLaneChannels][channel / kLaneChannels]),
          taps + inputs_.first_channel(i / kDeltaDim) + channel, true);
    }
    meanwhile();
    if (length_ > position_ || length_ < position_ - params_.layout.logged_rows) {
      // The span cannot go on from this state.
      length_ = position_;
      fill(matrix_, NAN);
    }
    fetch_log(HeadState(params_, span_.source, inputs_.head),
              kTailRows + DeltaNetLayout::kLeastLoggedRows, kTailRows + position_ - length_);
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();
  }

  /// Takes the first `rows` of the span.
  __device__ __forceinline__ void run(int rows) {
    const int end = position_ + rows;
    const bool is_undoable = rows <= params_.args.shape.undo_rows;
    const bool stays_behind =
        span_.source == span_.own && end - length_ <= (rows == 0 ? 0 : params_.layout.logged_rows);
    const int snapshot = position_ + ChunkCuts(span_, position_).snapshot();
    for (int at = length_;;) {
      if (!stays_behind && is_undoable && at == position_) save(span_.own, at);
      if (at == snapshot && at > position_) save(span_.snapshot, at);
      if (at == end) break;
      const bool is_new = at >= position_;
      const int count =
          min((is_new ? (at < snapshot ? snapshot : end) : position_) - at, kBatchRows);
      const bool has_row = uniform_warp_index() < count;
      uint2 z = {};
      if (is_new) {
        wait_for_predecessor();
        if (has_row) z = fetch_row(at + warp(), end);
        __syncthreads();
      }
      if (has_row) convolve_row(at + warp());
      __syncthreads();
#pragma unroll 1
      for (int row = 0; row < count; ++row) apply_delta_rule(row, is_new);
      __syncthreads();
      if (is_new && has_row) store_output(at + warp(), z);
      if (is_new && is_undoable) {
        write_log(span_.own, at - (stays_behind ? length_ : position_) + kTailRows, at, count);
      }
      at += count;
    }
    if (!is_undoable) save(span_.own, end);
    __syncthreads();
  }

 private:
  __device__ uint4& window_vector(int vector) const { return (&memory_.window[0][0])[vector]; }
  __device__ uint4* window_row(int position) const {
    return memory_.window[static_cast<unsigned>(position - length_ + kTailRows) % kWindowRows];
  }
  __device__ int row_of(int position) const { return span_.first_row + position - position_; }

  __device__ __forceinline__ void fetch_log(const HeadState& source, int first_row,
                                            int end_row) const {
#pragma unroll 1
    for (int vector = first_row * kLogRowVectors + threadIdx.x; vector < end_row * kLogRowVectors;
         vector += kMatrixThreads) {
      copy_async(shared_address(&window_vector(vector)), &source.logged(vector), true);
    }
  }

  /// Copies `count` rows of the window, from `position` on, to a log.
  __device__ __forceinline__ void write_log(std::int32_t state, int first_row, int position,
                                            int count) const {
    const HeadState target(params_, state, inputs_.head);
#pragma unroll 1
    for (int vector = threadIdx.x; vector < count * kLogRowVectors; vector += kMatrixThreads) {
      target.logged(first_row * kLogRowVectors + vector) =
          window_row(position + vector / kLogRowVectors)[vector % kLogRowVectors];
    }
  }

  __device__ __forceinline__ void save(std::int32_t state, int length) const {
    HeadState(params_, state, inputs_.head).store(matrix_, length);
    write_log(state, 0, length - kTailRows, kTailRows);
  }

  /// Returns the lane's share of z.
  __device__ __forceinline__ uint2 fetch_row(int position, int end) const {
    const int row = row_of(position);
    const uint2* sources[kParts + 1];
    uint2 parts[kParts + 1];
#pragma unroll
    for (int part = 0; part <= kParts; ++part) {
      const T* channels = part < kParts ? inputs_.channels(row, part) : inputs_.z(row);
      sources[part] = reinterpret_cast<const uint2*>(channels) + lane();
      parts[part] = *sources[part];
    }
    const std::uint32_t b_and_a = inputs_.b_and_a(row);
    if (position + kBatchRows < end) {
#pragma unroll
      for (const uint2* source : sources) {
        prefetch_to_l1(reinterpret_cast<const T*>(source) + kBatchRows * params_.args.qkvz.columns);
      }
    }
    uint4* const target = window_row(position);
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      reinterpret_cast<uint2*>(target)[part * kWarpSize + lane()] = parts[part];
    }
    if (lane() == 0) target[kLogRowVectors - 1] = {b_and_a, 0, 0, 0};
    return parts[kParts];
  }

  __device__ __forceinline__ void convolve_row(int position) const {
    const RowGates gates =
        RowGates::of<T>(params_.args, inputs_.head, window_row(position)[kLogRowVectors - 1].x);
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      float inputs[kLaneChannels][kDeltaTaps];
#pragma unroll
      for (int tap = 0; tap < kDeltaTaps; ++tap) {
        const auto* row = reinterpret_cast<const uint2*>(window_row(position - kTailRows + tap));
        const uint2 four = row[part * kWarpSize + lane()];
        inputs[0][tap] = unpack<T>(four.x).x;
        inputs[1][tap] = unpack<T>(four.x).y;
        inputs[2][tap] = unpack<T>(four.y).x;
        inputs[3][tap] = unpack<T>(four.y).y;
      }
      float values[kLaneChannels];
      float squares = 0;
#pragma unroll
      for (int i = 0; i < kLaneChannels; ++i) {
        values[i] = convolve(memory_.taps[part][i][lane()], inputs[i][0], inputs[i][1],
                             inputs[i][2], inputs[i][3]);
        squares = fmaf(values[i], values[i], squares);
      }
      if (part == kValue) {
        memory_.rows[warp()][part][lane()] = {values[0], values[1], values[2], values[3]};
        continue;
      }
      // Each 16 dims are ordered so that one vector holds the four of a thread of the matrix.
      const float factor = unit_factor(sum_lanes(squares));
      auto* pairs = reinterpret_cast<float2*>(memory_.rows[warp()][part]);
      const int place = lane() / 4 * 8 + lane() % 2 * 4 + lane() / 2 % 2;
      pairs[place] = {values[0] * factor, values[1] * factor};
      pairs[place + 2] = {values[2] * factor, values[3] * factor};
    }
    if (lane() == 0) memory_.gates[warp()] = {gates.beta, fast_exp2(gates.log2_decay)};
  }

  /// Calls `visit(cell, half, number)` with each of the thread's cells, which of its two value dims
  /// the cell belongs to, and the number that `vector` has for its key dim.
  template <typename Visit>
  __device__ __forceinline__ void for_each_cell(const float4* vector, const Visit& visit) {
#pragma unroll
    for (int step = 0; step < kDeltaDim / 16; ++step) {
      const float4 four = vector[4 * step + lane() % 4];
      const float numbers[] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int i = 0; i < 8; ++i) visit(8 * step + i, i / 2 % 2, numbers[i / 4 * 2 + i % 2]);
    }
  }

  /// What the matrix has for a key or query, in the thread's two value dims.
  __device__ __forceinline__ float2 look_up(const float4* vector) {
    float sums[2][2] = {};
    for_each_cell(vector, [&](int cell, int half, float number) {
      sums[half][cell % 2] = fmaf(matrix_[cell], number, sums[half][cell % 2]);
    });
    return {sum_lanes<4>(sums[0][0] + sums[0][1]), sum_lanes<4>(sums[1][0] + sums[1][1])};
  }

  __device__ __forceinline__ void apply_delta_rule(int row, bool has_output) {
    const float beta = memory_.gates[row].x;
    const float decay = memory_.gates[row].y;
    float* const values =
        reinterpret_cast<float*>(memory_.rows[row][kValue]) + 16 * warp() + lane() / 4;
    const float2 known = look_up(memory_.rows[row][kKey]);
    const float changes[] = {beta * fmaf(-decay, known.x, values[0]),
                             beta * fmaf(-decay, known.y, values[8])};
    // Also has the key loaded again, for want of registers.
    __syncwarp();
    for_each_cell(memory_.rows[row][kKey], [&](int cell, int half, float key) {
      matrix_[cell] = fmaf(key, changes[half], __fmul_rn(matrix_[cell], decay));
    });
    if (!has_output) return;
    const float2 output = look_up(memory_.rows[row][kQuery]);
    if (lane() % 4 < 2) values[8 * (lane() % 4)] = lane() % 4 == 0 ? output.x : output.y;
  }

  __device__ __forceinline__ void store_output(int position, const uint2& z) const {
    const DeltaNetArgs& args = params_.args;
    const float4 scales = reinterpret_cast<const float4*>(args.norm.scale)[lane()];
    const float4 read = memory_.rows[warp()][kValue][lane()];
    const float factor = norm_factor(
        args, sum_lanes(read.x * read.x + read.y * read.y + read.z * read.z + read.w * read.w));
    const auto finish = [&](float low, float high, std::uint32_t gates) {
      return pack<T>(low * factor * output_gate(args, unpack<T>(gates).x),
                     high * factor * output_gate(args, unpack<T>(gates).y));
    };
    reinterpret_cast<uint2*>(inputs_.output(row_of(position)))[lane()] = {
        finish(read.x * scales.x, read.y * scales.y, z.x),
        finish(read.z * scales.z, read.w * scales.w, z.y)};
  }

  const DeltaParams& params_;
  RecurrenceMemory& memory_;
  const StateSpan& span_;
  HeadInputs<T> inputs_;
  /// That of the span's first row.
  int position_;
  /// The tokens that the source's matrix has taken in.
  int length_;
  HeadMatrix matrix_;
};

/// One warp brings a head's state into L2, so that memory stays busy while the block computes.
__device__ __forceinline__ void prefetch_state(const DeltaParams& params, std::int32_t name,
                                               int head) {
#if __CUDA_ARCH__ >= 900
  if (name == kNoState) return;
  constexpr int kRun = HeadState::kRunBytes;
  constexpr int kLogBytes = DeltaNetLayout::kHeaderBytes +
                            (kTailRows + DeltaNetLayout::kLeastLoggedRows) * kLogRowVectors * 16;
  const HeadState state(params, name, head);
  const int log_run = lane() - params.layout.matrix_bytes / kRun;
  const int run_start = log_run * kRun - static_cast<int>(params.layout.log_of(head) % kRun);
  const int first = max(run_start, 0);
  const int bytes = log_run < 0 ? kRun : min(run_start + kRun, kLogBytes) - first;
  if (bytes > 0)
    prefetch_to_l2(log_run < 0 ? state.matrix_at(lane() * kRun) : state.log_at(first), bytes);
#endif
}

template <typename T>
__global__ void __launch_bounds__(kMatrixThreads, kResidentBlocks)
    recurrence(const __grid_constant__ RecurrenceParams params) {
  __shared__ RecurrenceMemory memory;
  release_successor();
  // The first half of the step may still be writing a state.
  if (params.args.step.follows_prefill) wait_for_predecessor();
  const StatePlan plan(params.args.plan);
  const int heads = params.args.shape.value_heads;
  const int items = plan.header.spans * heads;
  for (int item = blockIdx.x; item < items; item += gridDim.x) {
    const int index = params.by_heads.into(item);
    const StateSpan span = plan.spans[index];
    const bool is_chunked = index < plan.header.chunked_spans;
    if (is_chunked && span.source == kNoState) continue;
    HeadRecurrence<T> head(params, memory, span, item - index * heads);
    head.load([&] {
      const int next = item + gridDim.x;
      if (!params.prefetches || next >= items || uniform_warp_index() != kMatrixWarps - 1) return;
      const int next_index = params.by_heads.into(next);
      prefetch_state(params, plan.spans[next_index].source, next - next_index * heads);
    });
    head.run(is_chunked ? 0 : span.rows);
  }
  if (blockIdx.x == 0) wait_for_predecessor();
}

}  // namespace
}  // namespace delta

void launch_recurrence(const Queue& queue, const DeltaParams& params, int most_spans) {
  const unsigned blocks = std::min(most_spans * params.args.shape.value_heads,
                                   delta::kResidentBlocks * queue.gpu.multiprocessors);
  const bool prefetches = queue.tuning->get("delta_prefetch", queue.gpu.has.bulk_copies) != 0;
  with_element(params.args.qkvz.type, [&]<typename T>() {
    launch(queue, delta::recurrence<T>, {blocks, delta::kMatrixThreads},
           delta::RecurrenceParams{params, prefetches});
  });
}

}  // namespace sailfin::cuda
