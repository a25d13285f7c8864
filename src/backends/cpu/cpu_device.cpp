#include "backends/cpu/cpu_device.h"

#include <algorithm>
#include <mutex>
#include <variant>

#include "backends/cpu/collectives/cpu_mesh.h"
#include "backends/cpu/cpu_planner.h"
#include "backends/cpu/host.h"
#include "backends/cpu/host_link.h"
#include "backends/cpu/moe.h"
#include "backends/cpu/operations.h"
#include "backends/cpu/packed_weight.h"
#include "backends/cpu/quantized_panels.h"
#include "backends/cpu/streams.h"
#include "core/error.h"

namespace sailfin::cpu {
namespace {

struct CpuWorkspace final : Workspace {
  explicit CpuWorkspace(const WorkspaceNeeds& needs) : Workspace(needs), moe(needs) {}

  /// It depends on the number of threads and hardly on the step, so it grows as it is needed.
  Scratch scratch;
  Scratch lora_terms;
  Scratch absorbed;
  MoeWorkspace moe;
};

Scratch& scratch_of(const Context& context) {
  return static_cast<CpuWorkspace&>(*context.workspace).scratch;
}

class CpuOps final : public Ops {
 public:
  explicit CpuOps(const Processor& processor) : processor_(processor) {}

  std::unique_ptr<Weight> pack_weight(Stream& /*stream*/, const WeightSource& source) override {
    const std::lock_guard lock(arena_mutex_);
    if (source.quantized) {
      return std::make_unique<QuantizedPanels>(source, processor_.kernels, arena_, processor_.pool);
    }
    return std::make_unique<PackedWeight>(source, processor_.kernels, arena_, processor_.pool);
  }
  std::unique_ptr<ExpertWeights> pack_experts(Stream& stream,
                                              std::span<const WeightSource> sources) override {
    auto experts = std::make_unique<PackedExperts>(sources);
    for (const WeightSource& source : sources) {
      experts->weights.push_back(pack_weight(stream, source));
    }
    return experts;
  }
  std::unique_ptr<Workspace> create_workspace(const WorkspaceNeeds& needs) override {
    return std::make_unique<CpuWorkspace>(needs);
  }

  void run(const Context& context, const Op& op) override {
    std::visit([&](const auto& args) { execute(context, args); }, op);
  }

