#include "backends/cuda/plans/skinny_plan.h"

#include <algorithm>

#include "backends/cuda/plans/op_limits.h"

namespace sailfin::cuda {
namespace {

/// For what the kernel declares itself.
constexpr int kStaticBytes = 2 * 1024;
/// Of an SM. More would keep the next kernel out.
constexpr int kResidentWarps = 24;
/// Of a block, where there are enough strips to give each SM kResidentBlocks.
constexpr int kUsualWarps = 8;
constexpr int kResidentBlocks = 4;
constexpr int kLongSlice = 4;

/// Every block reads all of its tokens, and multiplies only once its whole strips have come. So
/// with more tokens or a larger weight, the wgmma kernel makes up for its slower start.
bool is_faster(const Gpu& gpu, const Tuning& tuning, const GemmShape& shape, std::int64_t strips,
               std::int64_t weight_bytes) {
  const auto tuned = [&](std::string_view name, int otherwise) {
    return tuning.get(name, shape.rows, shape.columns, otherwise);
  };
  const bool is_router = 2 * strips <= gpu.multiprocessors && shape.rows <= kMostExperts;
  // Without wgmma, the other kernels are slow for a single tile of any size.
  const int most_tokens = tuned("skinny_tokens", gpu.has.wgmma ? 1 : kSkinnyTokens);
  const int most_mib = tuned("skinny_mib", !gpu.has.wgmma ? 1024 : (shape.is_grouped() ? 56 : 24));
  return (shape.tokens <= most_tokens || is_router) && weight_bytes <= std::int64_t{most_mib} << 20;
}

}  // namespace

std::optional<SkinnyPlan> plan_skinny_gemm(const Gpu& gpu, const Tuning& tuning,
                                           const GemmShape& shape) {
  if (tuning.is_deterministic()) return std::nullopt;
  const GemmPlan boxes = {.operands = shape.operands, .record_bytes = shape.record_bytes};
  const std::int64_t tiles =
      shape.is_grouped() ? shape.grouped.segments : ceil_div(shape.tokens, kSkinnyTokens);
  const std::int64_t strips = ceil_div(shape.rows, kStripRows) * tiles;
  SkinnyPlan plan = {.depth = boxes.depth(shape),
                     .slot_bytes = boxes.weight_bytes(kStripRows) +
                                   (shape.operands == Operands::kFp8Blocks ? 16 : 0)};
  const std::int64_t items = strips * plan.depth;
  if (!is_faster(gpu, tuning, shape, strips, items * plan.slot_bytes)) return std::nullopt;

  // Unpacking makes experts wait for the SM's instructions, of which each warp adds its own.
  const bool wants_few_warps = shape.is_grouped() && shape.operands == Operands::kMixed;
  const int spread = wants_few_warps ? kLongSlice
                                     : std::clamp<std::int64_t>(
                                           ceil_div(items, kResidentWarps * gpu.multiprocessors), 1,
                                           std::max(ceil_div(plan.depth, kUsualWarps), 2));
  plan.slices =
      std::min(ceil_div(plan.depth, tuning.get("skinny_items", spread)), kMostSkinnyWarps);
  plan.slice_items = ceil_div(plan.depth, plan.slices);
  plan.slices = ceil_div(plan.depth, plan.slice_items);
  plan.strips = std::clamp<std::int64_t>(
      tuning.get("skinny_strips", strips / kResidentBlocks / gpu.multiprocessors), 1,
      std::max(kUsualWarps / plan.slices, 1));
  plan.input_offset = plan.strips * plan.depth * plan.slot_bytes;
  // The padding spreads the tokens over all banks.
  plan.input_pitch = plan.depth * boxes.box_columns() * 2 + (is_fp8(shape.operands) ? 32 : 16);
  plan.shared_bytes =
      plan.input_offset + std::min<std::int64_t>(shape.tokens, kSkinnyTokens) * plan.input_pitch;
  if (plan.shared_bytes + kStaticBytes > gpu.shared_bytes) return std::nullopt;
  return plan;
}

}  // namespace sailfin::cuda
