#include "backends/cuda/plans/lora_launch.h"

#include <algorithm>
#include <cstdint>
#include <span>

#include "ops/workspace.h"

namespace sailfin::cuda {
namespace {

/// So many warps keep the memory of any GPU busy.
constexpr int kEnoughWarps = 2048;
/// Every warp that expands a narrow tile reads them all.
constexpr int kMostSplits = 32;
/// A row's sums must not depend on the size of its step.
constexpr int kDeterministicSplits = 8;
/// With more, a block for each SM would take longer than the launch that it saves.
constexpr int kMostFusedRows = 128;

int count_strips(const LoraLinearArgs& args) {
  const bool is_gated = args.linear.weight->activation != ActivationFn::kNone;
  int strips = 0;
  for (const LoraBand& band :
       std::span(args.site.bands).first(is_gated ? 1 : args.site.band_count)) {
    strips += ceil_div(band.rows, lora_strip_columns(args.plan.tile_rows));
  }
  return strips;
}

}  // namespace

LoraLaunch plan_lora(const Gpu& gpu, const Tuning& tuning, bool is_contended,
                     const LoraLinearArgs& args) {
  const Weight& weight = *args.linear.weight;
  const auto tuned = [&](std::string_view name, int otherwise) {
    return tuning.get(name, weight.rows, weight.columns, otherwise);
  };
  const LoraPlan& plan = args.plan;
  const auto rows = static_cast<int>(args.linear.input.memory().rows);
  const auto columns = static_cast<int>(weight.columns);
  const int full_tiles = ceil_div(rows, plan.tile_rows);
  const int most_splits = tuning.is_deterministic()
                              ? kDeterministicSplits
                              : std::min(kEnoughWarps / (full_tiles * args.site.factors),
                                         tuned("lora_splits", kMostSplits));

  LoraLaunch launch;
  launch.depth = round_up(ceil_div(columns, std::max(most_splits, 1)), kLoraRunColumns);
  launch.splits = ceil_div(columns, launch.depth);
  launch.strips = count_strips(args);
  // Its blocks wait for each other, so nothing else that spins may keep one from starting.
  launch.is_fused = plan.tile_rows == kNarrowLoraTile && gpu.sharers == 1 && !is_contended &&
                    rows <= tuned("lora_fused", gpu.has.dependent_launch ? kMostFusedRows : 0);
  const int shrinking = plan.most_tiles * args.slots.slices * args.site.factors * launch.splits;
  const int expanding = plan.most_tiles * launch.strips;
  if (!launch.is_fused) {
    launch.shrink_blocks = ceil_div(shrinking, kLoraWarps);
    launch.expand_blocks = ceil_div(expanding, kLoraWarps);
    return launch;
  }
  launch.shrink_blocks = launch.expand_blocks =
      std::clamp(tuned("lora_blocks", std::max(shrinking, expanding)), 1, gpu.multiprocessors);
  return launch;
}

std::size_t lora_partial_bytes(const WorkspaceNeeds& needs, const Tuning& tuning) {
  const std::int64_t unsplit = std::int64_t{needs.limits.rows} * needs.lora.factors;
  const std::int64_t sums = tuning.is_deterministic()
                                ? unsplit * kDeterministicSplits
                                : std::max(unsplit, std::int64_t{kEnoughWarps} * kWideLoraTile);
  return sizeof(float) * kSliceRank * sums * needs.lora.slices;
}

}  // namespace sailfin::cuda
