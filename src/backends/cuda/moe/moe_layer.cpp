#include "backends/cuda/moe/moe_layer.h"

#include <algorithm>

#include "backends/cuda/plans/moe_plan.h"
#include "backends/cuda/rows/rows.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

/// Twice the places that even routing would take, and all of a small step's.
std::int64_t likely_places(const MoeShape& shape) {
  constexpr std::int64_t kSpare = 128;
  const std::int64_t places = shape.tokens * shape.top_k;
  return std::min(places, kSpare + 2 * places * shape.local_experts.value / shape.experts.value);
}

}  // namespace

bool PackedExperts::can_leave_sum() const { return rows <= kWidestCombiningNorm; }

MoeLayer::MoeLayer(const WorkspaceNeeds& needs)
    : needs_(needs.moe), rows_(std::int64_t{needs.limits.rows} * needs.moe.dp_size) {
  static_assert(sizeof(Segment) == kSegmentBytes, "MoeMemory counts on it");
  const MoeMemory parts(needs);
  if (parts.end == 0) return;
  memory_ = allocate_device(parts.end);
  std::byte* const start = memory_.get();
  const auto words = [&](std::size_t offset) { return reinterpret_cast<int*>(start + offset); };
  routes_ = {.weights = reinterpret_cast<float*>(start + parts.weights),
             .places = words(parts.places),
             .chosen = words(parts.chosen),
             .tokens = words(parts.tokens),
             .experts = words(parts.experts),
             .segments = reinterpret_cast<Segment*>(start + parts.segments),
             .starts = words(parts.starts),
             .counts = words(parts.counts)};
  hidden_ = start + parts.hidden;
  gated_ = start + parts.gated;
  prepared_ = start + parts.prepared;
  CudaStream stream;
  stream.zero(start, parts.end);
  stream.synchronize();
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
  output_ = args.output;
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
  const Activation gated(sorted(gated_, down.columns), gate_up.output_format_for(down));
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
  multiply(gate_up, describe_product(gate_up, grouped.gathers ? args.input : hidden, gated), true);

  grouped.gathers = false;
  Matrix input = gated.memory();
  if (down.needs_prepared_input() && !gated.format().is_fp8) {
    input = sorted(prepared_, down.code_columns);
    prepare_rows(queue, down, rows_of(gated.matrix(), nullptr), input);
  }
  multiply(down, describe_product(down, input, hidden), false);

  terms_ = {.weights = routes_.weights,
            .places = routes_.places,
            .results = hidden_,
            .shared = args.shared.data,
            .first_shared = static_cast<int>(args.first_shared_row),
            .shared_tokens = static_cast<int>(args.shared.rows),
            .top_k = shape.top_k,
            .row_vectors = static_cast<int>(hidden.row_bytes() / sizeof(uint4))};
  if (!args.output.is_pending()) launch_combine(queue, terms_, args.output.matrix());
}

Combination MoeLayer::terms_of(const Partial& partial) const {
  partial.check_is(output_);
  return partial.is_pending() ? terms_ : Combination();
}

}  // namespace sailfin::cuda
