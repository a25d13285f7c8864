#include "checkpoint/tensors/dummy_source.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>
#include <utility>

#include "checkpoint/quant/formats/format.h"
#include "checkpoint/sharding/column_cut.h"
#include "ops/quantization.h"
#include "ops/sampling.h"

namespace sailfin {
namespace {

float root_mean_square_of(Coding coding) {
  float squares = 0;
  int count = 0;
  for (int code = 0; code < 1 << bits_of(coding); ++code) {
    const float value = value_of(coding, code) - default_zero_point(coding);
    if (std::isnan(value)) continue;
    squares += value * value;
    ++count;
  }
  return std::sqrt(squares / count);
}

/// As precise as a real checkpoint's would be.
float random_scale(const WeightSource& source, const Scheme& scheme) {
  float scale = source.random_bound / std::sqrt(3.F) / root_mean_square_of(scheme.coding);
  if (scheme.is_mx()) return std::exp2(std::round(std::log2(scale)));
  if (!is_integer(scheme.coding)) return scale;
  std::uint32_t narrow = 0;
  convert(&scale, DType::kFloat32, &narrow, source.type, 1);
  convert(&narrow, source.type, &scale, DType::kFloat32, 1);
  return scale;
}

/// Each share has a seed of its own, and the first has that of the whole.
std::uint64_t seed_of(const WeightRequest& request) {
  std::uint64_t seed = std::hash<std::string>()(request.modules.front().name);
  const auto mix = [&](const Range& share) {
    if (share.first != 0) seed = random_bits(seed, share.first);
  };
  for (const Module& module : request.modules) {
    mix(module.picked.empty() ? module.kept() : Range{module.picked.front()});
  }
  mix(request.kept_columns());
  return seed;
}

class DummySource final : public TensorSource {
 public:
  explicit DummySource(std::shared_ptr<const Format> format) : format_(std::move(format)) {}

  std::optional<Scheme> scheme_of(const WeightRequest& request) const override {
    if (!format_ || request.role == WeightRole::kEmbedding || request.role == WeightRole::kTower ||
        request.role == WeightRole::kLatent) {
      return std::nullopt;
    }
    return shared_scheme(request, [&](const std::string& module) {
      return format_->ignores(module) ? std::nullopt : format_->scheme_of(module);
    });
  }

  WeightSource read_weight(const WeightRequest& request) override {
    WeightSource source = {
        .columns = request.kept_columns().count,
        .activation = request.activation,
        .gating = request.gating,
        .type = request.type,
        // A product keeps its input's variance, so that no depth overflows float16.
        .random_bound = request.dummy_gain * std::sqrt(3 / static_cast<float>(request.columns)),
        .random_seed = seed_of(request),
    };
    for (const Module& module : request.modules) {
      source.parts.push_back({.type = request.type, .rows = module.kept().count});
    }
    if (const auto scheme = scheme_of(request)) {
      source.quantized = random_quantized_weight(request, source, *scheme);
    }
    if (!request.keeps_bias()) return source;
    source.bias.resize(source.rows());
    for (std::size_t row = 0; row < source.bias.size(); ++row) {
      const auto bits = static_cast<std::int32_t>(random_bits(~source.random_seed, row));
      source.bias[row] = static_cast<float>(bits) * 0x1p-31F * source.random_bound;
    }
    return source;
  }

  std::vector<std::int32_t> row_order(const WeightRequest& /*request*/) override { return {}; }

  std::vector<float> read_floats(const std::string& /*tensor*/,
                                 const std::vector<std::int64_t>& shape,
                                 float dummy_value) override {
    return std::vector(std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies()),
                       dummy_value);
  }

  std::vector<std::int64_t> read_integers(const std::string& /*tensor*/,
                                          std::int64_t size) override {
    return std::vector<std::int64_t>(size);
  }

  CacheScales read_cache_scales(const std::string& /*module*/, DType /*cache_type*/) override {
    return {};
  }

  std::string fingerprint() const override { return "dummy"; }
  bool holds(const std::string& /*module*/) const override { return false; }
  bool differ(const std::string& /*module*/, const std::string& /*other*/) const override {
    return false;
  }
  bool skip(const std::string& /*module*/) override { return false; }
  void finish() override {}

 private:
  std::shared_ptr<const Format> format_;
};

}  // namespace

std::unique_ptr<TensorSource> create_dummy_source(std::shared_ptr<const Format> format) {
  return std::make_unique<DummySource>(std::move(format));
}

QuantizedWeight random_quantized_weight(const WeightRequest& request, const WeightSource& source,
                                        const Scheme& scheme) {
  // Inputs of unit variance stay far from the largest FP8 number.
  constexpr float kInputScale = 1.F / 16;
  QuantizedWeight weight = scheme.empty_weight(request.columns);
  weight.scales.assign(source.rows() * weight.groups(request.columns),
                       random_scale(source, scheme));
  weight.scale_type = narrowest_scale_type({weight.scales.data(), 1}, source.type);
  if (is_integer(scheme.coding)) {
    // Integers are not centred on their zero point. Random signs keep that from adding up.
    for (std::size_t i = 0; i < weight.scales.size(); ++i) {
      weight.scales[i] *= 1 - 2 * static_cast<int>(random_bits(source.random_seed + 1, i) % 2);
    }
    if (weight.scale_type == ScaleType::kPowerOfTwo) {
      weight.scale_type = narrowest_scale_type(weight.scales, source.type);
    }
  }
  if (scheme.has_zero_points) {
    weight.zero_points.assign(weight.scales.size(), default_zero_point(scheme.coding) - 1);
  }
  if (scheme.input == InputScheme::kFp8Static) weight.input_scale = kInputScale;
  std::vector<std::int32_t> order;
  if (scheme.has_act_order && !request.has_sorted_input) {
    order.resize(request.columns);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, std::mt19937_64(source.random_seed));
  }
  return keep_columns(std::move(weight), source.rows(), request.columns,
                      {request.kept_columns(), order});
}

}  // namespace sailfin
