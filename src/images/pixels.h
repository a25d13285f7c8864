#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace sailfin {

inline constexpr int kChannels = 3;

struct ImageSize {
  std::int32_t height = 0;
  std::int32_t width = 0;

  std::int64_t area() const { return std::int64_t{height} * width; }
  bool operator==(const ImageSize&) const = default;
};

/// Red, green and blue for each pixel, row by row.
struct Pixels {
  Pixels() = default;
  explicit Pixels(const ImageSize& size) : size(size), values(size.area() * kChannels) {}

  std::size_t row_bytes() const { return static_cast<std::size_t>(size.width) * kChannels; }
  std::uint8_t* row(std::int64_t y) { return values.data() + y * row_bytes(); }
  const std::uint8_t* row(std::int64_t y) const { return values.data() + y * row_bytes(); }

  ImageSize size;
  std::vector<std::uint8_t> values;
};

}  // namespace sailfin
