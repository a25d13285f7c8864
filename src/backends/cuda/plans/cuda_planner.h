#pragma once

#include "backends/cuda/plans/gpu.h"
#include "backends/cuda/plans/tuning.h"
#include "ops/numerics.h"
#include "ops/planner.h"

namespace sailfin::cuda {

/// It needs neither a driver nor the CUDA module.
class CudaPlanner final : public Planner {
 public:
  /// For one rank's share of `card`. The environment is read here alone: a program may change it
  /// while its engine runs. Throws Error.
  CudaPlanner(const Gpu& card, const DevicePlace& place, const Numerics& numerics);

  /// The share, with the capabilities that the tuning leaves to the ops.
  const Gpu& gpu() const { return gpu_; }
  const Tuning& tuning() const { return tuning_; }

  DeviceKind kind() const override { return DeviceKind::kCuda; }
  bool is_asynchronous() const override { return true; }
  DType activation_type(DType type) const override { return type; }

  void check_support(DType type, const AttentionShape& shape) const override;
  void check_packed_support(DType type, const PackedHeads& heads) const override;
  void check_weight(const WeightShape& weight) const override;

  std::size_t workspace_bytes(const WorkspaceNeeds& needs) const override;
  std::size_t collective_bytes(const MeshOptions& options, int local_ranks,
                               int rank) const override;

  std::size_t attention_plan_bytes(const AttentionShape& shape,
                                   const StepLimits& limits) const override;
  void plan_attention(const Context& context, const AttentionShape& shape,
                      std::span<const SequenceSpan> sequences, const Step& step,
                      std::span<std::byte> plan) const override;
  std::optional<SharingCost> sharing_cost(DType cache_type) const override;

  std::size_t state_plan_bytes(const StepLimits& limits) const override;
  void plan_states(std::span<const StateSpan> spans, std::span<std::byte> plan) const override;

 private:
  Gpu gpu_;
  Tuning tuning_;
};

}  // namespace sailfin::cuda
