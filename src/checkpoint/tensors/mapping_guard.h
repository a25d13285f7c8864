#pragma once

#include <atomic>
#include <cstddef>
#include <span>

namespace sailfin {

/// While it lives, a read from a part of the mapping that its file no longer has turns the mapping
/// to zeros, in place of a SIGBUS. Any other SIGBUS goes where it would have gone, and the handler
/// of a host program is back once the last guard has ended.
class MappingGuard {
 public:
  explicit MappingGuard(std::span<std::byte> mapping);
  MappingGuard(const MappingGuard&) = delete;
  MappingGuard& operator=(const MappingGuard&) = delete;
  ~MappingGuard();

  bool has_lost_bytes() const { return has_lost_bytes_; }

  /// For the handler. False if the address is not in the mapping.
  bool fill_with_zeros(const std::byte* address);

 private:
  std::span<std::byte> mapping_;
  std::atomic<bool> has_lost_bytes_ = false;
};

}  // namespace sailfin
