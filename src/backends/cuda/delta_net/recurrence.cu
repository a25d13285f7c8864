// Gated DeltaNet one row after another, for decodes and for every span of a deterministic step. A
// block takes one head of one span, in batches of rows:
//
//   1. It fetches the rows into a window of inputs, and a warp convolves each part of each.
//   2. A warp holds a band of the matrix in registers, and applies the delta rule row by row.
//   3. A warp norms and gates the output of each row.
//
// With few spans a block has a warp for each band. With many it has fewer, which take the bands in
// turn, so that more heads share a multiprocessor and hide each other's waits. All rows are then
// one batch.
//
// The logged rows that the matrix is behind come first, through the same code, so the way in which
// a text is cut changes no bit. They need nothing of this step, so a block that holds the whole
// matrix takes them before it waits for the previous kernel. The matrix is written only if the log
// has no room for the span.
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

/// Of a multiprocessor, by their registers.
constexpr int kResidentWarps = 2 * kMatrixWarps;
constexpr int kFewestWarps = 2;
constexpr int kLongestBatch = 20;
/// For spans that may be longer than that.
constexpr int kBatchRows = 8;
constexpr int kRingRows = 32;
static_assert(kRingRows >= kTailRows + 1 + kMostDrafts, "the window holds a whole log");
/// The channels of a part that a lane convolves.
constexpr int kLaneChannels = kDeltaDim / kWarpSize;

struct RecurrenceParams : DeltaParams {
  int batch_rows;
  /// Of a row's place in the window, which is a ring if there may be any number of batches.
  unsigned window_mask;
  bool prefetches;
};

/// Shared memory has these, a BatchRow for each row of a batch, and then the window.
struct HeadWeights {
  float4 taps[kParts][kLaneChannels][kWarpSize];
  float4 scales[kWarpSize];
};

struct BatchRow {
  /// After the convolution. The output replaces the values.
  float4 parts[kParts][kWarpSize];
  uint4 z[kPartVectors];
  float beta;
  float decay;
};

/// As a log has it.
using WindowRow = uint4[kLogRowVectors];

template <typename T>
class HeadRecurrence {
 public:
  __device__ __forceinline__ HeadRecurrence(const RecurrenceParams& params, std::byte* shared,
                                            const StateSpan& span, int head)
      : params_(params),
        weights_(*reinterpret_cast<HeadWeights*>(shared)),
        rows_(reinterpret_cast<BatchRow*>(&weights_ + 1)),
        window_(reinterpret_cast<WindowRow*>(rows_ + params.batch_rows)),
        span_(span),
        inputs_(params, head),
        gates_(params.args, head),
        position_(params.args.step.positions[span.first_row]),
        length_(position_) {}

  __device__ __forceinline__ void load() {
    if (span_.source == kNoState) {
      for (int i = threadIdx.x; i < kTailRows * kLogRowVectors; i += blockDim.x)
        window_vector(i) = {};
    } else {
      length_ = source().length();
      fetch_log(0, kTailRows + DeltaNetLayout::kLeastLoggedRows);
    }
    load_band(warp());
    fetch_weights();
    is_lost_ = length_ > position_ || length_ < position_ - params_.layout.logged_rows;
    if (is_lost_) length_ = position_;
    fetch_log(kTailRows + DeltaNetLayout::kLeastLoggedRows, kTailRows + position_ - length_);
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
    const int cut = ChunkCuts(span_, position_).snapshot();
    const Saves saves = {.own = is_undoable ? (stays_behind ? kNever : position_) : end,
                         .snapshot = cut > 0 ? position_ + cut : kNever};
    int at = length_;
    do {
      const int limit = warps() == kMatrixWarps && at < position_ ? position_ : end;
      const Batch batch = {at, max(at, position_), min(at + params_.batch_rows, limit)};
      if (batch.first_new < batch.end) fetch_rows(batch, end);
      convolve_rows(batch);
      __syncthreads();
#pragma unroll 1
      for (int band = warp(); band < kMatrixWarps; band += warps()) {
        if (band != warp()) load_band(band);
        take_rows(band, batch, saves, batch.end == end);
      }
      __syncthreads();
#pragma unroll 1
      for (int row = batch.first_new + warp(); row < batch.end; row += warps()) {
        store_output(row, rows_[row - at]);
      }
      if (is_undoable) {
        write_log(span_.own, batch.first_new - (stays_behind ? length_ : position_) + kTailRows,
                  batch.first_new, batch.end - batch.first_new);
      }
      at = batch.end;
      if (at < end) __syncthreads();
    } while (at < end);
  }

