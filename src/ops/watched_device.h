#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ops/host_link.h"
#include "ops/mesh.h"
#include "ops/ops.h"

namespace sailfin {

/// A device whose ops pass through a function, for tools that time or inspect them. The inner one
/// must outlive it.
class WatchedDevice final : public Device, public Ops {
 public:
  /// It must run the op on the inner device.
  using Watcher = std::function<void(const Context&, const Op&)>;

  WatchedDevice(Device& device, Watcher watcher)
      : device_(device), ops_(device.ops()), watcher_(std::move(watcher)) {}

  const Planner& planner() const override { return device_.planner(); }
  std::string description() const override { return device_.description(); }
  MemoryStatus memory() const override { return device_.memory(); }
  void attach_thread() override { device_.attach_thread(); }
  Buffer allocate(std::size_t bytes) override { return device_.allocate(bytes); }
  Buffer allocate_host(std::size_t bytes) override { return device_.allocate_host(bytes); }
  std::unique_ptr<Stream> create_stream() override { return device_.create_stream(); }
  std::unique_ptr<Stream> create_side_stream() override { return device_.create_side_stream(); }
  std::unique_ptr<Event> create_event() override { return device_.create_event(); }
  std::unique_ptr<HostLink> create_host_link() override { return device_.create_host_link(); }
  std::vector<std::unique_ptr<Mesh>> connect(std::span<Device* const> local,
                                             const MeshOptions& options) override {
    return device_.connect(local, options);
  }
  Ops& ops() override { return *this; }

  std::unique_ptr<Weight> pack_weight(Stream& stream, const WeightSource& source) override {
    return ops_.pack_weight(stream, source);
  }
  std::unique_ptr<ExpertWeights> pack_experts(Stream& stream,
                                              std::span<const WeightSource> sources) override {
    return ops_.pack_experts(stream, sources);
  }
  std::unique_ptr<Workspace> create_workspace(const WorkspaceNeeds& needs) override {
    return ops_.create_workspace(needs);
  }

  void run(const Context& context, const Op& op) override { watcher_(context, op); }

 private:
  Device& device_;
  Ops& ops_;
  Watcher watcher_;
};

}  // namespace sailfin
