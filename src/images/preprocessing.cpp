#include "images/preprocessing.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "core/math.h"

namespace sailfin {
namespace {

/// Of the longer side to the shorter, under a BoundedArea.
constexpr int kMostRatio = 200;
/// A filter has a weight for every pixel along a side, several times over.
constexpr std::int32_t kLongestSide = 1 << 16;

std::int32_t whole(double number) { return static_cast<std::int32_t>(number); }

ImageLayout as_one_tile(const ImageSize& size) { return {.sizes = {size}, .tile = size}; }

ImageLayout lay_out_by(const BoundedArea& rule, const ImageSize& size, std::int32_t unit) {
  const auto [shorter, longer] = std::minmax(size.height, size.width);
  if (longer > kMostRatio * shorter) {
    fail("it has {} x {} pixels, and the model takes no side that is over {} times the other",
         size.width, size.height, kMostRatio);
  }
  const auto with_units = [&](const auto& units_of) {
    return ImageSize{unit * whole(units_of(size.height)), unit * whole(units_of(size.width))};
  };
  const auto area = static_cast<double>(size.area());
  ImageSize fitted = with_units([&](double side) { return std::nearbyint(side / unit); });
  if (fitted.area() > rule.most_pixels) {
    const double excess = std::sqrt(area / static_cast<double>(rule.most_pixels));
    fitted = with_units([&](double side) { return std::max(side / excess / unit, 1.0); });
  } else if (fitted.area() < rule.least_pixels) {
    const double lack = std::sqrt(static_cast<double>(rule.least_pixels) / area);
    fitted = with_units([&](double side) { return std::ceil(side * lack / unit); });
  }
  return as_one_tile(fitted);
}

ImageLayout lay_out_by(const TokenBudget& rule, const ImageSize& size, std::int32_t unit) {
  const double scale =
      std::sqrt(static_cast<double>(rule.tokens) * unit * unit / static_cast<double>(size.area()));
  ImageSize tokens = {whole(scale * size.height / unit), whole(scale * size.width / unit)};
  if (tokens.height == 0) {
    tokens = {1, std::clamp(size.width / size.height, 1, rule.tokens)};
  } else if (tokens.width == 0) {
    tokens = {std::clamp(size.height / size.width, 1, rule.tokens), 1};
  }
  return as_one_tile({tokens.height * unit, tokens.width * unit});
}

/// Gives the longer side that length, and the other what keeps the shape, after `adjust`.
template <typename Adjust>
ImageSize with_longer_side(const ImageSize& size, std::int32_t longer, const Adjust& adjust) {
  const double ratio = static_cast<double>(size.width) / size.height;
  const auto shorter = [&](double exact) { return adjust(std::max(whole(exact), 0)); };
  return size.width >= size.height ? ImageSize{shorter(longer / ratio), longer}
                                   : ImageSize{longer, shorter(longer * ratio)};
}

ImageLayout lay_out_by(const Tiling& rule, const ImageSize& size, std::int32_t /*unit*/) {
  const std::int32_t tile = rule.tile_side;
  const ImageSize scaled = with_longer_side(
      size, rule.longest_side, [](std::int32_t side) { return std::max(side + side % 2, 1); });
  ImageLayout layout = {.sizes = {scaled}, .tile = {tile, tile}};
  if (!rule.splits) return layout;
  const auto in_whole_tiles = [&](std::int32_t side) {
    return static_cast<std::int32_t>(round_up(std::max(side, 1), tile));
  };
  const ImageSize& padded = layout.sizes.emplace_back(with_longer_side(
      scaled, in_whole_tiles(std::max(scaled.height, scaled.width)), in_whole_tiles));
  if (padded != layout.tile) layout.grid = {padded.height / tile, padded.width / tile};
  return layout;
}

std::int64_t most_tokens_by(const BoundedArea& rule, std::int32_t unit) {
  const double least = static_cast<double>(rule.least_pixels) / unit / unit;
  const double most = static_cast<double>(rule.most_pixels) / unit / unit;
  // The thinnest images gain the most by having their sides rounded up.
  const double grown = (std::sqrt(least * kMostRatio) + 1) * (std::sqrt(least / kMostRatio) + 1);
  return static_cast<std::int64_t>(std::max({most, grown, std::sqrt(most * kMostRatio)}));
}

std::int64_t most_tokens_by(const TokenBudget& rule, std::int32_t /*unit*/) { return rule.tokens; }

std::int64_t most_tokens_by(const Tiling& rule, std::int32_t unit) {
  return ImageSize{rule.tile_side / unit, rule.tile_side / unit}.area();
}

Pixels crop(const Pixels& image, std::int64_t top, std::int64_t left, const ImageSize& size) {
  Pixels part(size);
  for (std::int64_t y = 0; y < size.height; ++y) {
    std::copy_n(image.row(top + y) + left * kChannels, part.row_bytes(), part.row(y));
  }
  return part;
}

}  // namespace

ImageLayout Preprocessing::lay_out(const ImageSize& size) const {
  if (std::max(size.height, size.width) > kLongestSide) {
    fail("it has {} x {} pixels, and a side may have {}; scale it down", size.width, size.height,
         kLongestSide);
  }
  return std::visit([&](const auto& how) { return lay_out_by(how, size, token_side); }, rule);
}

std::vector<Pixels> Preprocessing::cut(Pixels image, const ImageLayout& layout) const {
  for (const ImageSize& size : layout.sizes) image = resize(std::move(image), size, filter);
  std::vector<Pixels> tiles;
  for (std::int64_t row = 0; row < layout.grid.height; ++row) {
    for (std::int64_t column = 0; column < layout.grid.width; ++column) {
      tiles.push_back(
          crop(image, row * layout.tile.height, column * layout.tile.width, layout.tile));
    }
  }
  tiles.push_back(resize(std::move(image), layout.tile, filter));
  return tiles;
}

std::int64_t Preprocessing::most_tokens() const {
  return std::visit([&](const auto& how) { return most_tokens_by(how, token_side); }, rule);
}

}  // namespace sailfin
