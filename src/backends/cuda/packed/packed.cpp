#include "backends/cuda/packed/packed.h"

#include "backends/cuda/plans/packed_limits.h"

namespace sailfin::cuda {

void launch_packed_attention(const Queue& queue, const PackedAttentionArgs& args) {
  check_packed_heads(args.qkv.type, args.heads);
  if (args.sequences.count == 0) return;
  // Narrow heads are bound by the exponentials, and short sequences would leave wgmma's larger
  // tiles mostly empty.
  constexpr int kWidestNarrowHead = 32;
  constexpr std::int64_t kShortSequence = 192;
  const bool is_long = args.qkv.rows > kShortSequence * args.sequences.count;
  // That choice depends on the batch, and the two kernels round differently.
  const bool may_choose = queue.gpu.has.wgmma && args.heads.head_dim > kWidestNarrowHead &&
                          !queue.tuning->is_deterministic();
  if (may_choose && queue.tuning->get("packed_groups", is_long ? 1 : 0) != 0) {
    launch_hopper_packed_attention(queue, args);
  } else {
    launch_portable_packed_attention(queue, args);
  }
}

}  // namespace sailfin::cuda
