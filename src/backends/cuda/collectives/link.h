#pragma once

// What the kernels of a group over peer memory share.
//
// Block b of a kernel deals only with block b of the other ranks: together they are a channel. So
// no block waits for another of its own GPU.

#include <cstddef>
#include <cstdint>

#include "backends/cuda/plans/peer_memory.h"
#include "backends/cuda/queue.h"

namespace sailfin::cuda {

/// Of a block. They fill a multiprocessor's registers with loads in flight.
inline constexpr int kChannelThreads = 1024;

struct Link {
  int rank;
  int size;
  Board* boards[kMostPeers];
  /// Alarm::flag
  std::uint32_t* alarm;
  std::int64_t patience_nanoseconds;
};

/// One call's way to the GPU.
class PeerLauncher {
 public:
  virtual ~PeerLauncher() = default;

  virtual const Link& link() const = 0;
  /// The most blocks that a kernel may have. It is the same on all ranks.
  virtual int channels() const = 0;

  template <typename Params>
  void launch(void (*kernel)(Params), const Grid& grid, const Params& params) const {
    launch_untyped(reinterpret_cast<const void*>(kernel), grid, &params);
  }

 private:
  virtual void launch_untyped(const void* kernel, const Grid& grid, const void* params) const = 0;
};

}  // namespace sailfin::cuda