 private:
  static constexpr int kNever = -1;

  /// Positions. The rows before `first_new` are from the log.
  struct Batch {
    int begin;
    int first_new;
    int end;
  };

  /// After how many tokens each state gets the matrix.
  struct Saves {
    int own;
    int snapshot;
  };

  static __device__ int warps() { return blockDim.x / kWarpSize; }
  __device__ HeadState source() const { return {params_, span_.source, inputs_.head}; }
  __device__ uint4& window_vector(int vector) const { return (&window_[0][0])[vector]; }
  __device__ uint4* window_row(int position) const {
    return window_[(position - length_ + kTailRows) & params_.window_mask];
  }
  __device__ int row_of(int position) const { return span_.first_row + position - position_; }

  __device__ __forceinline__ void load_band(int band) {
    if (span_.source == kNoState) return fill(matrix_, 0);
    source().load(matrix_, band);
    if (params_.prefetches && band + warps() < kMatrixWarps) source().prefetch(band + warps());
  }

  __device__ __forceinline__ void fetch_weights() const {
    const auto* taps = reinterpret_cast<const float4*>(params_.args.convolution);
#pragma unroll 2
    for (int i = threadIdx.x; i < kParts * kDeltaDim; i += blockDim.x) {
      const int channel = i % kDeltaDim;
      copy_async(
          shared_address(
              &weights_.taps[i / kDeltaDim][channel % kLaneChannels][channel / kLaneChannels]),
          taps + inputs_.first_channel(i / kDeltaDim) + channel, true);
    }
    copy_async_if(warp() == 0, shared_address(&weights_.scales[lane()]),
                  reinterpret_cast<const float4*>(params_.args.norm.scale) + lane(), true);
  }

  __device__ __forceinline__ void fetch_log(int first_row, int end_row) const {
#pragma unroll 2
    for (int vector = first_row * kLogRowVectors + threadIdx.x; vector < end_row * kLogRowVectors;
         vector += blockDim.x) {
      copy_async(shared_address(&window_vector(vector)), &source().logged(vector), true);
    }
  }

  /// Copies `count` rows of the window, from `position` on, to a log.
  __device__ __forceinline__ void write_log(std::int32_t state, int first_row, int position,
                                            int count) const {
    const HeadState target(params_, state, inputs_.head);
#pragma unroll 1
    for (int vector = threadIdx.x; vector < count * kLogRowVectors; vector += blockDim.x) {
      target.logged(first_row * kLogRowVectors + vector) =
          window_row(position + vector / kLogRowVectors)[vector % kLogRowVectors];
    }
  }

  __device__ __forceinline__ void save(std::int32_t state, int band, int length) const {
    HeadState(params_, state, inputs_.head).store(matrix_, band, length);
    if (band == warp()) write_log(state, 0, length - kTailRows, kTailRows);
  }

