#include "backends/cuda/plans/moe_plan.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "backends/cuda/plans/op_limits.h"

namespace sailfin::cuda {
namespace {

/// Real routing is less even than chance, so tiles leave room for this many deviations.
constexpr double kSpareDeviations = 2.5;

/// The segments of an expert that has tokens, if their number is normally distributed.
double mean_segments(double mean_tokens, int tile_tokens) {
  double segments = 1;
  for (int full = tile_tokens; full < 2 * mean_tokens + tile_tokens; full += tile_tokens) {
    segments += std::erfc((full - mean_tokens) / std::sqrt(2 * mean_tokens)) / 2;
  }
  return segments;
}

int choose_tile_tokens(const Gpu& gpu, const MoeShape& shape, double mean) {
  const double busiest = std::min<double>(mean + kSpareDeviations * std::sqrt(mean), shape.tokens);
  if (!gpu.has.wgmma) return busiest <= 16 ? 16 : (busiest <= 32 ? 32 : 64);
  for (const int width : kTileWidths) {
    if (width >= busiest && (width > kNarrowestTile || shape.mixed_products == 2)) return width;
  }
  return shape.mixed_products == 0 && gpu.multiprocessors > 1 ? kStretchedTile : kWidestTile;
}

}  // namespace

MoeMemory::MoeMemory(const WorkspaceNeeds& needs) {
  const MoeNeeds& moe = needs.moe;
  if (moe.experts.value == 0) return;
  check_routing_support(needs);
  constexpr std::size_t kAlignment = 256;
  constexpr std::size_t kWord = 4;
  constexpr std::size_t kValue = 2;
  const auto take = [this](std::size_t bytes) {
    return std::exchange(end, end + round_up(bytes, kAlignment));
  };
  const std::int64_t choices = std::int64_t{needs.limits.rows} * moe.dp_size * moe.top_k;
  for (std::size_t* list : {&weights, &places, &chosen, &tokens, &experts}) {
    *list = take(kWord * choices);
  }
  starts = take(kWord * (kMostExperts + 1));
  counts = take(kWord * (kMostExperts + 1));
  segments = take(kSegmentBytes * (1 + moe.experts.value + choices / kNarrowestTile));
  const std::int64_t rows = choices + kStretchedTile;
  hidden = take(kValue * rows * moe.hidden);
  gated = take(kValue * rows * moe.intermediate);
  prepared = take(kValue * rows * (moe.intermediate + kMostRunPadding));
}

std::int64_t most_segments(const MoeShape& shape, int tile_tokens) {
  const std::int64_t choices = shape.tokens * std::min(shape.top_k, shape.local_experts.value);
  const std::int64_t experts = std::min<std::int64_t>(choices, shape.local_experts.value);
  return std::min(experts + (choices - experts) / tile_tokens,
                  experts * ceil_div(shape.tokens, tile_tokens));
}

GroupedShape plan_segments(const Gpu& gpu, const MoeShape& shape) {
  const double chance = 1.0 * shape.top_k / shape.experts.value;
  const double mean = shape.tokens * chance;
  const int tile_tokens = choose_tile_tokens(gpu, shape, mean);
  const double experts = shape.local_experts.value * (1 - std::pow(1 - chance, shape.tokens));
  const std::int64_t most = most_segments(shape, tile_tokens);
  const auto whole = [&](double count) {
    return std::clamp<std::int64_t>(std::llround(count), 1, most);
  };
  return {.tile_tokens = tile_tokens,
          .experts = whole(experts),
          .segments = whole(experts * mean_segments(mean, tile_tokens)),
          .most_segments = most,
          .longest = static_cast<int>(std::min<std::int64_t>(shape.tokens, tile_tokens))};
}

}  // namespace sailfin::cuda
