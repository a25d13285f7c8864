#pragma once

// What the kernels of a group over peer memory share.
//
// Block b of a kernel deals only with block b of the other ranks: together they are a channel. So
// no block waits for another of its own GPU. Each rank has one allocation that all can write:
//
//   | Board | one-shot inbox | two-shot inbox | two-shot sums |

#include <cstddef>
#include <cstdint>

#include "backends/cuda/queue.h"

namespace sailfin::cuda {

inline constexpr int kMostPeers = 16;
inline constexpr int kMostChannels = 64;
/// Of a block. They fill a multiprocessor's registers with loads in flight.
inline constexpr int kChannelThreads = 1024;

/// The buffers of one call that a rank opens to the others.
struct Offer {
  void* at[3];
};

struct alignas(32) Signal {
  /// The meetings that the sender has come to.
  std::uint32_t meetings;
  Offer offer;
};

/// Zero at first. The counts stay on the device, so a graph needs no new parameters.
struct alignas(256) Board {
  /// By sender.
  Signal signals[kMostChannels][kMostPeers];
  std::uint32_t meetings[kMostChannels];
  /// Once it has given up, a rank is out of step, and must never signal again.
  std::uint32_t has_given_up;
};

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
