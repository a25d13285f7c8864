#include "backends/cuda/delta_net/delta_net.h"

#include <algorithm>

#include "backends/cuda/plans/op_limits.h"
#include "core/error.h"

namespace sailfin::cuda {

void launch_delta_net(const Queue& queue, const DeltaNetArgs& args, int most_spans,
                      std::span<std::byte> scratch) {
  check_delta_net_support(args.shape);
  check_width(args.qkvz.columns, "the input of a Gated DeltaNet layer");
  if ((std::int64_t{1} << args.states.cell_bits) < StateMemory::kAlignment) {
    fail(
        "a page holds under {} bytes of a layer's keys, which is too little for a recurrent state "
        "on a GPU; raise --block-size",
        StateMemory::kAlignment);
  }
  if (args.step.rows == 0) return;
  DeltaParams params(args);
  launch_recurrence(queue, params, std::min(most_spans, args.step.rows));
  if (!args.step.has_prefill || queue.tuning->is_deterministic()) return;

  const ChunkScratch offsets(args.shape, args.step.rows);
  if (offsets.end > std::ssize(scratch)) {
    fail("Gated DeltaNet needs {} bytes of scratch memory for {} rows; its workspace has {}",
         offsets.end, args.step.rows, scratch.size());
  }
  params.keys = scratch.data();
  params.mixes = scratch.data() + offsets.mixes;
  params.decays = scratch.data() + offsets.decays;
  launch_chunk_preparation(queue, params, most_spans);
  (queue.gpu.has.wgmma ? launch_hopper_scan : launch_portable_scan)(queue, params);
}

}  // namespace sailfin::cuda