  /// Half a warp fetches each part of a row, and its z.
  __device__ __forceinline__ void fetch_rows(const Batch& batch, int end) const {
    constexpr int kRowVectors = (kParts + 1) * kPartVectors;
    wait_for_predecessor();
    const int count = batch.end - batch.first_new;
#pragma unroll 1
    for (int i = threadIdx.x; i < count * kRowVectors; i += blockDim.x) {
      const int position = batch.first_new + i / kRowVectors;
      const int vector = i % kRowVectors;
      const int part = vector / kPartVectors;
      const int row = row_of(position);
      const T* channels = part < kParts ? inputs_.channels(row, part) : inputs_.z(row);
      channels += vector % kPartVectors * kVectorSize;
      uint4* const target = part < kParts ? &window_row(position)[vector]
                                          : &rows_[position - batch.begin].z[vector % kPartVectors];
      copy_async(shared_address(target), channels, true);
      if (position + kBatchRows < end)
        prefetch_to_l1(channels + kBatchRows * params_.args.qkvz.columns);
    }
    commit_copies();
    if (const int position = batch.first_new + threadIdx.x; position < batch.end) {
      window_row(position)[kLogRowVectors - 1] = {inputs_.b_and_a(row_of(position)), 0, 0, 0};
    }
    wait_for_copies<0>();
    __syncthreads();
  }

  /// The gates are one more task, and a logged row needs no query.
  __device__ __forceinline__ void convolve_rows(const Batch& batch) const {
    const int count = batch.end - batch.begin;
    const int tasks = 2 * count + max(batch.end - batch.first_new, 0);
#pragma unroll 1
    for (int task = uniform_warp_index(); task <= tasks; task += warps()) {
      if (task == tasks) {
        if (lane() >= count) break;
        const RowGates gates = gates_.of<T>(window_row(batch.begin + lane())[kLogRowVectors - 1].x);
        rows_[lane()].beta = gates.beta;
        rows_[lane()].decay = fast_exp2(gates.log2_decay);
        break;
      }
      const bool is_query = task >= 2 * count;
      const int position = is_query ? batch.first_new + task - 2 * count : batch.begin + task / 2;
      convolve_part(position, is_query ? kQuery : kKey + task % 2, rows_[position - batch.begin]);
    }
  }

  __device__ __forceinline__ void convolve_part(int position, int part, BatchRow& result) const {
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
      values[i] = convolve(weights_.taps[part][i][lane()], inputs[i][0], inputs[i][1], inputs[i][2],
                           inputs[i][3]);
      squares = fmaf(values[i], values[i], squares);
    }
    if (part == kValue) {
      result.parts[part][lane()] = {values[0], values[1], values[2], values[3]};
      return;
    }
    // Each 16 dims are ordered so that one vector holds the four of a thread of the matrix.
    const float factor = unit_factor(sum_lanes(squares));
    auto* pairs = reinterpret_cast<float2*>(result.parts[part]);
    const int place = lane() / 4 * 8 + lane() % 2 * 4 + lane() / 2 % 2;
    pairs[place] = {values[0] * factor, values[1] * factor};
    pairs[place + 2] = {values[2] * factor, values[3] * factor};
  }

  __device__ __forceinline__ void take_rows(int band, const Batch& batch, const Saves& saves,
                                            bool is_last) {
    if (is_lost_) fill(matrix_, NAN);
#pragma unroll 1
    for (int at = batch.begin; at < batch.end + (is_last ? 1 : 0); ++at) {
      // One copy of the code saves either state.
#pragma unroll 1
      for (bool is_own = at == saves.own, is_snapshot = at == saves.snapshot;
           is_own || is_snapshot;) {
        save(is_own ? span_.own : span_.snapshot, band, at);
        (is_own ? is_own : is_snapshot) = false;
      }
      if (at < batch.end) apply_delta_rule(band, rows_[at - batch.begin], at >= position_);
    }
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

  __device__ __forceinline__ void apply_delta_rule(int band, BatchRow& row, bool has_output) {
    const float beta = row.beta;
    const float decay = row.decay;
    const int value_dim = 16 * band + lane() / 4;
    float* const values = reinterpret_cast<float*>(row.parts[kValue]) + value_dim;
    const float2 known = look_up(row.parts[kKey]);
    const float changes[] = {beta * fmaf(-decay, known.x, values[0]),
                             beta * fmaf(-decay, known.y, values[8])};
    // Also has the key loaded again, for want of registers.
    __syncwarp();
    for_each_cell(row.parts[kKey], [&](int cell, int half, float key) {
      matrix_[cell] = fmaf(key, changes[half], __fmul_rn(matrix_[cell], decay));
    });
    if (!has_output) return;
    const float2 output = look_up(row.parts[kQuery]);
    if (lane() % 4 < 2) values[lane() % 4 == 0 ? 0 : 8] = lane() % 4 == 0 ? output.x : output.y;
  }

  __device__ __forceinline__ void store_output(int position, const BatchRow& row) const {
    const DeltaNetArgs& args = params_.args;
    const float4 scales = weights_.scales[lane()];
    const float4 read = row.parts[kValue][lane()];
    const uint2 z = reinterpret_cast<const uint2*>(row.z)[lane()];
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

  const RecurrenceParams& params_;
  HeadWeights& weights_;
  BatchRow* rows_;
  WindowRow* window_;
  const StateSpan& span_;
  HeadInputs<T> inputs_;
  HeadGates gates_;
  /// That of the span's first row.
  int position_;
  /// The tokens that the source's matrix has taken in.
  int length_;
  /// Whether the span cannot go on from that state.
  bool is_lost_ = false;
  HeadMatrix matrix_;
};

/// A block has one head, of every so many spans.
template <typename T>
__global__ void __launch_bounds__(kMatrixThreads, kResidentWarps / kMatrixWarps)
    recurrence(const __grid_constant__ RecurrenceParams params) {
  extern __shared__ __align__(16) std::byte recurrence_shared[];
  release_successor();
  // The first half of the step may still be writing a state.
  if (params.args.step.follows_prefill) wait_for_predecessor();
  const StatePlan plan(params.args.plan);
#pragma unroll 1
  for (int index = blockIdx.y; index < plan.header.spans; index += gridDim.y) {
    const StateSpan span = plan.spans[index];
    const bool is_chunked = index < plan.header.chunked_spans;
    if (is_chunked && span.source == kNoState) continue;
    HeadRecurrence<T> head(params, recurrence_shared, span, blockIdx.x);
    head.load();
    head.run(is_chunked ? 0 : span.rows);
    __syncthreads();
  }
  if (blockIdx.x + blockIdx.y == 0) wait_for_predecessor();
}

}  // namespace
}  // namespace delta

