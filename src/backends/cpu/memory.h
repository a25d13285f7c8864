#pragma once

#include <cstddef>

#include "core/math.h"
#include "ops/device.h"

namespace sailfin::cpu {

inline constexpr std::size_t kCacheLine = 64;

/// The bytes past the end of any buffer that a kernel may load, so long as it discards them.
inline constexpr std::size_t kReadSlack = 256;

/// A large buffer takes up no memory until it is written, and then takes huge pages.
Buffer allocate_buffer(std::size_t bytes);

/// Places buffers end to end, so that those smaller than a huge page get huge pages too. They
/// share their memory's lifetime, which suits weights.
class Arena {
 public:
  Buffer allocate(std::size_t bytes);

 private:
  Buffer block_;
  std::size_t used_ = 0;
};

/// Memory that is reused from call to call, and grows to the largest request.
class Scratch {
 public:
  /// The content is undefined, and earlier results of this call become invalid.
  float* floats(std::size_t count);
  std::byte* bytes(std::size_t count) {
    return reinterpret_cast<std::byte*>(floats(ceil_div(count, sizeof(float))));
  }

 private:
  Buffer buffer_;
  std::size_t capacity_ = 0;
};

}  // namespace sailfin::cpu
