#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/collectives/alarm.h"
#include "backends/cuda/collectives/launch_window.h"
#include "backends/cuda/plans/mesh_plan.h"
#include "backends/cuda/queue.h"
#include "backends/cuda/runtime.h"
#include "ops/mesh.h"

namespace sailfin::cuda {

/// Where one of a node's ranks runs.
struct Seat {
  /// As DevicePlace::index.
  int index = 0;
  Gpu gpu;
};

/// A node's part of one group, before it is connected.
struct GroupPlan : LocalGroup {
  const MeshOptions& options;
  /// Of the members.
  std::vector<Seat> seats;
  std::shared_ptr<Alarm> alarm;
  std::shared_ptr<LaunchWindow> window;

  /// The most blocks that a collective may have on any of the seats.
  int most_blocks() const;
};

/// What the transports have in common: the calls that are refused or have no work, and launching
/// in a window.
class CudaGroup : public Group {
 public:
  CudaGroup(const GroupPlan& plan, int seat);

  void add_norm(const Context& context, const AddNormArgs& args, bool is_exact) final;
  void dispatch(const Context& context, const DispatchArgs& args) final;
  void combine(const Context& context, const CombineArgs& args) final;
  void join_columns(const Context& context, const JoinColumnsArgs& args) final;
  void broadcast(const Context& context, std::span<std::int32_t> values) final;

  /// Follows each launch of work, a graph's too, that may wait for the other ranks.
  virtual void watch(CudaStream& /*stream*/) {}

 protected:
  static CudaStream& stream_of(const Context& context) {
    return static_cast<CudaStream&>(*context.stream);
  }
  Queue queue_of(const Context& context) const { return {stream_of(context).handle(), gpu_}; }
  /// Calls `launch`, in the group's window unless the stream is being captured.
  void launch_together(const Context& context, const std::function<void()>& launch);

 private:
  // Each gets at least one row.
  virtual void queue_add_norm(const Context& context, const AddNormArgs& args, bool is_exact) = 0;
  virtual void queue_dispatch(const Context& context, const DispatchArgs& args) = 0;
  virtual void queue_combine(const Context& context, const CombineArgs& args) = 0;
  virtual void queue_join_columns(const Context& context, const JoinColumnsArgs& args) = 0;
  virtual void queue_broadcast(const Context& context, std::span<std::int32_t> values) = 0;

  Gpu gpu_;
  std::shared_ptr<Alarm> alarm_;
  std::shared_ptr<LaunchWindow> window_;
};

/// One for each seat.
using GroupEnds = std::vector<std::unique_ptr<CudaGroup>>;

/// For a group on this node alone, whose memory survey_group() has opened.
GroupEnds connect_peers(const GroupPlan& plan);
/// Returns once the other nodes have made the same call. Throws Error.
GroupEnds connect_nccl(const GroupPlan& plan);

}  // namespace sailfin::cuda
