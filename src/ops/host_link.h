#pragma once

#include <chrono>
#include <cstddef>
#include <span>

#include "ops/device.h"

namespace sailfin {

/// Rows of `width` bytes, which are `pitch` apart on the device and adjacent on the host.
struct StridedCopy {
  std::byte* device = nullptr;
  /// Within one result of HostLink::pin.
  std::byte* host = nullptr;
  std::size_t width = 0;
  std::size_t rows = 0;
  std::size_t pitch = 0;
};

/// Moves data in bulk between a device and the host, beside the device's streams and in no order
/// with their work. The three methods may run at once, each on one attached thread. It must not
/// outlive the device.
class HostLink {
 public:
  /// How much one call should do, so that it keeps no step waiting for long.
  struct Portions {
    std::size_t pin_bytes = std::size_t{64} << 20;
    std::size_t copy_bytes = std::size_t{32} << 20;
  };

  struct Pinned {
    Buffer memory;
    /// How long to wait before pinning more, if steps are running: it holds up their launches.
    std::chrono::duration<double> pause = {};
  };

  virtual ~HostLink() = default;

  virtual Portions portions() const { return {}; }
  /// Throws Error if the host cannot give that much, and the device stays usable.
  virtual Pinned pin(std::size_t bytes) = 0;

  // Both return when all has arrived.
  virtual void to_host(std::span<const StridedCopy> copies) = 0;
  virtual void to_device(std::span<const StridedCopy> copies) = 0;
};

}  // namespace sailfin
