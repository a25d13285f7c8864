#include "images/resize.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>
#include <vector>

#include "core/math.h"
#include "core/parallel.h"
#include "images/weighted_sums.h"

namespace sailfin {
namespace {

/// So many products are worth a thread.
constexpr std::int64_t kProductsPerTask = 1 << 22;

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
    // The runs point into them.
    weights_.reserve(static_cast<std::size_t>(2 * reach + 2) * to);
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
      runs_.push_back({first, std::span(weights_).last(exact.size())});
    }
  }
  Taps(const Taps&) = delete;
  Taps& operator=(const Taps&) = delete;

  std::span<const Run> runs() const { return runs_; }
  std::int64_t count() const { return std::ssize(weights_); }

 private:
  std::vector<Run> runs_;
  std::vector<std::int32_t> weights_;
};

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
  // With a spare byte after it.
  const std::int64_t last = source.size.height - 1;
  std::vector<std::uint8_t> last_row(source.row_bytes() + 1);
  std::copy_n(source.row(last), source.row_bytes(), last_row.begin());
  fill_rows(target, taps.count() * source.size.height * kChannels, [&](std::int64_t y) {
    sum_along_row(y == last ? last_row.data() : source.row(y), taps.runs(), target.row(y));
  });
  return target;
}

Pixels resize_columns(const Pixels& source, std::int32_t height, Filter filter) {
  const Taps taps(source.size.height, height, filter);
  Pixels target({height, source.size.width});
  fill_rows(target, taps.count() * source.size.width * kChannels, [&](std::int64_t y) {
    sum_rows(source.row(0), taps.runs()[y], {target.row(y), target.row_bytes()});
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
