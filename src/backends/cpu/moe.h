#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/operations.h"

namespace sailfin::cpu {

class PackedExperts final : public ExpertWeights {
 public:
  explicit PackedExperts(std::span<const WeightSource> sources)
      : ExpertWeights(sources.front(), {static_cast<std::int32_t>(sources.size())}) {}

  /// By local index.
  std::vector<std::unique_ptr<Weight>> weights;
};

/// One of a row's `top_k` experts.
struct ExpertChoice {
  std::int32_t row = 0;
  /// A global index, or kAbsentExpert if there is nothing to compute.
  std::int32_t expert = kAbsentExpert;
  float weight = 0;
};

/// Experts run one after another, and a row takes each at most once, so only the lists of choices
/// grow with `top_k`.
struct MoeWorkspace {
  explicit MoeWorkspace(const WorkspaceNeeds& workspace_needs);
  static std::size_t bytes(const WorkspaceNeeds& needs);

  MoeNeeds needs;
  std::int64_t rows;
  /// [rows][top_k], and the same sorted by expert.
  std::vector<ExpertChoice> choices;
  std::vector<ExpertChoice> sorted;
  /// [rows][hidden]: an expert's input, and then its output.
  Buffer gathered;
  /// [rows][intermediate]
  Buffer gated;
};

void moe(const Processor& processor, Scratch& scratch, MoeWorkspace& workspace,
         const MoeArgs& args);
void route_to_ranks(const Processor& processor, Scratch& scratch, const RouteToRanksArgs& args);

}  // namespace sailfin::cpu
