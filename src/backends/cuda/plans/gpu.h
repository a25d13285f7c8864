#pragma once

#include <algorithm>
#include <array>

namespace sailfin::cuda {

inline constexpr int kMaxClusterBlocks = 8;

/// By the number of blocks in a cluster.
using ClusterCounts = std::array<int, kMaxClusterBlocks + 1>;

/// What a block may have on Hopper.
inline constexpr int kMaxSharedBytes = 227 * 1024;

/// What kernels may use beyond Ampere's instructions.
struct Capabilities {
  /// Warpgroup MMAs. The kernels that use them need bulk copies and clusters too.
  bool wgmma = false;
  /// TMA: copies of tensors and runs of bytes that signal an mbarrier.
  bool bulk_copies = false;
  bool clusters = false;
  /// A kernel may start before its predecessor has ended.
  bool dependent_launch = false;
  /// GEMMs of FP8 weights and FP8 inputs, which without wgmma are cuBLASLt's. Without either, such
  /// weights are widened as they are read.
  bool fp8_gemm = false;

  bool operator==(const Capabilities&) const = default;
};

// Architectures, as in sm_80.
inline constexpr int kAmpere = 80;
inline constexpr int kAda = 89;
inline constexpr int kHopper = 90;

/// For the architecture that the running code was compiled for, which may be older than the GPU's.
constexpr Capabilities capabilities_of(int architecture) {
  const bool is_hopper = architecture == kHopper;
  return {.wgmma = is_hopper,
          .bulk_copies = is_hopper,
          .clusters = is_hopper,
          .dependent_launch = architecture >= kHopper,
          .fp8_gemm = architecture >= kAda};
}

/// What launchers know of the GPU that they plan for.
struct Gpu {
  int multiprocessors = 0;
  Capabilities has;
  /// How many clusters run at once if each block fills an SM. A cluster cannot span two of the
  /// chip's sections, whose sizes differ from card to card.
  ClusterCounts clusters = {};
  /// The ranks that divide the card. The counts above are of one share.
  int sharers = 1;
  /// The most shared memory of a block.
  int shared_bytes = kMaxSharedBytes;

  Gpu shared_by(int ranks) const {
    Gpu share = {std::max(multiprocessors / ranks, 1), has, clusters, ranks, shared_bytes};
    for (int& count : share.clusters) count = std::min(count, std::max(count / ranks, 1));
    return share;
  }

  /// As Context::sm_budget.
  Gpu within(int sm_budget) const {
    Gpu part = *this;
    if (sm_budget > 0) part.multiprocessors = std::min(multiprocessors, sm_budget);
    return part;
  }

  int resident_clusters(int blocks) const {
    return std::min(clusters.at(blocks), multiprocessors / blocks);
  }
};

/// What is planned for where no GPU can be asked: an H100 or H200.
inline constexpr Gpu kH200 = {132, capabilities_of(kHopper), {0, 132, 66, 39, 30, 22, 17, 15, 15}};

}  // namespace sailfin::cuda
