#pragma once

// A mesh's groups and their memory, as far as they are known before any GPU is probed.

#include <cstddef>
#include <string>
#include <vector>

#include "backends/cuda/plans/gpu.h"
#include "backends/cuda/plans/peer_memory.h"
#include "backends/cuda/plans/transport.h"
#include "backends/cuda/plans/tuning.h"
#include "ops/mesh.h"

namespace sailfin::cuda {

/// A node's part of one group.
struct LocalGroup {
  /// The same on all nodes, and unique in the mesh.
  std::string name;
  int size = 0;
  /// Whether it is Mesh::tp_group().
  bool is_tp_group = false;
  /// This node's ranks are adjacent in the group, and start here.
  int first_rank = 0;
  /// Their places among this node's ranks of the mesh.
  std::vector<int> members;
};

/// Those that have any of this node's ranks, in an order that all nodes share.
std::vector<LocalGroup> local_groups(const MeshOptions& options, int local_ranks);

/// It takes the best for what only a probe can tell: a GPU for each rank, all joined by NVLink.
GroupFacts known_facts(const MeshOptions& options, const LocalGroup& group, const Tuning& tuning);

/// The most blocks that a collective may have.
int most_channels(const Gpu& gpu);

/// Each rank's memory, if the group uses peer memory.
Staging staging_for(const MeshOptions& options, const LocalGroup& group, int channels);
/// That of the group's `rank` if it uses NCCL: where the others' logits arrive.
std::size_t nccl_column_bytes(const MeshOptions& options, const LocalGroup& group, int rank);

}  // namespace sailfin::cuda
