#include "checkpoint/quant/cache_scales.h"

#include <algorithm>
#include <array>
#include <span>

#include "checkpoint/quant/formats/scales.h"
#include "core/log.h"

namespace sailfin {
namespace {

constexpr std::array kKeyNames = {".k_scale", ".k_proj.output_scale", ".k_proj.k_scale",
                                  ".kv_scale"};
constexpr std::array kValueNames = {".v_scale", ".v_proj.output_scale", ".v_proj.v_scale",
                                    ".kv_scale"};
/// For engines that round queries and attention weights to FP8 with a fixed scale.
constexpr std::array kUnusedNames = {".q_scale", ".q_proj.output_scale", ".prob_output_scale"};

float take_scale(TensorReader& reader, const std::string& module,
                 std::span<const char* const> names, DType cache_type) {
  for (const char* suffix : names) {
    const std::string name = module + suffix;
    const StoredTensor* tensor = reader.find(name);
    if (tensor == nullptr) continue;
    if (cache_type != DType::kFloat8) {
      reader.skip(name);
      return 1;
    }
    if (tensor->shape.size() > 1) {
      reader.refuse(name,
                    "has a scale for each head, but an FP8 cache takes one for each layer; use "
                    "--kv-cache-dtype auto");
    }
    return read_divisor(reader, name);
  }
  return 1;
}

std::int64_t count_named(const TensorReader& reader, std::span<const char* const> names) {
  return std::ranges::count_if(reader.tensors(), [&](const auto& entry) {
    return std::ranges::any_of(names, [&](const char* end) { return entry.first.ends_with(end); });
  });
}

}  // namespace

void log_unused_cache_scales(const TensorReader& reader, DType cache_type) {
  if (cache_type != DType::kFloat8 && count_named(reader, kKeyNames) > 0) {
    log_info("The checkpoint's scales of keys and values are unused without --kv-cache-dtype fp8");
  }
  if (const std::int64_t count = count_named(reader, kUnusedNames); count > 0) {
    log_info("{} scales of queries or attention weights are unused: those keep their precision",
             count);
  }
}

CacheScales take_cache_scales(TensorReader& reader, const std::string& module, DType cache_type) {
  for (const char* suffix : kUnusedNames) reader.skip(module + suffix);
  return {.key = take_scale(reader, module, kKeyNames, cache_type),
          .value = take_scale(reader, module, kValueNames, cache_type)};
}

}  // namespace sailfin
