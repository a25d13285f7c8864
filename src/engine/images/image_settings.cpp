#include "engine/images/image_settings.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "models/model.h"
#include "models/vision/tower.h"

namespace sailfin {
namespace {

struct DeviceDefaults {
  /// Small tiles share a pass up to so many.
  std::int64_t pass_patches;
  std::int64_t feature_rows;
};

constexpr DeviceDefaults kGpuDefaults = {.pass_patches = 32'768, .feature_rows = 32'768};
constexpr DeviceDefaults kCpuDefaults = {.pass_patches = 4096, .feature_rows = 8192};

constexpr std::int64_t kMostImages = 256;

}  // namespace

ImageSettings ImageSettings::settle(std::shared_ptr<const VisionSpec> vision, DeviceKind device,
                                    int max_length, int rows) {
  if (!vision) return {};
  const DeviceDefaults& defaults = device == DeviceKind::kCpu ? kCpuDefaults : kGpuDefaults;
  const auto largest = std::min<std::int64_t>(vision->preprocessing.most_tokens(), max_length);
  const auto shared =
      std::min<std::int64_t>(defaults.pass_patches / vision->tower.patches_per_token(), rows);
  const std::int64_t pass_tokens = std::max(largest, shared);
  return {.vision = std::move(vision),
          .pass_tokens = static_cast<int>(pass_tokens),
          .feature_rows = static_cast<int>(std::max(pass_tokens, defaults.feature_rows))};
}

void check_image_options(const EngineOptions& options) {
  constexpr double kMost = 1e6;
  most_images_of(options);
  for (const auto& [flag, value] :
       {std::pair("--mm-processor-cache-gb", options.mm_processor_cache_gb),
        {"--media-url-timeout", options.media_url_timeout},
        {"--media-url-max-file-size-mb", options.media_url_max_file_size_mb}}) {
    if (!(value >= 0 && value <= kMost))
      fail("{} must be from 0 to {}, not {}", flag, kMost, value);
  }
  if (options.max_image_pixels < 1) {
    fail("--max-image-pixels must be at least 1, not {}", options.max_image_pixels);
  }
  for (const std::string& host : options.allowed_media_domains) {
    const bool has_port = std::ranges::count(host, ':') == 1;
    const bool is_pattern = host != "*" && host.find('*') != std::string::npos;
    if (has_port || is_pattern || host.find_first_of("/, ") != std::string::npos) {
      fail("--allowed-media-domains has '{}'; give each host's name or address alone, or * for all",
           host);
    }
  }
  const std::string& folder = options.allowed_local_media_path;
  if (std::error_code error; !folder.empty() && !std::filesystem::is_directory(folder, error)) {
    fail("--allowed-local-media-path is '{}', which is no folder", folder);
  }
}

std::int64_t most_images_of(const EngineOptions& options) {
  constexpr const char* kFlag = "--limit-mm-per-prompt";
  if (options.limit_mm_per_prompt.empty()) return kMostImages;
  const JsonField limits =
      JsonField::of_file(parse_json(options.limit_mm_per_prompt, kFlag), kFlag);
  if (!limits.is_object() || limits.unknown_key({"image video audio"})) {
    fail(R"({} must be a JSON object such as '{{"image": 4}}')", kFlag);
  }
  // Beside a count, vLLM takes sizes that it only plans its memory by.
  const JsonField count = limits["image"].is_object() ? limits["image"]["count"] : limits["image"];
  return count.is_present() ? count.integer(0, INT32_MAX) : kMostImages;
}

ModelSpec with_vision(ModelSpec model, const EngineOptions& options,
                      const std::filesystem::path& folder, const Config& config) {
  if (options.language_model_only || most_images_of(options) == 0) return model;
  with_advice_on_tower(
      [&] { describe_vision(folder, config, options.mm_processor_kwargs, model); });
  return model;
}

}  // namespace sailfin
