// Products of FP8 weights and FP8 inputs. The scales of both apply to the sums.

#include "backends/cuda/gemm/hopper_mainloop.cuh"

namespace sailfin::cuda {
namespace {

/// A strip's scales, box by box. Each lane holds those of one box, so no box waits for a load.
class ScaleWindow {
 public:
  __device__ ScaleWindow(const GemmParams& params, const TileCorner& corner, int warp_row,
                         int first_box)
      : scales_(reinterpret_cast<const float2*>(scales_of(params.product, corner)) +
                min(warp_row, params.product.output.rows - 1) / kStripRows *
                    std::int64_t{params.boxes}),
        last_box_(params.boxes - 1),
        ahead_(first_box + threadIdx.x % kWarpSize),
        next_(load()) {
    // With one tile of tokens, this is where the block goes next.
    const int rows_on = gridDim.y * params.plan.pair * params.plan.tile_rows;
    if (warp_row + rows_on < params.product.output.rows) {
      const float2* later = scales_ + rows_on / kStripRows * std::int64_t{params.boxes};
      prefetch_to_l1(later + min(ahead_, last_box_));
      prefetch_to_l1(later + min(ahead_ + kWarpSize, last_box_));
    }
  }

  __device__ __forceinline__ float2 take() {
    if (taken_ % kWarpSize == 0) {
      current_ = next_;
      ahead_ += kWarpSize;
      next_ = load();
    }
    const int lane = taken_++;
    return {__shfl_sync(kAllLanes, current_.x, lane), __shfl_sync(kAllLanes, current_.y, lane)};
  }

 private:
  __device__ float2 load() const { return scales_[min(ahead_, last_box_)]; }

  const float2* scales_;
  int last_box_;
  int ahead_;
  float2 next_;
  float2 current_ = {};
  unsigned taken_ = 0;
};

/// Keeps the sums in units of the latest box's scales, which it returns. That needs no second set
/// of sums, and while one warpgroup converts its own, the other has the tensor cores.
template <int kTileTokens, int kSums>
__device__ __forceinline__ float2 multiply_blocks(StageReader& reader, ScaleWindow window,
                                                  float (&sums)[kSums]) {
  const BlockSchedule& schedule = reader.schedule;
  float2 unit = {};
  float2 next = window.take();
  float2 ratio = {};
  for (int depth = schedule.first_depth; depth < schedule.end_depth; ++depth) {
    std::uint64_t weight = describe_operand(
        reader.weight() + reader.strip / 4 * kGroupRows * kBoxRowBytes, kSwizzleAtomBytes);
    std::uint64_t input = describe_operand(reader.input(), kSwizzleAtomBytes);
    reader.wait();
#pragma unroll 1
    for (int box = schedule.boxes_at(depth); box > 0; --box) {
      scale_rows(sums, ratio);
      pin_registers(sums);
      issue_box<Fp8>(sums, weight, input, true);
      unit = next;
      next = window.take();
      ratio = {__fdividef(unit.x, next.x), __fdividef(unit.y, next.y)};
      weight = advance_operand(weight, reader.params.weight_box_bytes);
      input = advance_operand(input, kTileTokens * kBoxRowBytes);
      wait_for_products<0>();
      pin_registers(sums);
    }
    reader.release(reader.advance());
  }
  return unit;
}

/// The products of a narrow tile are too short to wait for one by one. So several boxes are under
/// way at once, each with sums of its own.
template <int kSums>
__device__ __forceinline__ void multiply_blocks_at_once(StageReader& reader, ScaleWindow window,
                                                        float (&sums)[kSums]) {
  constexpr int kAtOnce = overlapped_boxes(2 * kSums);
  const BlockSchedule& schedule = reader.schedule;
  const GemmParams& params = reader.params;
  const int end = min(schedule.end_depth * params.plan.boxes, params.boxes);
  int depth = schedule.first_depth;
  int left_in_stage = 0;
  std::uint64_t weight = 0;
  std::uint64_t input = 0;
#pragma unroll 1
  for (int box = depth * params.plan.boxes; box < end; box += kAtOnce) {
    float parts[kAtOnce][kSums];
    int ended_stages[kAtOnce];
    float2 scales[kAtOnce];
    // Past the end the last box repeats: the compiler would wait for products under a condition.
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (left_in_stage > 0) {
        weight = advance_operand(weight, params.weight_box_bytes);
        input = advance_operand(input, 2 * kSums * kBoxRowBytes);
      } else if (depth < schedule.end_depth) {
        weight = describe_operand(reader.weight() + reader.strip / 4 * kGroupRows * kBoxRowBytes,
                                  kSwizzleAtomBytes);
        input = describe_operand(reader.input(), kSwizzleAtomBytes);
        left_in_stage = schedule.boxes_at(depth++);
        reader.wait();
      }
      issue_box<Fp8>(parts[i], weight, input, false);
      ended_stages[i] = --left_in_stage == 0 ? reader.advance() : kNoStage;
    }
#pragma unroll
    for (float2& scale : scales) scale = window.take();
    wait_for_products<0>();
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      pin_registers(parts[i]);
      reader.release(ended_stages[i]);
      if (box + i >= end) break;
      add_scaled(sums, parts[i], scales[i]);
    }
  }
}

