#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/math.h"
#include "core/matrix.h"

namespace sailfin {

/// Cuts arrays out of one Buffer, each as well aligned as that. Without a buffer it only measures,
/// so the same code can size the memory and then divide it.
class Carver {
 public:
  explicit Carver(std::byte* start) : start_(start) {}

  template <typename T>
  T* array(std::size_t count) {
    constexpr std::size_t kAlignment = 256;
    const std::size_t offset =
        std::exchange(size_, size_ + round_up(count * sizeof(T), kAlignment));
    return start_ == nullptr ? nullptr : reinterpret_cast<T*>(start_ + offset);
  }

  Matrix matrix(DType type, std::int64_t rows, std::int64_t columns) {
    return {array<std::byte>(size_of(type) * rows * columns), type, rows, columns};
  }

  std::size_t size() const { return size_; }

 private:
  std::byte* start_;
  std::size_t size_ = 0;
};

}  // namespace sailfin