void launch_recurrence(const Queue& queue, const DeltaParams& params, int most_spans) {
  using namespace delta;
  const Step& step = params.args.step;
  const int heads = params.args.shape.value_heads;
  const int most_rows = params.layout.logged_rows + step.decode_rows;
  const bool is_one_batch =
      most_rows <= kLongestBatch && !(step.has_prefill && queue.tuning->is_deterministic());
  // The scalars of a step with a prefill say nothing of its spans, so it gets two waves of blocks.
  const int resident_warps = kResidentWarps * queue.gpu.multiprocessors;
  const int spans =
      std::min(most_spans, step.has_prefill ? ceil_div(2 * resident_warps, kFewestWarps * heads)
                                            : ceil_div(step.rows, std::max(step.decode_rows, 1)));
  int warps = kMatrixWarps;
  while (warps > kFewestWarps && spans * heads * warps > resident_warps) warps /= 2;
  warps = is_one_batch ? queue.tuning->get("delta_warps", warps) : kMatrixWarps;
  const int batch_rows = is_one_batch ? most_rows : kBatchRows;
  const int window_rows = is_one_batch ? kTailRows + most_rows : kRingRows;
  const Grid grid = {
      .blocks = static_cast<unsigned>(heads),
      .threads = static_cast<unsigned>(warps * kWarpSize),
      .shared_bytes = static_cast<unsigned>(sizeof(HeadWeights) + batch_rows * sizeof(BatchRow) +
                                            window_rows * sizeof(WindowRow)),
      .layers = static_cast<unsigned>(spans)};
  const bool prefetches = queue.tuning->get("delta_prefetch", queue.gpu.has.bulk_copies) != 0;
  with_element(params.args.qkvz.type, [&]<typename T>() {
    launch(queue, recurrence<T>, grid,
           RecurrenceParams{params, batch_rows, is_one_batch ? ~0U : kRingRows - 1, prefetches});
  });
}

}  // namespace sailfin::cuda