template <typename T>
struct Fp8Multiplier {
  static constexpr Operands kOperands = Operands::kFp8;

  template <int kSums>
  static __device__ __forceinline__ void multiply(StageReader& reader, const TileCorner& corner,
                                                  int warp_row, float (&sums)[kSums]) {
    const Product& product = reader.params.product;
    const int lane = threadIdx.x % kWarpSize;
    const float* token_scales = product.token_scales + corner.token;
    const int tokens = corner.tokens();
    const GemmPlan& plan = reader.params.plan;
    // The weight's scales are on their way by then.
    const auto await_input = [&] {
      wait_for_predecessor();
      if (8 * lane < tokens) prefetch_to_l1(token_scales + std::int64_t{8} * lane);
    };

    clear_sums(sums);
    float2 rows = {1, 1};
    if (plan.operands == Operands::kFp8Blocks) {
      const ScaleWindow window(reader.params, corner, warp_row,
                               reader.schedule.first_depth * plan.boxes);
      await_input();
      if (overlapped_boxes(2 * kSums) > 1 && plan.scales_parts) {
        multiply_blocks_at_once(reader, window, sums);
      } else {
        with_filled_sums(corner, sums, [&](auto& filled) {
          rows = multiply_blocks<2 * kSums>(reader, window, filled);
        });
      }
    } else {
      rows = load_row_scales(scales_of(product, corner), warp_row, product.output.rows);
      await_input();
      multiply_in_place<Fp8>(reader, corner, sums);
    }
    float own[ceil_div(2 * kSums, kWarpSize)];
#pragma unroll
    for (int token = 0; token < 2 * kSums; token += kWarpSize) {
      own[token / kWarpSize] = token_scales[min(token + lane, tokens - 1)];
    }
#pragma unroll
    for (int i = 0; i < kSums; i += 4) {
      const int token = 2 * i + lane % 4 * 2;
      const float2 pair = {__shfl_sync(kAllLanes, own[2 * i / kWarpSize], token),
                           __shfl_sync(kAllLanes, own[2 * i / kWarpSize], token + 1)};
      sums[i] *= rows.x * pair.x;
      sums[i + 1] *= rows.x * pair.y;
      sums[i + 2] *= rows.y * pair.x;
      sums[i + 3] *= rows.y * pair.y;
    }
  }
};

}  // namespace

GemmKernel fp8_kernel(DType type, int tile_tokens) {
  return find_kernel<Fp8Multiplier, 16, 32, 64, 96, 128, 192, 256, kStretchedTile>(type,
                                                                                   tile_tokens);
}

}  // namespace sailfin::cuda
