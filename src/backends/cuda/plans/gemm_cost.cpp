// The constants are fitted to op_bench's timings of several models' layers on an H200. Times are in
// microseconds, and rates are per microsecond.

#include "backends/cuda/plans/gemm_cost.h"

#include <algorithm>
#include <cmath>

namespace sailfin::cuda {
namespace {

constexpr double kMemoryBytes = 4.9e6;
/// What one multiprocessor can request. Its partner's multicasts come on top.
constexpr double kBlockBytes = 61e3;
constexpr double kBlockFlops = 6.8e6;
constexpr double kLaunchTime = 2.9;
constexpr double kBoxTime = 0.018;
/// For each sum of a tile: storing it, and adding it up across a split.
constexpr double kStoreTime = 3.3e-5;
constexpr double kReduceTime = 1.8e-4;
constexpr double kMeetingTime = 2.6;
/// For a last tile that reaches past the weight, and for tiles that fill no warpgroup.
constexpr double kOverhangTime = 0.6;
constexpr double kShortTileTime = 0.5;

constexpr double kCublasBytes = 4.3e6;
constexpr double kCublasBlockFlops = 6.2e6;
constexpr double kCublasLaunchTime = 6;

/// Limits that lie close together overlap imperfectly, so this is a little above the largest.
double slowest_of(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) {
    const double square = time * time;
    sum += (square * square) * (square * square);
  }
  return std::sqrt(std::sqrt(std::sqrt(sum)));
}

double weight_bytes(const GemmShape& shape) {
  const double values = 1.0 * shape.rows * shape.columns;
  if (shape.operands == Operands::kMixed) {
    return values * shape.record_bytes / (kStripRows * kChunkColumns);
  }
  return is_fp8(shape.operands) ? values : 2 * values;
}

}  // namespace

double gemm_cost(const GemmShape& shape, const GemmPlan& plan) {
  const double waves = ceil_div(plan.tiles(shape), plan.blocks / plan.team_blocks());
  const double boxes = waves * ceil_div(plan.depth(shape), plan.split) * plan.boxes;
  const double tokens = std::min<std::int64_t>(shape.tokens, plan.tile_tokens);
  const double rows = plan.groups() * kGroupRows;
  const double box_bytes = plan.weight_bytes(plan.tile_rows) + plan.input_bytes(tokens) / plan.pair;
  // FP8 boxes have twice the columns at twice the rate.
  const bool is_mixed = plan.operands == Operands::kMixed;
  const double columns = is_mixed ? kChunkColumns : 64;
  double box_time = 2 * rows * plan.tile_tokens * columns / kBlockFlops;
  if (is_mixed) {
    box_time =
        std::max(box_time, plan.groups() * 0.085) * (1 + 0.4 / (plan.groups() * plan.slices));
  }
  double cost = kLaunchTime + boxes * kBoxTime + waves * rows * tokens * kStoreTime +
                slowest_of({boxes * box_bytes / kBlockBytes, boxes * box_time,
                            weight_bytes(shape) / kMemoryBytes});
  if (plan.split > 1) cost += rows * tokens * kReduceTime;
  if (plan.split > 1 && is_mixed && plan.meeting != Meeting::kAtomic) cost += 0.5;
  if (plan.meeting == Meeting::kInMemory) cost += kMeetingTime;
  // Rows that pad a warpgroup draw power, which under load slows all else down.
  cost += boxes * 2 * (rows - plan.tile_rows) * tokens * columns / kBlockFlops;
  if (plan.tile_rows < kGroupRows) cost += kShortTileTime;
  if (shape.rows % (std::int64_t{plan.tile_rows} * plan.pair) != 0) cost += kOverhangTime;
  return cost;
}

double cublas_cost(const Gpu& gpu, const GemmShape& shape) {
  const double flops = weight_bytes(shape) * shape.tokens;
  // The epilogue's pass reads every product, and writes half as many after a gate.
  const double pass_bytes = shape.has_epilogue ? 3.0 * shape.tokens * shape.rows : 0;
  return kCublasLaunchTime + pass_bytes / kCublasBytes +
         std::hypot(flops / kCublasBlockFlops / gpu.multiprocessors,
                    weight_bytes(shape) / kCublasBytes);
}

}  // namespace sailfin::cuda
