#include "backends/cpu/moe.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/error.h"

namespace sailfin::cpu {
namespace {

std::int64_t rows_served(const WorkspaceNeeds& needs) {
  return needs.moe.experts.value > 0 ? needs.limits.rows : 0;
}

void check_size(const MoeWorkspace& workspace, const MoeArgs& args) {
  const auto check = [](std::int64_t size, std::int64_t limit, const char* what) {
    if (size <= limit) return;
    fail("a mixture of experts has {} {}, but its workspace was made for {}", size, what, limit);
  };
  check(args.routing.experts.value, workspace.needs.experts.value, "experts");
  check(args.input.rows, workspace.rows, "rows");
  check(args.routing.top_k, workspace.needs.top_k, "experts for each row");
  check(args.input.columns, workspace.needs.hidden, "columns");
  check(args.down->columns, workspace.needs.intermediate, "intermediate columns");
  if (args.routing.top_k < 1 || args.routing.top_k > args.routing.experts.value) {
    fail("a row cannot take {} of {} experts", args.routing.top_k, args.routing.experts.value);
  }
}

void score(const Kernels& kernels, Scoring scoring, std::span<const float> logits, float* scores) {
  if (scoring == Scoring::kSigmoid) {
    std::ranges::transform(logits, scores, [](float logit) { return 1 / (1 + std::exp(-logit)); });
    return;
  }
  const double sum = kernels.exponentiate(logits, kernels.largest(logits), 1, scores);
  kernels.scale(scores, std::ssize(logits), 1 / sum, scores);
}

std::int32_t local_index(const MoeArgs& args, std::int32_t expert) {
  return args.expert_map != nullptr ? args.expert_map[expert] : expert;
}

/// `scratch` holds two floats for each expert.
void route_row(const Kernels& kernels, const MoeArgs& args, std::int32_t row, float* scratch,
               std::span<ExpertChoice> choices) {
  if (args.cache_slots != nullptr && args.cache_slots[row] == kNoCacheSlot) {
    std::ranges::fill(choices, ExpertChoice{});
    return;
  }
  const Routing& routing = args.routing;
  const std::span scores(scratch, routing.experts.value);
  const std::span keys(scratch + scores.size(), scores.size());
  score(kernels, routing.scoring, {row_of(args.logits, row), scores.size()}, scores.data());
  // Every key starts above that of an expert that is taken, so none is taken twice.
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const float key = scores[i] + (routing.selection_bias ? routing.selection_bias[i] : 0);
    keys[i] = key > kLowest ? key : kLowest;
  }
  float sum = 0;
  for (ExpertChoice& choice : choices) {
    const auto best = static_cast<std::int32_t>(std::ranges::max_element(keys) - keys.begin());
    keys[best] = -std::numeric_limits<float>::infinity();
    choice = {row, local_index(args, best) == kAbsentExpert ? kAbsentExpert : best, scores[best]};
    sum += scores[best];
  }
  const float factor = routing.renormalizes ? routing.scale / sum : routing.scale;
  for (ExpertChoice& choice : choices) choice.weight *= factor;
}

void route(const Processor& processor, Scratch& scratch, const MoeArgs& args,
           std::span<ExpertChoice> choices) {
  constexpr std::int64_t kRowsPerTask = 16;
  const std::int64_t top_k = args.routing.top_k;
  const std::int64_t thread_floats =
      round_up(std::int64_t{2} * args.routing.experts.value, kMaxLanes);
  float* const memory = scratch.floats(thread_floats * processor.pool.threads());
  processor.pool.run(ceil_div(args.input.rows, kRowsPerTask), [&](std::int64_t task, int thread) {
    const std::int64_t end = std::min((task + 1) * kRowsPerTask, args.input.rows);
    for (std::int64_t row = task * kRowsPerTask; row < end; ++row) {
      route_row(processor.kernels, args, row, memory + thread * thread_floats,
                choices.subspan(row * top_k, top_k));
    }
  });
}

/// Leaves out the absent experts. Returns where each expert's choices end in `sorted`.
std::vector<std::int64_t> sort_by_expert(std::span<const ExpertChoice> choices,
                                         GlobalExpertCount experts,
                                         std::span<ExpertChoice> sorted) {
  std::vector<std::int64_t> places(experts.value);
  for (const ExpertChoice& choice : choices) {
    if (choice.expert != kAbsentExpert) ++places[choice.expert];
  }
  std::exclusive_scan(places.begin(), places.end(), places.begin(), std::int64_t{0});
  for (const ExpertChoice& choice : choices) {
    if (choice.expert != kAbsentExpert) sorted[places[choice.expert]++] = choice;
  }
  return places;
}

void start_sum(const Processor& processor, const MoeArgs& args) {
  if (args.shared.data == args.output.data) return;
  for_each_row(processor.pool, args.output, [&](std::int64_t row) {
    if (args.shared.data == nullptr) {
      std::fill_n(row_of(args.output, row), args.output.columns, 0);
    } else {
      std::copy_n(row_of(args.shared, row), args.output.columns, row_of(args.output, row));
    }
  });
}

/// `choices` are all those of one expert.
void add_expert(const Processor& processor, Scratch& scratch, const MoeWorkspace& workspace,
                const MoeArgs& args, std::span<const ExpertChoice> choices) {
  const auto weight_in = [&](const ExpertWeights* experts) {
    const std::int32_t local = local_index(args, choices.front().expert);
    return static_cast<const PackedExperts*>(experts)->weights.at(local).get();
  };
  const std::int64_t rows = std::ssize(choices);
  const std::int64_t hidden = args.input.columns;
  const Matrix gathered = {workspace.gathered.get(), DType::kFloat32, rows, hidden};
  const Matrix gated = {workspace.gated.get(), DType::kFloat32, rows, args.down->columns};
  for_each_row(processor.pool, gathered, [&](std::int64_t i) {
    std::copy_n(row_of(args.input, choices[i].row), hidden, row_of(gathered, i));
  });
  linear(processor, scratch, {gathered, weight_in(args.gate_up), gated});
  linear(processor, scratch, {gated, weight_in(args.down), gathered});
  for_each_row(processor.pool, gathered, [&](std::int64_t i) {
    float* const result = row_of(gathered, i);
    processor.kernels.scale(result, hidden, choices[i].weight, result);
    processor.kernels.add(result, hidden, row_of(args.output, choices[i].row));
  });
}

}  // namespace

