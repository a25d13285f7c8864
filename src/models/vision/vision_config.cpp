#include "models/vision/vision_config.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <utility>

#include "core/error.h"
#include "models/families/settings.h"

namespace sailfin {
namespace {

constexpr const char* kFlag = "--mm-processor-kwargs";
// As kMostWidth.
constexpr std::int32_t kMostSmallCount = 64;
constexpr std::int32_t kMostTowerLayers = 1 << 10;
constexpr std::int32_t kMostPixels = 1 << 28;

Filter read_filter(const Config& processor, Filter fallback) {
  const std::optional<std::int64_t> number = processor.integer("resample");
  if (!number) return fallback;
  // Pillow's numbers.
  if (*number == 1) return Filter::kLanczos;
  if (*number == 2) return Filter::kBilinear;
  if (*number == 3) return Filter::kBicubic;
  processor.refuse("resample", "only 1 (Lanczos), 2 (bilinear) and 3 (bicubic) are supported");
}

std::array<float, kChannels> read_channels(const Config& processor, std::string_view key,
                                           std::array<float, kChannels> values) {
  const std::optional<std::vector<double>> given = processor.numbers(key);
  if (!given) return values;
  if (given->size() != 1 && given->size() != values.size()) {
    processor.refuse(key, "it must have one number, or one for each of 3 channels");
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>((*given)[i % given->size()]);
  }
  return values;
}

}  // namespace

std::optional<Config> read_processor_config(const std::filesystem::path& folder,
                                            std::string_view overrides) {
  // transformers 5 saves the settings within the first.
  std::filesystem::path path = folder / "processor_config.json";
  Json object = exists(path) ? read_json_object(path).value("image_processor", Json()) : Json();
  if (!object.is_object()) {
    path = folder / "preprocessor_config.json";
    if (!exists(path)) return std::nullopt;
    object = read_json_object(path);
  }
  const Json changes = parse_json(overrides.empty() ? "{}" : overrides, kFlag);
  if (!changes.is_object()) {
    fail(R"({} must be a JSON object, such as '{{"max_pixels": 1000000}}')", kFlag);
  }
  const auto unknown = JsonField(changes).unknown_key(
      {"size min_pixels max_pixels max_soft_tokens max_image_size do_image_splitting do_resize "
       "resample do_rescale rescale_factor do_normalize image_mean image_std",
       // These are for video.
       "fps num_frames min_frames max_frames do_sample_frames"});
  if (unknown) fail("{} has {}, which Sailfin does not know; leave it out", kFlag, *unknown);
  if (changes.contains("size")) {
    for (const char* rival : {"min_pixels", "max_pixels"}) object.erase(rival);
  }
  object.update(changes, /*merge_objects=*/true);
  return Config(std::move(object),
                changes.empty() ? path.string() : fmt::format("{} with {}", path.string(), kFlag));
}

TowerSpec read_tower_sizes(const Config& tower, TowerSpec spec) {
  const auto read = [&](std::string_view key, std::int32_t most, std::int32_t& value) {
    value = tower.count(key, most).value_or(value);
  };
  read("hidden_size", kMostWidth, spec.hidden);
  read("intermediate_size", kMostWidth, spec.intermediate);
  read(tower.spelling("depth", "num_hidden_layers"), kMostTowerLayers, spec.layers);
  const std::string_view heads_key = tower.spelling("num_heads", "num_attention_heads");
  read(heads_key, kMostHeads, spec.heads.query_heads);
  spec.patch_side = read_small_count(tower, "patch_size", spec.patch_side);
  if (spec.heads.head_dim == 0) {
    spec.heads.kv_heads = spec.heads.query_heads;
    spec.heads.head_dim = spec.hidden / spec.heads.query_heads;
    if (spec.query_width() != spec.hidden || spec.heads.head_dim > kMostHeadWidth) {
      tower.refuse(heads_key, fmt::format("it must divide hidden_size, {}, into heads of up to {}",
                                          spec.hidden, kMostHeadWidth));
    }
  }
  for (const char* key : {"in_channels", "num_channels"}) {
    if (tower.has(key) && !tower.equals(key, kChannels)) tower.refuse(key, "only 3 is supported");
  }
  spec.epsilon =
      static_cast<float>(tower.positive_number(tower.spelling("layer_norm_eps", "rms_norm_eps"))
                             .value_or(spec.epsilon));
  const auto activation = tower.one_of(tower.spelling("hidden_activation", "hidden_act"),
                                       {"gelu", "gelu_pytorch_tanh", "gelu_new"});
  if (activation) spec.gelu = activation == "gelu" ? Gelu::kErf : Gelu::kTanh;
  return spec;
}

std::int32_t read_small_count(const Config& config, std::string_view key, std::int32_t fallback) {
  return config.count(key, kMostSmallCount).value_or(fallback);
}

std::int32_t read_token(const VisionFiles& files, std::string_view key, std::int32_t fallback) {
  const std::int64_t token = files.config.integer(key).value_or(fallback);
  if (token < 0 || token >= files.model.vocab_size) {
    files.config.refuse(key, fmt::format("it must be one of the {} ids", files.model.vocab_size));
  }
  return static_cast<std::int32_t>(token);
}

std::vector<float> read_patch_frequencies(const Config& tower, double default_base,
                                          std::int32_t head_dim, std::span<const Axis> axes,
                                          std::int32_t angles) {
  if (head_dim % 4 != 0) {
    tower.refuse("hidden_size", "RoPE in a tower needs heads whose width is a multiple of 4");
  }
  double base = tower.positive_number("rope_theta").value_or(default_base);
  if (const std::optional<Config> rope = tower.section("rope_parameters")) {
    rope->one_of("rope_type", {"axial", "default"});
    base = rope->positive_number("rope_theta").value_or(base);
  }
  std::vector<float> frequencies;
  for (const Axis axis : axes) {
    for (std::int32_t i = 0; i < angles; ++i) {
      const float frequency = 1 / std::pow(static_cast<float>(base),
                                           static_cast<float>(i) / static_cast<float>(angles));
      frequencies.push_back(axis == Axis::kRow ? frequency : 0);
      frequencies.push_back(axis == Axis::kColumn ? frequency : 0);
    }
  }
  frequencies.resize(head_dim);
  return frequencies;
}

Preprocessing read_preprocessing(const Config& processor, const TowerSpec& tower,
                                 const ProcessorDefaults& defaults) {
  for (const auto& [key, value] : {std::pair("patch_size", tower.patch_side),
                                   {"temporal_patch_size", tower.frames},
                                   {"merge_size", tower.merge},
                                   {"pooling_kernel_size", tower.merge}}) {
    if (processor.has(key) && !processor.equals(key, value)) {
      processor.refuse(key, fmt::format("config.json calls for {}", value));
    }
  }
  if (processor.flag("do_resize") == false) processor.refuse("do_resize", "only true is supported");
  if (processor.flag("do_center_crop") == true) {
    processor.refuse("do_center_crop", "only false is supported");
  }
  Preprocessing preprocessing = {.token_side = tower.patch_side * tower.merge,
                                 .filter = read_filter(processor, defaults.filter)};
  const double scale = processor.flag("do_rescale").value_or(true)
                           ? processor.positive_number("rescale_factor").value_or(1.0 / 255)
                           : 1;
  const bool normalizes = processor.flag("do_normalize").value_or(defaults.normalizes);
  const auto mean = read_channels(processor, "image_mean", defaults.mean);
  const auto deviation = read_channels(processor, "image_std", defaults.deviation);
  for (int channel = 0; channel < kChannels; ++channel) {
    const float divisor = normalizes ? deviation.at(channel) : 1;
    if (divisor <= 0) processor.refuse("image_std", "its numbers must be positive");
    preprocessing.gains.at(channel) = static_cast<float>(scale / divisor);
    preprocessing.offsets.at(channel) = normalizes ? -mean.at(channel) / divisor : 0;
  }
  return preprocessing;
}

BoundedArea read_bounded_area(const Config& processor, const BoundedArea& defaults) {
  // Some released files have a list here, which their processors do not read.
  const std::optional<Config> size =
      processor.is_list("size") ? std::nullopt : processor.section("size");
  const auto read = [&](std::string_view key, std::string_view edge, std::int64_t fallback) {
    std::optional<std::int32_t> pixels = processor.count(key, kMostPixels);
    if (!pixels && size) pixels = size->count(size->spelling(edge, key), kMostPixels);
    return pixels ? *pixels : fallback;
  };
  return {read("min_pixels", "shortest_edge", defaults.least_pixels),
          read("max_pixels", "longest_edge", defaults.most_pixels)};
}

}  // namespace sailfin
