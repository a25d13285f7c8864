#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "backends/cuda/gemm/linear.h"
#include "backends/cuda/moe/routing.h"
#include "ops/moe.h"
#include "ops/workspace.h"

namespace sailfin::cuda {

class PackedExperts final : public ExpertWeights {
 public:
  PackedExperts(std::span<const WeightSource> sources, std::unique_ptr<PackedWeight> stack)
      : ExpertWeights(sources.front(), {static_cast<std::int32_t>(sources.size())}),
        stack(std::move(stack)) {}

  bool can_leave_sum() const override;

  const std::unique_ptr<PackedWeight> stack;
};

/// Ops::moe for one stream, with its memory:
///
///   route -> gate and up, gathering their input -> down -> weighted sum
///
/// An input that must be rounded or permuted takes a pass before its product, which sorts it too.
/// With very few tokens there are only the two products, which route for themselves.
class MoeLayer {
 public:
  /// Throws Error if the kernels do not take such a layer.
  explicit MoeLayer(const WorkspaceNeeds& needs);

  void run(const Queue& queue, Linear& linear, const MoeArgs& args);

  /// Empty unless the sum is pending. Throws Error if it is not that of the latest run.
  Combination terms_of(const Partial& partial) const;

 private:
  void check_size(const MoeArgs& args) const;
  /// Returns false, having queued nothing, if the skinny GEMM does not take the call.
  bool run_direct(const Queue& queue, const MoeArgs& args) const;
  void run_sorted(const Queue& queue, Linear& linear, const MoeArgs& args) const;

  MoeNeeds needs_;
  std::int64_t rows_ = 0;
  Buffer memory_;
  Routes routes_ = {};
  // Of the latest run.
  Partial output_;
  Combination terms_;
  // A row for each place. The products' results follow the sorted input in the same memory.
  std::byte* hidden_ = nullptr;
  std::byte* gated_ = nullptr;
  std::byte* prepared_ = nullptr;
};

}  // namespace sailfin::cuda
