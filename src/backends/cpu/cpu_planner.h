#pragma once

#include "ops/planner.h"

namespace sailfin::cpu {

class CpuPlanner : public Planner {
 public:
  DeviceKind kind() const override { return DeviceKind::kCpu; }
  bool is_asynchronous() const override { return false; }
  DType activation_type(DType /*type*/) const override { return DType::kFloat32; }

  void check_support(DType type, const AttentionShape& shape) const override;
  void check_packed_support(DType /*type*/, const PackedHeads& /*heads*/) const override {}
  void check_weight(const WeightShape& /*weight*/) const override {}

  std::size_t workspace_bytes(const WorkspaceNeeds& needs) const override;
  /// Its groups take scratch memory only when they first need it.
  std::size_t collective_bytes(const MeshOptions& /*options*/, int /*local_ranks*/,
                               int /*rank*/) const override {
    return 0;
  }

  std::size_t attention_plan_bytes(const AttentionShape& shape,
                                   const StepLimits& limits) const override;
  void plan_attention(const Context& context, const AttentionShape& shape,
                      std::span<const SequenceSpan> sequences, const Step& step,
                      std::span<std::byte> plan) const override;
  std::optional<SharingCost> sharing_cost(DType /*cache_type*/) const override {
    return SharingCost();
  }

  std::size_t state_plan_bytes(const StepLimits& limits) const override;
  void plan_states(std::span<const StateSpan> spans, std::span<std::byte> plan) const override;
};

}  // namespace sailfin::cpu
