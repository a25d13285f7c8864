#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

#include "ops/device.h"

namespace sailfin::cuda {

/// Whether a mesh has failed, for all threads and GPUs of a node.
class Alarm {
 public:
  explicit Alarm(std::chrono::milliseconds patience);

  /// Only the first reason is kept.
  void raise(const std::string& reason);
  void raise_for_timeout();
  bool is_raised() const { return std::atomic_ref(*flag()) != 0; }
  /// Throws Error if it is raised.
  void check() const;

  /// In host memory that kernels can reach. One that runs out of patience sets it to 1.
  std::uint32_t* flag() const { return reinterpret_cast<std::uint32_t*>(memory_.get()); }

  const std::chrono::milliseconds patience;

 private:
  Buffer memory_;
  mutable std::mutex mutex_;
  /// Empty for a timeout.
  std::string reason_;
};

}  // namespace sailfin::cuda