MoeWorkspace::MoeWorkspace(const WorkspaceNeeds& workspace_needs)
    : needs(workspace_needs.moe),
      rows(rows_served(workspace_needs)),
      choices(rows * needs.top_k),
      sorted(rows * needs.top_k),
      gathered(allocate_buffer(rows * needs.hidden * sizeof(float))),
      gated(allocate_buffer(rows * needs.intermediate * sizeof(float))) {}

std::size_t MoeWorkspace::bytes(const WorkspaceNeeds& needs) {
  return rows_served(needs) * (2 * sizeof(ExpertChoice) * needs.moe.top_k +
                               sizeof(float) * (needs.moe.hidden + needs.moe.intermediate));
}

void moe(const Processor& processor, Scratch& scratch, MoeWorkspace& workspace,
         const MoeArgs& args) {
  check_size(workspace, args);
  const auto choices = std::span(workspace.choices).first(args.input.rows * args.routing.top_k);
  route(processor, scratch, args, choices);
  start_sum(processor, args);
  std::int64_t begin = 0;
  for (const std::int64_t end : sort_by_expert(choices, args.routing.experts, workspace.sorted)) {
    if (end == begin) continue;
    add_expert(processor, scratch, workspace, args,
               std::span(workspace.sorted).subspan(begin, end - begin));
    begin = end;
  }
}

}  // namespace sailfin::cpu
