// The constants are fitted to op_bench's timings of several models' layers on an H200. Times are in
// microseconds, and rates are per microsecond.

#include "backends/cuda/plans/gemm_cost.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace sailfin::cuda {
namespace {

constexpr double kMemoryBytes = 4.9e6;
/// What one multiprocessor can request. Its partner's multicasts come on top.
constexpr double kBlockBytes = 61e3;
/// What it gets from memory while the others do the same. Only block FP8 was fitted with it.
constexpr double kStreamedBlockBytes = 39e3;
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
  const double values = 1.0 * shape.grouped.experts * shape.rows * shape.columns;
  if (shape.operands == Operands::kMixed) {
    return values * shape.record_bytes / (kStripRows * kChunkColumns);
  }
  return is_fp8(shape.operands) ? values : 2 * values;
}

/// What one block does.
struct Share {
  Share(const GemmShape& shape, const GemmPlan& plan)
      : waves(ceil_div(plan.tiles(shape), plan.blocks / plan.team_blocks())),
        stages(waves * ceil_div(plan.depth(shape), plan.split)),
        boxes(stages * plan.boxes),
        tokens(std::min<std::int64_t>(shape.tokens, plan.tile_tokens)),
        rows(plan.groups() * kGroupRows),
        bytes(boxes *
              (plan.weight_bytes(plan.tile_rows) + 1.0 * plan.input_bytes(tokens) / plan.pair)) {}

  double waves;
  double stages;
  double boxes;
  // Of a tile.
  double tokens;
  double rows;
  double bytes;
};

/// An FP8 box has twice the columns of a 16-bit one at twice the rate, so it costs the same.
double in_place_cost(const GemmShape& shape, const GemmPlan& plan) {
  constexpr double kColumns = GemmPlan().box_columns();
  const auto [waves, stages, boxes, tokens, rows, bytes] = Share(shape, plan);
  const double box_flops = 2 * rows * plan.tile_tokens * kColumns;
  const bool streams = plan.operands == Operands::kFp8Blocks && !shape.is_grouped() &&
                       shape.tokens <= plan.tile_tokens;
  // The ring is full before the launch's input is ready.
  const double later_boxes = std::max(boxes - plan.stages * plan.boxes, 0.0);
  const double streamed = streams ? later_boxes * plan.weight_bytes(plan.tile_rows) : 0;
  double cost = kLaunchTime + boxes * kBoxTime + waves * rows * tokens * kStoreTime +
                slowest_of({bytes / kBlockBytes, streamed / kStreamedBlockBytes,
                            boxes * box_flops / kBlockFlops, weight_bytes(shape) / kMemoryBytes});
  if (plan.split > 1) cost += rows * tokens * kReduceTime;
  if (plan.meeting == Meeting::kInMemory) cost += kMeetingTime * (is_fp8(plan.operands) ? 3 : 1);
  // Rows that pad a warpgroup draw power, which under load slows all else down.
  cost += boxes * 2 * (rows - plan.tile_rows) * tokens * kColumns / kBlockFlops;
  if (plan.tile_rows < kGroupRows) cost += kShortTileTime;
  if (shape.rows % (std::int64_t{plan.tile_rows} * plan.pair) != 0) cost += kOverhangTime;
  return cost;
}

/// Unpacking is the limit here, and not memory.
double mixed_cost(const GemmShape& shape, const GemmPlan& plan) {
  // For a warpgroup's box: unpacking it, each token, and the pauses that no other warpgroup fills.
  constexpr double kUnpackTime = 0.03;
  constexpr double kTokenTime = 0.00186;
  constexpr double kLoneGroupTime = 0.04;
  constexpr double kStepTime = 0.008;
  constexpr double kMixedMemoryBytes = 5.9e6;
  constexpr double kPairTime = 0.56;
  constexpr double kLargeClusterTime = 0.94;
  constexpr double kTwoStagesFactor = 1.07;
  constexpr double kSumTime = 1.3e-4;
  // By Meeting.
  constexpr std::array kSplitTimes = {0.63, 4.6, 0.0};

  const Share share(shape, plan);
  const double box_time = kUnpackTime + kTokenTime * plan.tile_tokens +
                          kLoneGroupTime / std::pow(plan.groups() * plan.slices, 2);
  double cost = slowest_of({share.bytes / kBlockBytes, share.boxes * plan.groups() * box_time,
                            weight_bytes(shape) / kMixedMemoryBytes});
  if (plan.stages == 2) cost *= kTwoStagesFactor;
  cost += kLaunchTime + (share.boxes + share.stages) * kStepTime;
  if (plan.split > 1) {
    cost += kSplitTimes.at(static_cast<int>(plan.meeting)) + share.rows * share.tokens * kSumTime;
  }
  if (plan.pair > 1) cost += kPairTime;
  if (plan.cluster_blocks() > 4) cost += kLargeClusterTime;
  return cost;
}

}  // namespace

double gemm_cost(const GemmShape& shape, const GemmPlan& plan) {
  return plan.operands == Operands::kMixed ? mixed_cost(shape, plan) : in_place_cost(shape, plan);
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
