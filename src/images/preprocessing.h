#pragma once

#include <array>
#include <cstdint>
#include <variant>
#include <vector>

#include "images/pixels.h"
#include "images/resize.h"

namespace sailfin {

/// Rounds the sides to whole tokens, and scales an image only if its area is out of bounds.
struct BoundedArea {
  std::int64_t least_pixels = 0;
  std::int64_t most_pixels = 0;
};

/// Scales every image, up or down, to as many of so many tokens as its shape allows.
struct TokenBudget {
  std::int32_t tokens = 0;
};

/// Scales the longer side to `longest_side` and cuts the image into square tiles, which one of the
/// whole image follows.
struct Tiling {
  std::int32_t longest_side = 0;
  std::int32_t tile_side = 0;
  /// If not, there is only that last tile.
  bool splits = true;
};

/// What an image of some size becomes. A tile is what a tower takes on its own.
struct ImageLayout {
  /// It is resized to each in turn. Then come the tiles of the grid, and that of the whole.
  std::vector<ImageSize> sizes;
  /// In tiles. Empty if the image is one tile.
  ImageSize grid;
  ImageSize tile;

  std::int64_t tiles() const { return grid.area() + 1; }
};

/// A checkpoint's way from an image to the input of its tower.
struct Preprocessing {
  /// The pixels along a side of the square that becomes one token.
  std::int32_t token_side = 0;
  std::variant<BoundedArea, TokenBudget, Tiling> rule;
  Filter filter = Filter::kBicubic;
  // For each channel: a byte becomes byte * gain + offset.
  std::array<float, kChannels> gains = {};
  std::array<float, kChannels> offsets = {};

  /// Throws Error for a shape that the model does not take.
  ImageLayout lay_out(const ImageSize& size) const;
  /// The tiles, in their order in a prompt.
  std::vector<Pixels> cut(Pixels image, const ImageLayout& layout) const;

  /// The rows and columns of a tile's tokens.
  ImageSize tokens_of(const ImageSize& tile) const {
    return {tile.height / token_side, tile.width / token_side};
  }
  /// No tile has more.
  std::int64_t most_tokens() const;
};

}  // namespace sailfin
