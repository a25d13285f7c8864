#pragma once

#include <algorithm>
#include <array>

namespace sailfin::cuda {

inline constexpr int kMaxClusterBlocks = 8;

/// By the number of blocks in a cluster.
using ClusterCounts = std::array<int, kMaxClusterBlocks + 1>;

/// What launchers know of the GPU that they plan for.
struct Gpu {
  int multiprocessors = 0;
  /// Whether wgmma, TMA, clusters and dependent launch may be used.
  bool is_hopper = false;
  /// How many clusters run at once if each block fills a multiprocessor. A cluster cannot span two
  /// of the chip's sections, whose sizes differ from card to card.
  ClusterCounts clusters = {};
  /// The ranks that divide the card. The counts above are of one share.
  int sharers = 1;

  Gpu shared_by(int ranks) const {
    Gpu share = {std::max(multiprocessors / ranks, 1), is_hopper, clusters, ranks};
    for (int& count : share.clusters) count = std::min(count, std::max(count / ranks, 1));
    return share;
  }

  int resident_clusters(int blocks) const {
    return std::min(clusters.at(blocks), multiprocessors / blocks);
  }
};

}  // namespace sailfin::cuda
