#include "engine/memory/absent_gpu.h"

#include <algorithm>

#include "backends/cuda/plans/attention_plan.h"
#include "backends/cuda/plans/op_limits.h"
#include "core/error.h"
#include "ops/mesh.h"
#include "ops/ops.h"

namespace sailfin {
namespace {

/// What a process's CUDA context takes before any allocation.
constexpr std::size_t kContextBytes = std::size_t{600} << 20;
constexpr std::size_t kActivationBytes = 2;

[[noreturn]] void refuse() { fail("this GPU is only planned for, and can run nothing"); }

/// Of the experts' workspace it has only the large terms. On a GPU, a test holds the two against
/// each other.
class AbsentOps final : public Ops {
 public:
  void check_support(DType type, const AttentionShape& shape) const override {
    cuda::check_attention_support(type, shape);
  }

  std::size_t workspace_bytes(const WorkspaceNeeds& needs) const override {
    const MoeNeeds& moe = needs.moe;
    cuda::check_layer_support(needs.layers);
    cuda::check_routing_support(moe);
    const std::size_t choices = std::size_t{1} * needs.limits.rows * moe.dp_size * moe.top_k;
    return cuda::scratch_bytes_for(needs, cuda::Tuning()) +
           kActivationBytes * choices * (moe.hidden + 2 * moe.intermediate);
  }

  std::size_t attention_plan_bytes(const AttentionShape& shape,
                                   const StepLimits& limits) const override {
    return cuda::AttentionPlanner(cuda::kH200, cuda::Tuning(), shape).plan_bytes(limits);
  }

  // NOLINTBEGIN(readability-named-parameter)
  std::unique_ptr<Weight> pack_weight(Stream&, const WeightSource&) override { refuse(); }
  std::unique_ptr<ExpertWeights> pack_experts(Stream&, std::span<const WeightSource>) override {
    refuse();
  }
  std::unique_ptr<Workspace> create_workspace(const WorkspaceNeeds&) override { refuse(); }
  void plan_attention(const Context&, const AttentionShape&, std::span<const SequenceSpan>,
                      std::int32_t, std::span<std::byte>) override {
    refuse();
  }
  void run(const Context&, const Op&) override { refuse(); }
  // NOLINTEND(readability-named-parameter)
};

class AbsentGpu final : public Device {
 public:
  explicit AbsentGpu(std::size_t bytes) : bytes_(bytes) {}

  DeviceKind kind() const override { return DeviceKind::kCuda; }
  std::string description() const override { return "an idle GPU"; }
  bool is_asynchronous() const override { return true; }
  MemoryStatus memory() const override {
    return {bytes_, bytes_ - std::min(bytes_, kContextBytes)};
  }
  DType activation_type(DType type) const override { return type; }
  void attach_thread() override {}
  Ops& ops() override { return ops_; }

  Buffer allocate(std::size_t /*bytes*/) override { refuse(); }
  Buffer allocate_host(std::size_t /*bytes*/) override { refuse(); }
  std::unique_ptr<Stream> create_stream() override { refuse(); }
  std::unique_ptr<Stream> create_side_stream() override { refuse(); }
  std::unique_ptr<Event> create_event() override { refuse(); }
  std::vector<std::unique_ptr<Mesh>> connect(std::span<Device* const> /*local*/,
                                             const MeshOptions& /*options*/) override {
    refuse();
  }

 private:
  std::size_t bytes_;
  AbsentOps ops_;
};

}  // namespace

std::unique_ptr<Device> create_absent_gpu(std::size_t bytes) {
  return std::make_unique<AbsentGpu>(bytes);
}

}  // namespace sailfin
