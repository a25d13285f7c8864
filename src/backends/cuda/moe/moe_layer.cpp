#include "backends/cuda/moe/moe_layer.h"

#include <algorithm>
#include <optional>

#include "backends/cuda/gemm/skinny_gemm.h"
#include "backends/cuda/plans/moe_plan.h"
#include "backends/cuda/rows/rows.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

/// Beyond, tokens that share an expert should also share its weights.
constexpr int kMostDirectTokens = 2;

const PackedWeight& stack_of(const ExpertWeights* experts) {
  return *static_cast<const PackedExperts*>(experts)->stack;
}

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
  const PackedWeight& down = stack_of(args.down);
  if (args.routing.all_experts() > needs_.experts.value || args.routing.choices() > needs_.top_k ||
      args.input.columns > needs_.hidden || down.columns > needs_.intermediate ||
      down.code_columns > needs_.intermediate + kMostRunPadding) {
    fail("a MoE layer that takes {} of {} experts of {} x {} is larger than its workspace",
         args.routing.choices(), args.routing.all_experts(), args.input.columns,
         args.down->columns);
  }
}

bool MoeLayer::run_direct(const Queue& queue, const MoeArgs& args) const {
  const PackedWeight& gate_up = stack_of(args.gate_up);
  const PackedWeight& down = stack_of(args.down);
  if (args.input.rows > queue.tuning->get("moe_direct", kMostDirectTokens) || gate_up.permutation ||
      down.permutation || args.routing.groups > 0) {
    return false;
  }
  const int choices = args.input.rows * args.routing.choices();
  const auto plan_for = [&](const PackedWeight& weight) {
    GemmShape shape = shape_of(weight, 1);
    shape.grouped = {.tile_tokens = 1, .segments = choices};
    return plan_skinny_gemm(queue.gpu, *queue.tuning, shape);
  };
  const std::optional first = plan_for(gate_up);
  const std::optional second = plan_for(down);
  if (!first || !second) return false;

  DirectRouting direct = {static_cast<const float*>(args.logits.data),
                          static_cast<int>(args.logits.columns),
                          args.routing,
                          args.expert_map,
                          args.cache_slots,
                          routes_.weights,
                          routes_.places};
  const Matrix gated = {gated_, args.input.type, choices, down.columns};
  const Matrix results = {hidden_, args.input.type, choices, args.input.columns};
  launch_skinny_gemm(queue, *first, describe_product(gate_up, args.input, gated), choices, direct);
  direct.weights = nullptr;
  direct.places = nullptr;
  launch_skinny_gemm(queue, *second, describe_product(down, gated, results), choices, direct);
  return true;
}

void MoeLayer::run_sorted(const Queue& queue, Linear& linear, const MoeArgs& args) const {
  const PackedWeight& gate_up = stack_of(args.gate_up);
  const PackedWeight& down = stack_of(args.down);
  const MoeShape shape = {
      args.input.rows,
      args.routing.choices(),
      {args.routing.all_experts()},
      args.gate_up->count,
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
  const auto multiply = [&](const PackedWeight& weight, const Matrix& input,
                            const Activation& output, bool is_first) {
    Product product = describe_product(weight, {input, weight.input_format()}, output);
    Grouping& grouping = product.grouping;
    grouping.segments = routes_.segments + 1;
    grouping.segment_count = &routes_.segments->expert;
    grouping.longest = grouped.longest;
    grouping.sources = grouped.gathers ? routes_.tokens : nullptr;
    // The pass that rounds an input lets the next kernel start only once the routes are there.
    grouping.is_fresh = is_first && !is_fp8(weight.operands);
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
  multiply(gate_up, grouped.gathers ? args.input : hidden, gated, true);

  grouped.gathers = false;
  Matrix input = gated.memory();
  if (down.needs_prepared_input() && !gated.format().is_fp8) {
    input = sorted(prepared_, down.code_columns);
    prepare_rows(queue, down, rows_of(gated.matrix(), nullptr), input);
  }
  multiply(down, input, hidden, false);
}

void MoeLayer::run(const Queue& queue, Linear& linear, const MoeArgs& args) {
  check_size(args);
  output_ = args.output;
  if (args.input.rows == 0) return;
  if (!run_direct(queue, args)) run_sorted(queue, linear, args);
  terms_ = {.weights = routes_.weights,
            .places = routes_.places,
            .results = hidden_,
            .shared = args.shared.data,
            .first_shared = static_cast<int>(args.first_shared_row),
            .shared_tokens = static_cast<int>(args.shared.rows),
            .top_k = args.routing.choices(),
            .row_vectors = static_cast<int>(args.input.row_bytes() / sizeof(uint4))};
  if (!args.output.is_pending()) launch_combine(queue, terms_, args.output.matrix());
}

Combination MoeLayer::terms_of(const Partial& partial) const {
  partial.check_is(output_);
  return partial.is_pending() ? terms_ : Combination();
}

}  // namespace sailfin::cuda