 private:
  void execute(const Context& /*context*/, const EmbedArgs& args) { cpu::embed(processor_, args); }
  void execute(const Context& /*context*/, const AddNormArgs& args) {
    cpu::add_norm(processor_, args);
  }
  void execute(const Context& context, const SandwichNormArgs& args) {
    cpu::sandwich_norm(processor_, scratch_of(context), args);
  }
  void execute(const Context& /*context*/, const GateValuesArgs& args) {
    cpu::gate_values(processor_, args);
  }
  void execute(const Context& /*context*/, const CapLogitsArgs& args) {
    cpu::cap_logits(processor_, args);
  }
  void execute(const Context& context, const LinearArgs& args) {
    cpu::linear(processor_, scratch_of(context), args);
  }
  void execute(const Context& context, const LoraLinearArgs& args) {
    auto& workspace = static_cast<CpuWorkspace&>(*context.workspace);
    cpu::lora_linear(processor_, workspace.scratch, workspace.lora_terms, args);
  }
  void execute(const Context& context, const MoeArgs& args) {
    auto& workspace = static_cast<CpuWorkspace&>(*context.workspace);
    cpu::moe(processor_, workspace.scratch, workspace.moe, args);
  }
  void execute(const Context& context, const RouteToRanksArgs& args) {
    cpu::route_to_ranks(processor_, scratch_of(context), args);
  }
  void execute(const Context& /*context*/, const GateRowsArgs& args) {
    cpu::gate_rows(processor_, args);
  }
  void execute(const Context& /*context*/, const RopeCacheArgs& args) {
    cpu::rope_cache(processor_, args);
  }
  void execute(const Context& context, const SelectBlocksArgs& args) {
    cpu::select_blocks(processor_, scratch_of(context), args);
  }
  void execute(const Context& context, const AttentionArgs& args) {
    cpu::attention(processor_, scratch_of(context), args);
  }
  void execute(const Context& /*context*/, const LatentCacheArgs& args) {
    cpu::latent_cache(processor_, args);
  }
  void execute(const Context& context, const LatentAttentionArgs& args) {
    auto& workspace = static_cast<CpuWorkspace&>(*context.workspace);
    cpu::latent_attention(processor_, workspace.scratch, workspace.absorbed, args);
  }
  void execute(const Context& context, const DeltaNetArgs& args) {
    cpu::delta_net(processor_, scratch_of(context), args);
  }
  void execute(const Context& /*context*/, const AddLayerNormArgs& args) {
    cpu::add_layer_norm(processor_, args);
  }
  void execute(const Context& context, const LinearGeluArgs& args) {
    cpu::linear_gelu(processor_, scratch_of(context), args);
  }
  void execute(const Context& /*context*/, const RotateHeadsArgs& args) {
    cpu::rotate_heads(processor_, args);
  }
  void execute(const Context& context, const PackedAttentionArgs& args) {
    cpu::packed_attention(processor_, scratch_of(context), args);
  }
  void execute(const Context& /*context*/, const PoolRowsArgs& args) {
    cpu::pool_rows(processor_, args);
  }
  void execute(const Context& /*context*/, const FillsRows auto& args) {
    cpu::for_rows(processor_.pool, {0, args.rows()}, args.written().columns, [&](std::int64_t row) {
      args.template fill<float>(static_cast<int>(row), 0, 1);
    });
  }
  void execute(const Context& /*context*/, const GatherRowsArgs& args) {
    cpu::gather_rows(processor_, args);
  }
  void execute(const Context& /*context*/, const CountTokensArgs& args) { cpu::count_tokens(args); }
  void execute(const Context& /*context*/, const PlaceRowsArgs& args) { cpu::place_rows(args); }
  void execute(const Context& /*context*/, const CommitTokensArgs& args) {
    cpu::commit_tokens(args);
  }
  void execute(const Context& /*context*/, const LookUpArgs& args) {
    cpu::look_up(processor_, args);
  }
  void execute(const Context& /*context*/, const ShiftTokensArgs& args) { cpu::shift_tokens(args); }
  void execute(const Context& /*context*/, const PlaceDraftsArgs& args) { cpu::place_drafts(args); }
  void execute(const Context& /*context*/, const JoinRowsArgs& args) {
    cpu::join_rows(processor_, args);
  }
  void execute(const Context& /*context*/, const ConvolveBlocksArgs& args) {
    cpu::convolve_blocks(processor_, args);
  }
  void execute(const Context& /*context*/, const TopTokensArgs& args) {
    cpu::top_tokens(processor_, args);
  }
  void execute(const Context& /*context*/, const SelectDraftsArgs& args) {
    cpu::select_drafts(processor_, args);
  }
  void execute(const Context& /*context*/, const GateMarkovArgs& args) { cpu::gate_markov(args); }
  void execute(const Context& /*context*/, const StoreDraftsArgs& args) { cpu::store_drafts(args); }
  void execute(const Context& context, const SampleArgs& args) {
    cpu::sample(processor_, scratch_of(context), args);
  }

  Processor processor_;
  std::mutex arena_mutex_;
  Arena arena_;
};

class CpuDevice final : public Device {
 public:
  // A pool of one thread never spins, so ranks that outnumber the cores waste none of them.
  explicit CpuDevice(const DevicePlace& place)
      : pool_(std::max(1, default_thread_count() / place.sharers)) {}

  const Planner& planner() const override { return planner_; }
  std::string description() const override {
    const int threads = pool_.threads();
    return fmt::format("CPU ({}, {} thread{})", kernels_.name, threads, threads == 1 ? "" : "s");
  }
  MemoryStatus memory() const override { return host_memory(); }

  void attach_thread() override {}

  Buffer allocate(std::size_t bytes) override { return allocate_buffer(bytes); }
  Buffer allocate_host(std::size_t bytes) override { return allocate_buffer(bytes); }

  std::unique_ptr<Stream> create_stream() override { return cpu::create_stream(pool_); }
  std::unique_ptr<Stream> create_side_stream() override { return cpu::create_side_stream(); }
  std::unique_ptr<Event> create_event() override { return cpu::create_event(); }
  std::unique_ptr<HostLink> create_host_link() override { return cpu::create_host_link(); }
  std::vector<std::unique_ptr<Mesh>> connect(std::span<Device* const> local,
                                             const MeshOptions& options) override {
    return connect_ranks(kernels_, std::ssize(local), options);
  }

  Ops& ops() override { return ops_; }

 private:
  CpuPlanner planner_;
  ThreadPool pool_;
  const Kernels& kernels_ = best_kernels();
  CpuOps ops_{{kernels_, pool_}};
};

}  // namespace
}  // namespace sailfin::cpu

namespace sailfin {

std::unique_ptr<Device> create_cpu_device(const DevicePlace& place) {
  return std::make_unique<cpu::CpuDevice>(place);
}

}  // namespace sailfin
