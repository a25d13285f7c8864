// A group whose ranks are threads of this process, and reach each other's memory.

#include <algorithm>

#include "backends/cuda/collectives/all_reduce.h"
#include "backends/cuda/collectives/cuda_group.h"
#include "backends/cuda/collectives/exchange.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

class PeerGroup final : public CudaGroup {
 public:
  PeerGroup(const GroupPlan& plan, int seat, const Staging& staging, std::vector<Buffer> memories)
      : CudaGroup(plan, seat),
        most_blocks_(plan.most_blocks()),
        compression_(plan.options.compression),
        staging_(staging),
        memories_(std::move(memories)),
        link_{.rank = rank,
              .size = size,
              .alarm = plan.alarm->flag(),
              .patience_nanoseconds = std::chrono::nanoseconds(plan.alarm->patience).count()} {
    std::ranges::transform(memories_, link_.boards, [](const Buffer& memory) {
      return reinterpret_cast<Board*>(memory.get());
    });
  }

 private:
  class Launcher final : public PeerLauncher {
   public:
    Launcher(PeerGroup& group, const Context& context) : group_(group), context_(context) {}

    const Link& link() const override { return group_.link_; }
    int channels() const override {
      const int most = group_.most_blocks_;
      return context_.sm_budget > 0 ? std::min(context_.sm_budget, most) : most;
    }

   private:
    void launch_untyped(const void* kernel, const Grid& grid, const void* params) const override {
      Queue queue = group_.queue_of(context_);
      // An early start would take multiprocessors from work that runs beside the predecessor.
      if (queue.gpu.sharers > 1 || context_.sm_budget > 0) queue.gpu.has.dependent_launch = false;
      load_kernel(kernel, grid);
      group_.launch_together(context_, [&] { cuda::launch_untyped(queue, kernel, grid, params); });
    }

    PeerGroup& group_;
    const Context& context_;
  };

  void queue_add_norm(const Context& context, const AddNormArgs& args, bool is_exact) override {
    const Matrix& output = args.output.memory();
    if (output.rows > staging_.rows || output.columns > staging_.columns) {
      fail("an all-reduce got {} rows of {}, and its mesh is for {} of {}", output.rows,
           output.columns, staging_.rows, staging_.columns);
    }
    const bool compresses = !is_exact && compression_.applies_to(output.rows, output.columns);
    launch_all_reduce(Launcher(*this, context), staging_, args,
                      compresses ? compression_ : Compression());
  }
  void queue_dispatch(const Context& context, const DispatchArgs& args) override {
    launch_dispatch(Launcher(*this, context), args);
  }
  void queue_combine(const Context& context, const CombineArgs& args) override {
    launch_collect(Launcher(*this, context), args);
  }
  void queue_join_columns(const Context& context, const JoinColumnsArgs& args) override {
    launch_join_columns(Launcher(*this, context), args);
  }
  void queue_broadcast(const Context& context, std::span<std::int32_t> values) override {
    launch_broadcast(Launcher(*this, context), values);
  }

  int most_blocks_;
  Compression compression_;
  Staging staging_;
  /// Of all ranks, so that each lasts as long as any of them can write to it.
  std::vector<Buffer> memories_;
  Link link_;
};

}  // namespace

GroupEnds connect_peers(const GroupPlan& plan) {
  const Staging staging = staging_for(plan.options, plan, plan.most_blocks());
  std::vector<Buffer> memories;
  for (const Seat& seat : plan.seats) {
    const OnGpu on_gpu(seat.index);
    memories.push_back(allocate_device(staging.end));
    CudaStream stream;
    stream.zero(memories.back().get(), sizeof(Board));
    stream.synchronize();
  }
  GroupEnds ends;
  for (int seat = 0; seat < plan.size; ++seat) {
    ends.push_back(std::make_unique<PeerGroup>(plan, seat, staging, memories));
  }
  return ends;
}

}  // namespace sailfin::cuda
