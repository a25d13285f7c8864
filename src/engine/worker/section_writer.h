#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

#include "core/error.h"
#include "core/math.h"

namespace sailfin {

/// Hands out the sections of a buffer that one copy will carry to the device.
class SectionWriter {
 public:
  static constexpr std::size_t kAlignment = 16;

  SectionWriter(std::byte* host, const std::byte* device, std::size_t capacity)
      : host_(host), device_(device), capacity_(capacity) {}

  template <typename T>
  static std::size_t bytes(std::size_t count) {
    return round_up(count * sizeof(T), kAlignment);
  }

  /// Gives the section on the host, and sets `on_device` to where it will be there.
  template <typename T>
  std::span<T> take(std::size_t count, const T*& on_device) {
    const std::size_t start = std::exchange(used_, used_ + bytes<T>(count));
    if (used_ > capacity_) fail("a step needs more than the {} bytes of its buffer", capacity_);
    on_device = reinterpret_cast<const T*>(device_ + start);
    return {reinterpret_cast<T*>(host_ + start), count};
  }

  /// Gives where the values will be on the device.
  template <typename T>
  const T* put(std::span<const T> values) {
    const T* on_device = nullptr;
    std::ranges::copy(values, take(values.size(), on_device).begin());
    return on_device;
  }

  /// For sections that take so much together, however much they need.
  SectionWriter part(std::size_t size) {
    const std::byte* on_device = nullptr;
    std::byte* const on_host = take(size, on_device).data();
    return {on_host, on_device, size};
  }

  std::size_t used() const { return used_; }

 private:
  std::byte* host_;
  const std::byte* device_;
  std::size_t capacity_;
  std::size_t used_ = 0;
};

}  // namespace sailfin
