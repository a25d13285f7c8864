#include "images/orientation.h"

#include <algorithm>
#include <array>
#include <utility>

namespace sailfin {
namespace {

/// For the tag's values from 1 on.
constexpr auto kOrientations = std::to_array<Orientation>({{false, false, false},
                                                           {false, false, true},
                                                           {false, true, true},
                                                           {false, true, false},
                                                           {true, false, false},
                                                           {true, true, false},
                                                           {true, true, true},
                                                           {true, false, true}});

}  // namespace

// EXIF data is a TIFF file, whose first directory may have the tag.
Orientation Orientation::of_exif(std::string_view exif) {
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  constexpr std::size_t kTag = 0x0112;
  constexpr std::size_t kLongType = 4;
  constexpr std::size_t kEntryBytes = 12;
  if (exif.starts_with(kPrefix)) exif.remove_prefix(kPrefix.size());
  const bool is_little_endian = exif.starts_with("II");
  if (!is_little_endian && !exif.starts_with("MM")) return {};
  // Zero beyond the end.
  const auto number = [&](std::size_t place, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < bytes && place + bytes <= exif.size(); ++i) {
      const unsigned char byte = exif[place + (is_little_endian ? bytes - 1 - i : i)];
      value = value << 8 | byte;
    }
    return value;
  };
  const std::size_t directory = number(4, 4);
  for (std::size_t index = 0; index < number(directory, 2); ++index) {
    const std::size_t entry = directory + 2 + index * kEntryBytes;
    if (number(entry, 2) != kTag) continue;
    const std::size_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    if (value >= 1 && value <= kOrientations.size()) return kOrientations[value - 1];
  }
  return {};
}

Pixels Orientation::apply(Pixels stored) const {
  if (!transposes && !reverses_rows && !reverses_columns) return stored;
  const auto [height, width] = stored.size;
  Pixels shown(apply(stored.size));
  std::uint8_t* target = shown.row(0);
  for (std::int64_t y = 0; y < shown.size.height; ++y) {
    for (std::int64_t x = 0; x < shown.size.width; ++x) {
      auto [row, column] = transposes ? std::pair(x, y) : std::pair(y, x);
      if (reverses_rows) row = height - 1 - row;
      if (reverses_columns) column = width - 1 - column;
      target = std::copy_n(stored.row(row) + column * kChannels, kChannels, target);
    }
  }
  return shown;
}

}  // namespace sailfin
