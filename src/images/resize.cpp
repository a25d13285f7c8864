#include "images/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>
#include <vector>

#include "core/math.h"
#include "core/parallel.h"

namespace sailfin {
namespace {

/// Of a weight's fraction. A sum of bytes times weights then fits in 32 bits.
constexpr int kWeightBits = 22;
constexpr std::int32_t kHalf = 1 << (kWeightBits - 1);
/// So many products are worth a thread.
constexpr std::int64_t kProductsPerTask = 1 << 21;

double reach_of(Filter filter) {
  return filter == Filter::kBilinear ? 1 : filter == Filter::kBicubic ? 2 : 3;
}

double sinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

double weight_at(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= reach_of(filter)) return 0;
  if (filter == Filter::kBilinear) return 1 - x;
  if (filter == Filter::kLanczos) return sinc(x) * sinc(x / 3);
  // Catmull-Rom.
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
}

/// For each new pixel along one axis, the weights of a run of old ones.
class Taps {
 public:
  Taps(std::int32_t from, std::int32_t to, Filter filter) {
    const double step = static_cast<double>(from) / to;
    const double widening = std::max(step, 1.0);
    const double reach = reach_of(filter) * widening;
    std::vector<double> exact;
    for (std::int32_t pixel = 0; pixel < to; ++pixel) {
      const double centre = (pixel + 0.5) * step;
      const auto first = std::max<std::int64_t>(std::floor(centre - reach + 0.5), 0);
      const auto end = std::min<std::int64_t>(std::floor(centre + reach + 0.5), from);
      exact.clear();
      for (std::int64_t old = first; old < end; ++old) {
        exact.push_back(weight_at(filter, (static_cast<double>(old) - centre + 0.5) / widening));
      }
      const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
      for (const double weight : exact) {
        weights_.push_back(std::lround(weight / total * (1 << kWeightBits)));
      }
      firsts_.push_back(first);
      starts_.push_back(weights_.size());
    }
  }

  std::int64_t first(std::int64_t pixel) const { return firsts_[pixel]; }
  std::span<const std::int32_t> weights(std::int64_t pixel) const {
    return {weights_.data() + starts_[pixel], weights_.data() + starts_[pixel + 1]};
  }
  std::int64_t count() const { return std::ssize(weights_); }

 private:
  std::vector<std::int64_t> firsts_;
  std::vector<std::size_t> starts_ = {0};
  std::vector<std::int32_t> weights_;
};

std::uint8_t to_byte(std::int32_t sum) { return std::clamp(sum >> kWeightBits, 0, 255); }

template <typename FillRow>
void fill_rows(const Pixels& target, std::int64_t products, const FillRow& fill_row) {
  const std::int64_t rows = target.size.height;
  for_ranges_in_parallel(rows, ceil_div(rows, ceil_div(products, kProductsPerTask)),
                         [&](std::int64_t first, std::int64_t end) {
                           for (std::int64_t y = first; y < end; ++y) fill_row(y);
                         });
}

Pixels resize_rows(const Pixels& source, std::int32_t width, Filter filter) {
  const Taps taps(source.size.width, width, filter);
  Pixels target({source.size.height, width});
  fill_rows(target, taps.count() * source.size.height * kChannels, [&](std::int64_t y) {
    std::uint8_t* next = target.row(y);
    for (std::int64_t x = 0; x < width; ++x) {
      const std::uint8_t* old = source.row(y) + taps.first(x) * kChannels;
      std::array<std::int32_t, kChannels> sums = {kHalf, kHalf, kHalf};
      for (const std::int32_t weight : taps.weights(x)) {
        for (std::int32_t& sum : sums) sum += *old++ * weight;
      }
      next = std::ranges::transform(sums, next, to_byte).out;
    }
  });
  return target;
}

Pixels resize_columns(const Pixels& source, std::int32_t height, Filter filter) {
  const Taps taps(source.size.height, height, filter);
  Pixels target({height, source.size.width});
  const std::size_t length = source.row_bytes();
  fill_rows(target, taps.count() * source.size.width * kChannels, [&](std::int64_t y) {
    std::array<std::int32_t, 1024> all_sums;
    for (std::size_t done = 0; done < length; done += all_sums.size()) {
      const std::span sums(all_sums.data(), std::min(all_sums.size(), length - done));
      std::ranges::fill(sums, kHalf);
      const std::uint8_t* old = source.row(taps.first(y)) + done;
      for (const std::int32_t weight : taps.weights(y)) {
        for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += old[i] * weight;
        old += length;
      }
      std::ranges::transform(sums, target.row(y) + done, to_byte);
    }
  });
  return target;
}

}  // namespace

Pixels resize(Pixels source, const ImageSize& size, Filter filter) {
  // Rows go first, as in torchvision. Pillow 13 may start with the columns, and as each pass clips,
  // that moves a sharp edge by ten levels or more.
  if (size.width != source.size.width) source = resize_rows(source, size.width, filter);
  if (size.height != source.size.height) source = resize_columns(source, size.height, filter);
  return source;
}

}  // namespace sailfin
