#include "backends/cuda/gemm/hopper_gemm.h"

#include <algorithm>

#include "backends/cuda/check.h"
#include "backends/cuda/gemm/tensor_map.h"

namespace sailfin::cuda {

ClusterCounts count_gemm_clusters() {
  ClusterCounts counts = {};
  const GemmKernel kernel = dense_kernel(DType::kBFloat16, 128);
  for (unsigned blocks = 1; blocks < counts.size(); ++blocks) {
    counts[blocks] = count_resident_clusters(
        reinterpret_cast<const void*>(kernel),
        {blocks, gemm_threads(Operands::kDense, 128, 2, false), kMaxSharedBytes, blocks});
  }
  return counts;
}

void launch_hopper_gemm(const Queue& queue, const GemmPlan& plan, const Product& product,
                        const SplitScratch& scratch) {
  const bool is_mixed = plan.operands == Operands::kMixed;
  const auto find = is_mixed ? mixed_kernel : (is_fp8(plan.operands) ? fp8_kernel : dense_kernel);
  const GemmKernel kernel = find(product.type, plan.tile_tokens);
  if (kernel == nullptr) check(cudaErrorInvalidConfiguration, "choosing a tile for a product");

  const int tokens = product.output.tokens;
  const bool gathers = product.grouping.sources != nullptr;
  const int rows = product.output.rows;
  const int columns = product.weight.columns;
  // Boxes reach as little as they can past the last token. Those of a pair may overlap for that.
  const int loaded =
      std::min(product.grouping.longest > 0 ? product.grouping.longest : tokens, plan.tile_tokens);
  const int input_rows = plan.pair == 1 ? loaded : round_up(ceil_div(loaded, 2), 8);
  const int row_tiles = ceil_div(rows, plan.tile_rows * plan.pair);
  GemmParams params = {
      .weight = is_mixed ? CUtensorMap() : map_boxes(product.weight, plan.tile_rows),
      .input = gathers ? CUtensorMap() : map_boxes(product.input, input_rows),
      .product = product,
      .plan = plan,
      .scratch = scratch,
      .row_tiles = row_tiles,
      .token_tiles = ceil_div(tokens, plan.tile_tokens),
      .boxes = ceil_div(columns, plan.box_columns()),
      .row_tiles_divisor = FastDivisor(row_tiles),
      .input_rows = input_rows,
      .second_token = round_up(loaded, 8) - input_rows,
      .stage_bytes = plan.stage_bytes(),
      .input_offset = plan.input_offset(),
      .weight_box_bytes = plan.weight_bytes(plan.tile_rows),
      .inbox_offset = plan.has_own_inbox() ? plan.ring_bytes() + plan.trailer_bytes() : 0};
  for (int index = 0; index <= plan.split; ++index) {
    params.depths.at(index) = plan.depth({tokens, rows, columns}) * index / plan.split;
  }
  Grid grid;
  grid.blocks = plan.team_blocks();
  grid.layers = plan.blocks / plan.team_blocks();
  grid.threads =
      gemm_threads(plan.operands, plan.tile_tokens, plan.groups() * plan.slices, gathers);
  grid.shared_bytes = plan.shared_bytes();
  grid.cluster_blocks = plan.cluster_blocks();
  launch(queue, kernel, grid, params);
}

}  // namespace sailfin::cuda
