#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "core/range.h"
#include "models/model_spec.h"
#include "models/partition.h"
#include "sailfin/engine.h"

namespace sailfin {

/// How all ranks share the work. A DP rank is `tp_size` TP ranks with one scheduler. A replica is
/// `dp_size` DP ranks that step together because they share experts. Ranks are numbered in that
/// order, and each node has an equal run of them.
struct Layout {
  int replicas = 1;
  int dp_size = 1;
  int tp_size = 1;
  bool is_expert_parallel = false;
  int nodes = 1;
  int node = 0;

  int ranks_in_replica() const { return dp_size * tp_size; }
  int ranks() const { return replicas * ranks_in_replica(); }
  int all_dp_ranks() const { return replicas * dp_size; }
  int ranks_on_node() const { return ranks() / nodes; }
  int node_of(int rank) const { return rank / ranks_on_node(); }
  Range local_ranks() const { return {std::int64_t{node} * ranks_on_node(), ranks_on_node()}; }
  /// This node's ranks of the replica that `rank` is in, counted within that replica.
  Range local_ranks_of_replica(int rank) const {
    const int start = rank - rank % ranks_in_replica();
    const std::int64_t first = std::max<std::int64_t>(local_ranks().first - start, 0);
    return {first, std::min<std::int64_t>(local_ranks().end() - start, ranks_in_replica()) - first};
  }
  Partition partition_of(int rank) const {
    return {dp_size, tp_size, is_expert_parallel, rank % ranks_in_replica()};
  }

  /// For the log, and for nodes to compare.
  std::string description() const;
};

/// Where the first node listens for the others.
struct LeaderAddress {
  std::string host;
  int port = 0;
};

/// Throws Error for parallel options that suit no model.
void check_layout_options(const EngineOptions& options);

// These take options that have been checked.
/// The index of the GPU of each of this node's ranks.
std::vector<int> device_indices(const EngineOptions& options);
LeaderAddress leader_address(const EngineOptions& options);
/// Throws Error, naming the sizes that would do, if the model cannot be divided so.
Layout lay_out(const EngineOptions& options, const ModelSpec& config);

}  // namespace sailfin
