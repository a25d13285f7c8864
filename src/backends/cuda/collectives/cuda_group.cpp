#include "backends/cuda/collectives/cuda_group.h"

#include <algorithm>

#include "backends/cuda/collectives/link.h"
#include "backends/cuda/rows/rows.h"

namespace sailfin::cuda {

int GroupPlan::most_blocks() const {
  int blocks = kMostChannels;
  for (const Seat& seat : seats) blocks = std::min(blocks, most_channels(seat.gpu));
  return blocks;
}

CudaGroup::CudaGroup(const GroupPlan& plan, int seat)
    : Group(plan.first_rank + seat, plan.size),
      gpu_(plan.seats[seat].gpu),
      alarm_(plan.alarm),
      window_(plan.window) {}

void CudaGroup::add_norm(const Context& context, const AddNormArgs& args, bool is_exact) {
  alarm_->check();
  if (args.partial.matrix().data == nullptr) return launch_add_norm(queue_of(context), args, {});
  if (args.output.memory().rows > 0) queue_add_norm(context, args, is_exact);
}

void CudaGroup::dispatch(const Context& context, const DispatchArgs& args) {
  alarm_->check();
  if (std::ranges::max(args.tokens.rows) > 0) queue_dispatch(context, args);
}

void CudaGroup::combine(const Context& context, const CombineArgs& args) {
  alarm_->check();
  if (std::ranges::max(args.tokens.rows) > 0) queue_combine(context, args);
}

void CudaGroup::join_columns(const Context& context, const JoinColumnsArgs& args) {
  alarm_->check();
  if (args.input.rows > 0) queue_join_columns(context, args);
}

void CudaGroup::broadcast(const Context& context, std::span<std::int32_t> values) {
  alarm_->check();
  if (!values.empty()) queue_broadcast(context, values);
}

void CudaGroup::launch_together(const Context& context, const std::function<void()>& launch) {
  CudaStream& stream = stream_of(context);
  if (stream.is_capturing()) return launch();
  window_->run(launch);
  watch(stream);
}

}  // namespace sailfin::cuda
