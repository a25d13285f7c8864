#include "backends/cpu/moe.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "core/error.h"

namespace sailfin::cpu {
namespace {

std::int64_t rows_served(const WorkspaceNeeds& needs) {
  return needs.moe.experts.value > 0 ? std::int64_t{needs.moe.dp_size} * needs.limits.rows : 0;
}

void check_size(const MoeWorkspace& workspace, const MoeArgs& args) {
  const auto check = [](std::int64_t size, std::int64_t limit, const char* what) {
    if (size <= limit) return;
    fail("a mixture of experts has {} {}, but its workspace was made for {}", size, what, limit);
  };
  check(args.routing.all_experts(), workspace.needs.experts.value, "experts");
  check(args.input.rows, workspace.rows, "rows");
  check(args.routing.choices(), workspace.needs.top_k, "experts for each row");
  check(args.input.columns, workspace.needs.hidden, "columns");
  check(args.down->columns, workspace.needs.intermediate, "intermediate columns");
}

float sigmoid(float logit) { return 1 / (1 + std::exp(-logit)); }

void score(const Kernels& kernels, Scoring scoring, std::span<const float> logits, float* scores) {
  if (scoring == Scoring::kSigmoid) {
    std::ranges::transform(logits, scores, sigmoid);
    return;
  }
  const double sum = kernels.exponentiate(logits, kernels.largest(logits), 1, scores);
  kernels.scale(scores, std::ssize(logits), 1 / sum, scores);
}

std::int32_t local_index(const MoeArgs& args, std::int32_t expert) {
  return args.expert_map != nullptr ? args.expert_map[expert] : expert;
}

/// Gives the experts of all but the best groups the key of one that is taken.
void drop_groups(const Routing& routing, std::span<float> keys) {
  const std::size_t size = keys.size() / routing.groups;
  std::vector<std::pair<float, std::size_t>> ranked;
  for (std::size_t first = 0; first < keys.size(); first += size) {
    float best = -INFINITY;
    float next = -INFINITY;
    for (const float key : keys.subspan(first, size)) {
      next = std::max(next, std::min(best, key));
      best = std::max(best, key);
    }
    const float sum = best + next;
    ranked.emplace_back(std::isnan(sum) ? INFINITY : -sum, first);
  }
  std::ranges::sort(ranked);
  for (const auto& [sum, first] : std::span(ranked).subspan(routing.top_groups)) {
    std::ranges::fill(keys.subspan(first, size), -INFINITY);
  }
}

/// Calls `take(expert, score)` for a row's experts, the best first. `scratch` holds two floats for
/// each expert.
template <typename Take>
void choose_experts(const Kernels& kernels, const Routing& routing, const float* logits,
                    float* scratch, const Take& take) {
  const std::span scores(scratch, routing.experts.value);
  const std::span keys(scratch + scores.size(), scores.size());
  std::copy_n(logits, keys.size(), keys.begin());
  if (routing.logit_bias != nullptr) kernels.add(routing.logit_bias, std::ssize(keys), keys.data());
  score(kernels, routing.scoring, keys, scores.data());
  // Every key starts above that of an expert that is taken, so none is taken twice.
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const float key = scores[i] + (routing.selection_bias ? routing.selection_bias[i] : 0);
    keys[i] = key > kLowest ? key : kLowest;
  }
  if (routing.groups > 0) drop_groups(routing, keys);
  for (int taken = 0; taken < routing.top_k; ++taken) {
    const auto best = static_cast<std::int32_t>(std::ranges::max_element(keys) - keys.begin());
    keys[best] = -std::numeric_limits<float>::infinity();
    take(best, scores[best]);
  }
}

/// Calls `visit(row, scratch)` for each row, with the scratch that choose_experts needs.
template <typename Visit>
void for_routed_rows(ThreadPool& pool, Scratch& scratch, const Routing& routing, std::int64_t rows,
                     const Visit& visit) {
  constexpr std::int64_t kRowsPerTask = 16;
  if (routing.top_k < 1 || routing.top_k > routing.experts.value) {
    fail("a row cannot take {} of {} experts", routing.top_k, routing.experts.value);
  }
  const std::int64_t thread_floats = round_up(std::int64_t{2} * routing.experts.value, kMaxLanes);
  float* const memory = scratch.floats(thread_floats * pool.threads());
  pool.run(ceil_div(rows, kRowsPerTask), [&](std::int64_t task, int thread) {
    const std::int64_t end = std::min((task + 1) * kRowsPerTask, rows);
    for (std::int64_t row = task * kRowsPerTask; row < end; ++row) {
      visit(row, memory + thread * thread_floats);
    }
  });
}

bool is_padding(const std::int32_t* cache_slots, std::int64_t row) {
  return cache_slots != nullptr && cache_slots[row] == kNoCacheSlot;
}

void route_row(const Kernels& kernels, const MoeArgs& args, std::int32_t row, float* scratch,
               std::span<ExpertChoice> choices) {
  if (is_padding(args.cache_slots, row)) {
    std::ranges::fill(choices, ExpertChoice{});
    return;
  }
  const Routing& routing = args.routing;
  auto next = choices.begin();
  float sum = 0;
  const auto take = [&](std::int32_t expert, float weight) {
    sum += weight;
    if (routing.expert_scales != nullptr) weight *= routing.expert_scales[expert];
    *next++ = {row, local_index(args, expert) == kAbsentExpert ? kAbsentExpert : expert, weight};
  };
  choose_experts(kernels, routing, row_of(args.logits, row), scratch, take);
  const float factor = routing.renormalizes ? routing.scale / sum : routing.scale;
  for (ExpertChoice& choice : choices.first(routing.top_k)) choice.weight *= factor;
  if (routing.shared == SharedWeight::kNone) return;
  const std::int32_t last = routing.experts.value;
  const bool is_gated = routing.shared == SharedWeight::kGated;
  choices.back() = {row, last, is_gated ? sigmoid(row_of(args.logits, row)[last]) : 1};
}

void route(const Processor& processor, Scratch& scratch, const MoeArgs& args,
           std::span<ExpertChoice> choices) {
  const std::int64_t count = args.routing.choices();
  const auto visit = [&](std::int64_t row, float* memory) {
    route_row(processor.kernels, args, row, memory, choices.subspan(row * count, count));
  };
  for_routed_rows(processor.pool, scratch, args.routing, args.input.rows, visit);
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
  const std::int64_t shared_rows = args.shared.data != nullptr ? args.shared.rows : 0;
  const Matrix& output = args.output.matrix();
  for_each_row(processor.pool, output, [&](std::int64_t row) {
    float* const sum = row_of(output, row);
    const std::int64_t shared_row = row - args.first_shared_row;
    if (shared_row < 0 || shared_row >= shared_rows) {
      std::fill_n(sum, output.columns, 0);
    } else if (const float* shared = row_of(args.shared, shared_row); shared != sum) {
      std::copy_n(shared, output.columns, sum);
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
  const Matrix& output = args.output.matrix();
  for_each_row(processor.pool, gathered, [&](std::int64_t i) {
    float* const result = row_of(gathered, i);
    processor.kernels.scale(result, hidden, choices[i].weight, result);
    processor.kernels.add(result, hidden, row_of(output, choices[i].row));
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
  const auto choices = std::span(workspace.choices).first(args.input.rows * args.routing.choices());
  route(processor, scratch, args, choices);
  start_sum(processor, args);
  std::int64_t begin = 0;
  for (const std::int64_t end :
       sort_by_expert(choices, {args.routing.all_experts()}, workspace.sorted)) {
    if (end == begin) continue;
    add_expert(processor, scratch, workspace, args,
               std::span(workspace.sorted).subspan(begin, end - begin));
    begin = end;
  }
}

void route_to_ranks(const Processor& processor, Scratch& scratch, const RouteToRanksArgs& args) {
  const auto visit = [&](std::int64_t row, float* memory) {
    std::int32_t destinations = kNoCacheSlot;
    if (!is_padding(args.cache_slots, row)) {
      destinations = 0;
      choose_experts(processor.kernels, args.routing, row_of(args.logits, row), memory,
                     [&](std::int32_t expert, float) { destinations |= args.holders[expert]; });
    }
    args.destinations[row] = destinations;
  };
  for_routed_rows(processor.pool, scratch, args.routing, args.logits.rows, visit);
}

}  // namespace sailfin::cpu
