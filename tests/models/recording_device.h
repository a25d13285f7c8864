#pragma once

#include <cstring>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "ops/host_link.h"
#include "ops/mesh.h"
#include "ops/ops.h"

namespace sailfin {

/// Lists its waits, and does nothing else.
class RecordingSideStream final : public Stream {
 public:
  explicit RecordingSideStream(std::vector<std::string>& calls) : calls_(calls) {}

  void copy(void*, const void*, std::size_t) override {}
  void zero(void*, std::size_t) override {}
  void record(Event&) override {}
  void wait(Event&) override { calls_.emplace_back("side wait"); }
  void synchronize() override {}
  std::unique_ptr<Graph> capture(const std::function<void()>&) override { return nullptr; }
  void replay(Graph&) override {}

 private:
  std::vector<std::string>& calls_;
};

struct IdleEvent final : Event {
  void wait() override {}
};

/// Takes FP8, with a scale of its own, as a GPU's weight may.
class FusingWeight final : public Weight {
 public:
  using Weight::Weight;

  ActivationFormat input_format() const override { return {true, &scale_}; }
  bool can_write(const ActivationFormat& output) const override {
    return !output.is_fp8 || activation != ActivationFn::kNone;
  }

 private:
  float scale_ = 1;
};

class FusingExperts final : public ExpertWeights {
 public:
  using ExpertWeights::ExpertWeights;

  bool can_leave_sum() const override { return true; }
};

/// A device, with its stream, ops and planner, that computes nothing and lists what it was asked to
/// do.
class RecordingDevice final : public Device, public Stream, public Ops, public Planner {
 public:
  std::vector<std::string> calls;
  std::vector<Op> queued;
  std::vector<std::uint64_t> expert_seeds;
  std::size_t bytes_taken = 0;

  /// The queued ops of one kind.
  template <typename Args>
  std::vector<Args> all() const {
    std::vector<Args> found;
    for (const Op& op : queued) {
      if (const auto* args = std::get_if<Args>(&op)) found.push_back(*args);
    }
    return found;
  }

  const Planner& planner() const override { return *this; }
  DeviceKind kind() const override { return DeviceKind::kCpu; }
  std::string description() const override { return "recorder"; }
  bool is_asynchronous() const override { return false; }
  MemoryStatus memory() const override { return {}; }
  DType activation_type(DType type) const override { return type; }
  std::optional<SharingCost> sharing_cost(DType) const override { return std::nullopt; }
  void attach_thread() override {}
  /// Fresh memory reads as NaN.
  Buffer allocate(std::size_t bytes) override {
    note("allocate");
    bytes_taken += bytes;
    const auto memory = std::make_shared<std::vector<std::byte>>(bytes, std::byte{0xFF});
    return {memory, memory->data()};
  }
  Buffer allocate_host(std::size_t bytes) override { return allocate(bytes); }
  std::unique_ptr<Stream> create_stream() override { return note("create_stream"); }
  std::unique_ptr<Stream> create_side_stream() override {
    return std::make_unique<RecordingSideStream>(calls);
  }
  std::vector<std::unique_ptr<Mesh>> connect(std::span<Device* const>,
                                             const MeshOptions&) override {
    note("connect");
    return {};
  }
  std::unique_ptr<Event> create_event() override { return std::make_unique<IdleEvent>(); }
  std::unique_ptr<HostLink> create_host_link() override { return nullptr; }
  Ops& ops() override { return *this; }

  void copy(void*, const void*, std::size_t) override { note("copy"); }
  void zero(void* target, std::size_t bytes) override {
    note("zero");
    std::memset(target, 0, bytes);
  }
  void record(Event&) override { note("record"); }
  void wait(Event&) override { note("wait"); }
  void synchronize() override { note("synchronize"); }
  std::unique_ptr<Graph> capture(const std::function<void()>&) override { return note("capture"); }
  void replay(Graph&) override { note("replay"); }

  void check_support(DType, const AttentionShape&) const override {}
  void check_packed_support(DType /*type*/, const PackedHeads& /*heads*/) const override {}
  void check_weight(const WeightShape&) const override {}
  std::unique_ptr<Weight> pack_weight(Stream&, const WeightSource& source) override {
    note("pack_weight");
    bytes_taken += source.rows() * source.columns * size_of(source.type);
    return std::make_unique<FusingWeight>(source);
  }
  std::unique_ptr<ExpertWeights> pack_experts(Stream&,
                                              std::span<const WeightSource> sources) override {
    note("pack_experts");
    for (const WeightSource& source : sources) expert_seeds.push_back(source.random_seed);
    const WeightSource& first = sources.front();
    bytes_taken += sources.size() * first.rows() * first.columns * size_of(first.type);
    return std::make_unique<FusingExperts>(
        first, LocalExpertCount{static_cast<std::int32_t>(sources.size())});
  }
  std::unique_ptr<Workspace> create_workspace(const WorkspaceNeeds&) override {
    return note("create_workspace");
  }
  std::size_t workspace_bytes(const WorkspaceNeeds& needs) const override {
    return needs.moe.intermediate * needs.moe.top_k * needs.limits.rows;
  }
  std::size_t collective_bytes(const MeshOptions&, int, int) const override { return 0; }
  std::size_t attention_plan_bytes(const AttentionShape&, const StepLimits&) const override {
    return 0;
  }
  void plan_attention(const Context&, const AttentionShape&, std::span<const SequenceSpan>,
                      const Step&, std::span<std::byte>) const override {}
  std::size_t state_plan_bytes(const StepLimits&) const override { return 0; }
  void plan_states(std::span<const StateSpan>, std::span<std::byte>) const override {}
  void run(const Context&, const Op& op) override {
    calls.emplace_back(name_of(op));
    queued.push_back(op);
  }

 private:
  std::nullptr_t note(const char* call) {
    calls.emplace_back(call);
    return nullptr;
  }
};

/// Adds its collectives to a device's list.
class RecordingGroup final : public Group {
 public:
  explicit RecordingGroup(RecordingDevice& device) : Group(0, 2), calls_(device.calls) {}

  void add_norm(const Context&, const AddNormArgs&, bool) override {
    calls_.emplace_back("reduce");
  }
  void dispatch(const Context&, const DispatchArgs&) override { calls_.emplace_back("dispatch"); }
  void combine(const Context&, const CombineArgs&) override { calls_.emplace_back("combine"); }
  void join_columns(const Context&, const JoinColumnsArgs&) override {
    calls_.emplace_back("join");
  }
  void broadcast(const Context&, std::span<std::int32_t>) override {
    calls_.emplace_back("broadcast");
  }

 private:
  std::vector<std::string>& calls_;
};

}  // namespace sailfin
