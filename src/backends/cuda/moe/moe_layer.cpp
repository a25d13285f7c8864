#include "backends/cuda/moe/moe_layer.h"

#include <algorithm>
#include <limits>

#include "backends/cuda/plans/moe_plan.h"
#include "backends/cuda/rows/rows.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

void check_rows(const WorkspaceNeeds& needs) {
  const int most_rows = (std::numeric_limits<int>::max() / 2) / needs.moe.top_k / needs.moe.dp_size;
  if (needs.limits.rows > most_rows) {
    fail("the GPU kernels route up to {} tokens at once; lower --max-num-batched-tokens",
         most_rows);
  }
}

/// Twice the places that even routing would take, and all of a small step's.
std::int64_t likely_places(const MoeShape& shape) {
  constexpr std::int64_t kSpare = 128;
  const std::int64_t places = shape.tokens * shape.top_k;
  return std::min(places, kSpare + 2 * places * shape.local_experts.value / shape.experts.value);
}

}  // namespace

MoeLayer::MoeLayer(const WorkspaceNeeds& needs)
    : needs_(needs.moe), rows_(std::int64_t{needs.limits.rows} * needs.moe.dp_size) {
  if (needs_.experts.value == 0) return;
  check_rows(needs);
  memory_ = allocate_device(bytes(needs));
  CudaStream stream;
  stream.zero(memory_.get(), lay_out(needs, memory_.get()));
  stream.synchronize();
}

std::size_t MoeLayer::bytes(const WorkspaceNeeds& needs) {
  // The memory plan asks before any weight is read.
  check_routing_support(needs.moe);
  return needs.moe.experts.value == 0 ? 0 : MoeLayer().lay_out(needs, nullptr);
}

std::size_t MoeLayer::lay_out(const WorkspaceNeeds& needs, std::byte* start) {
  constexpr std::size_t kAlignment = 256;
  std::size_t size = 0;
  const auto place = [&]<typename T>(T*& target, std::int64_t count) {
    target = start == nullptr ? nullptr : reinterpret_cast<T*>(start + size);
    size += round_up(count * sizeof(T), kAlignment);
  };
  const MoeNeeds& moe = needs.moe;
  const std::int64_t choices = std::int64_t{needs.limits.rows} * moe.dp_size * moe.top_k;
  place(routes_.weights, choices);
  for (std::int32_t** list :
       {&routes_.places, &routes_.chosen, &routes_.tokens, &routes_.experts}) {
    place(*list, choices);
  }
  place(routes_.starts, kMostExperts + 1);
  place(routes_.counts, kMostExperts + 1);
  place(routes_.segments, 1 + moe.experts.value + choices / kNarrowestTile);
  const std::int64_t rows = choices + kStretchedTile;
  place(hidden_, 2 * rows * moe.hidden);
  place(gated_, 2 * rows * moe.intermediate);
  place(prepared_, 2 * rows * (moe.intermediate + kMostRunPadding));
  return size;
}

void MoeLayer::check_size(const MoeArgs& args) const {
  if (args.input.rows > rows_) {
    fail("a MoE layer got {} rows, and its workspace is for {}; raise --max-num-batched-tokens",
         args.input.rows, rows_);
  }
  const PackedWeight& down = *static_cast<const PackedExperts*>(args.down)->stack;
  if (args.routing.experts > needs_.experts || args.routing.top_k > needs_.top_k ||
      args.input.columns > needs_.hidden || down.columns > needs_.intermediate ||
      down.code_columns > needs_.intermediate + kMostRunPadding) {
    fail("a MoE layer that takes {} of {} experts of {} x {} is larger than its workspace",
         args.routing.top_k, args.routing.experts.value, args.input.columns, args.down->columns);
  }
}

void MoeLayer::run(const Queue& queue, Linear& linear, const MoeArgs& args) {
  check_size(args);
  if (args.input.rows == 0) return;
  const PackedWeight& gate_up = *static_cast<const PackedExperts*>(args.gate_up)->stack;
  const PackedWeight& down = *static_cast<const PackedExperts*>(args.down)->stack;
  const MoeShape shape = {
      args.input.rows, args.routing.top_k, args.routing.experts, args.gate_up->count,
      int{gate_up.operands == Operands::kMixed} + int{down.operands == Operands::kMixed}};
  GroupedShape grouped = plan_segments(queue.gpu, shape);
  launch_routing(queue, args, grouped.tile_tokens, routes_);

  // With spare rows, because a copy that reaches past the end of a matrix is slow.
  const std::int64_t places = shape.tokens * shape.top_k;
  const auto sorted = [&](std::byte* memory, std::int64_t columns) {
    return Matrix{memory, args.input.type, places + grouped.tile_tokens, columns};
  };
  const Matrix hidden = sorted(hidden_, args.input.columns);
  const Matrix gated = sorted(gated_, down.columns);
  const auto rows_of = [&](const Matrix& matrix, const std::int32_t* indices) {
    RowList rows = {matrix, places, indices, routes_.experts};
    if (shape.local_experts.value < shape.experts.value) {
      rows.used = &routes_.segments->first_token;
      rows.likely_used = likely_places(shape);
    }
    return rows;
  };
  const auto multiply = [&](const PackedWeight& weight, Product product, bool is_first) {
    // The pass that rounds an input lets the next kernel start only once the routes are there.
    product.grouping = {.segments = routes_.segments + 1,
                        .segment_count = &routes_.segments->expert,
                        .longest = grouped.longest,
                        .sources = grouped.gathers ? routes_.tokens : nullptr,
                        .is_fresh = is_first && !is_fp8(weight.operands),
                        .expert_bytes = weight.expert_bytes(),
                        .expert_scales = weight.expert_scales()};
    linear.run_grouped(queue, product, grouped);
  };

  const bool is_narrow =
      !queue.gpu.has.wgmma || (can_gather(gate_up.operands, grouped.tile_tokens) &&
                               queue.tuning->get("moe_gather", 1) != 0);
  grouped.gathers = is_narrow && !gate_up.needs_prepared_input();
  if (gate_up.needs_prepared_input()) {
    prepare_rows(queue, gate_up, rows_of(args.input, routes_.tokens), hidden);
  } else if (!grouped.gathers) {
    launch_copy_rows(queue, rows_of(args.input, routes_.tokens), hidden);
  }
  multiply(gate_up, describe_product(gate_up, grouped.gathers ? args.input : hidden, gated, &down),
           true);

  grouped.gathers = false;
  Matrix input = gated;
  if (down.needs_prepared_input() && !rounds_for(gate_up, down)) {
    input = sorted(prepared_, down.code_columns);
    prepare_rows(queue, down, rows_of(gated, nullptr), input);
  }
  multiply(down, describe_product(down, input, hidden, nullptr), false);

  const Combination parts = {.weights = routes_.weights,
                             .places = routes_.places,
                             .results = hidden_,
                             .shared = args.shared.data,
                             .first_shared = static_cast<int>(args.first_shared_row),
                             .shared_tokens = static_cast<int>(args.shared.rows),
                             .top_k = shape.top_k,
                             .row_vectors = static_cast<int>(hidden.row_bytes() / sizeof(uint4))};
  const bool is_left = args.is_for_norm && hidden.columns <= kWidestCombiningNorm;
  left_for_norm_ = is_left ? parts : Combination();
  if (!is_left) launch_combine(queue, parts, args.output);
}

}  // namespace sailfin::cuda
