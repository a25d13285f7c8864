#include "backends/cuda/plans/mesh_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/math.h"

namespace sailfin::cuda {

Staging::Staging(int ranks, int channels, std::int64_t rows, std::int64_t columns)
    : rows(rows), columns(columns) {
  const std::int64_t row_packets = ceil_div(columns, kPacketValues);
  slot_bytes = std::max<std::size_t>(kLeastSlotBytes, row_packets * kPacketBytes);
  inbox = slots + slot_bytes * 2 * channels * ranks;
  sums = inbox + round_up(rows * row_packets, ranks) * kPacketBytes;
  end = sums + rows * row_packets * kPacketBytes;
}

std::vector<LocalGroup> local_groups(const MeshOptions& options, int local_ranks) {
  std::vector<LocalGroup> groups;
  // The group of the mesh's ranks `first`, `first + stride` and so on.
  const auto add = [&](bool is_tp_group, int first, int stride, int size) {
    LocalGroup group = {.name = fmt::format("{}-{}", is_tp_group ? "tp" : "dp", first),
                        .size = size,
                        .is_tp_group = is_tp_group};
    for (int rank = 0; rank < size; ++rank) {
      const int local = first + rank * stride - options.first_local_rank;
      if (local < 0 || local >= local_ranks) continue;
      if (group.members.empty()) group.first_rank = rank;
      group.members.push_back(local);
    }
    if (size > 1 && !group.members.empty()) groups.push_back(std::move(group));
  };
  const int tp_size = options.tp_size;
  for (int dp_rank = 0; dp_rank < options.dp_size; ++dp_rank) {
    add(true, dp_rank * tp_size, 1, tp_size);
  }
  for (int tp_rank = 0; tp_rank < tp_size; ++tp_rank) add(false, tp_rank, tp_size, options.dp_size);
  return groups;
}

GroupFacts known_facts(const MeshOptions& options, const LocalGroup& group, const Tuning& tuning) {
  return {.size = group.size,
          .allowed = options.peer_use,
          .spans_nodes = std::ssize(group.members) < group.size,
          .gpus = static_cast<int>(group.members.size()),
          .has_nvlink = true,
          .is_deterministic = tuning.is_deterministic(),
          .compresses = group.is_tp_group && options.compression.codec != Codec::kOff};
}

int most_channels(const Gpu& gpu) {
  // Blocks that wait must leave half of a shared card free. Spread evenly over more of it, they
  // could leave no section with room for a late rank's cluster.
  return std::clamp(gpu.multiprocessors / (gpu.sharers > 1 ? 2 : 1), 1, kMostChannels);
}

Staging staging_for(const MeshOptions& options, const LocalGroup& group, int channels) {
  // Only the ranks of a TP group add up their partials.
  return group.is_tp_group ? Staging(group.size, channels, options.limits.rows, options.hidden)
                           : Staging(group.size, 0, 0, 0);
}

std::size_t nccl_column_bytes(const MeshOptions& options, const LocalGroup& group, int rank) {
  if (rank > 0 || !group.is_tp_group) return 0;
  return sizeof(float) * options.limits.sequences * options.vocab_size;
}

}  // namespace sailfin::cuda
