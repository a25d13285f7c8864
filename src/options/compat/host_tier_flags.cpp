#include "options/compat/host_tier_flags.h"

#include <cmath>

#include "core/error.h"
#include "core/parse_number.h"

namespace sailfin {

std::vector<Flag> converted_host_tier_flags(EngineOptions& options) {
  const auto convert_size = [&options](const std::string& value) {
    constexpr double kGibibytesInGigabyte = 1e9 / (1 << 30);
    const double size = parse_number<double>(value).value_or(-1);
    if (!std::isfinite(size) || size < 0) {
      fail("--hicache-size must be a number of gigabytes, not '{}'", value);
    }
    const int tp_size = options.enable_dp_attention ? 1 : options.tensor_parallel_size;
    if (size > 0) options.kv_offloading_size = size * kGibibytesInGigabyte * tp_size;
  };
  const auto enable = [&options](const std::string& value) {
    constexpr double kSglangRatio = 2;
    if (value == "false") {
      options.kv_offloading_size = 0;
    } else if (!options.hicache_ratio) {
      options.hicache_ratio = kSglangRatio;
    }
  };
  return {{.name = "hicache-size",
           .target = Foreign{Foreign::Treatment::kConverted, Foreign::Takes::kValue},
           .help = "--kv-offloading-size, in GB for each rank. With 0, --hicache-ratio counts.",
           .convert = convert_size,
           .stands_for = "kv-offloading-size"},
          {.name = "enable-hierarchical-cache",
           .target = Foreign{Foreign::Treatment::kConverted, Foreign::Takes::kNothing},
           .help = "`--hicache-ratio 2`, unless a size is given.",
           .aliases = {"enable-hicache"},
           .convert = enable}};
}

}  // namespace sailfin
