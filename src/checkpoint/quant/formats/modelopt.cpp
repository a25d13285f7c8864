// NVIDIA ModelOpt's FP8, MXFP8, MXFP4 and NVFP4. hf_quant_config.json has the settings under
// `quantization`. config.json may repeat them at its top level, partly under other names.

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "checkpoint/quant/formats/floats.h"
#include "checkpoint/quant/formats/settings.h"

namespace sailfin {
namespace {

constexpr std::string_view kModuleKeys = "group_size has_zero_point pre_quant_scale quant_algo";
/// `config_groups` only spells `quant_algo` out for other tools.
constexpr std::string_view kModelKeys =
    "config_groups exclude_modules ignore kv_cache_deployment_supported kv_cache_quant_algo "
    "kv_cache_quantized_layers kv_cache_schema_version kv_cache_scheme producer quant_method "
    "quantized_layers";

/// Nothing if only the cache is quantized, or if each module has its own.
std::optional<Scheme> read_scheme(const Config& settings) {
  const auto algorithm = settings.one_of(
      "quant_algo", {"FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "W8A16_FP8", "MXFP8", "MXFP4",
                     "W4A16_MXFP4", "NVFP4", "W4A16_NVFP4", "MIXED_PRECISION"});
  for (const char* key : {"has_zero_point", "pre_quant_scale"}) {
    if (settings.is_set(key)) settings.refuse(key, "it is not supported");
  }
  if (!algorithm || algorithm == "MIXED_PRECISION") return std::nullopt;
  if (algorithm == "FP8_PER_CHANNEL_PER_TOKEN") return dynamic_fp8();
  if (algorithm == "W8A16_FP8") return Scheme{.coding = Coding::kE4M3};
  if (algorithm == "FP8") return Scheme{.coding = Coding::kE4M3, .input = InputScheme::kFp8Static};

  Scheme scheme = {.coding = Coding::kE4M3, .block_rows = kFp8Block, .group_size = kFp8Block};
  if (algorithm == "MXFP8") scheme = dynamic_fp8(1, kMxGroup);
  if (algorithm->ends_with("MXFP4")) scheme = kMxfp4;
  if (algorithm->ends_with("NVFP4")) scheme = kNvfp4;
  if (settings.integer("group_size").value_or(scheme.group_size) != scheme.group_size) {
    settings.refuse("group_size",
                    fmt::format("only {} is supported for {}", scheme.group_size, *algorithm));
  }
  return scheme;
}

SchemeTable read_schemes(const Config& settings) {
  SchemeTable table(read_scheme(settings));
  for (const auto& [module, own] : settings.sections_in("quantized_layers")) {
    if (!own) continue;
    table.add_name(module, read_scheme(*own));
    own->refuse_other_keys({kModuleKeys});
  }
  settings.refuse_other_keys({kModuleKeys, kModelKeys});
  // Scales for any other cache would be taken for those of an FP8 one.
  settings.one_of("kv_cache_quant_algo", {"FP8"});
  if (settings.is_text("kv_cache_scheme")) {
    settings.one_of("kv_cache_scheme", {"FP8"});
  } else if (const std::optional<Config> cache = settings.section("kv_cache_scheme")) {
    check_fp8_values(*cache);
  }
  return table;
}

class ModelOpt final : public Format {
 public:
  explicit ModelOpt(const Config& settings) : schemes_(read_schemes(settings)) {
    // Old versions list nothing, and leave the head alone.
    if (!settings.has("exclude_modules") && !settings.has("ignore")) {
      ignored_.push_back(exact_name("lm_head"));
    }
    for (const char* key : {"exclude_modules", "ignore"}) {
      for (const std::string& entry : settings.all_texts(key)) ignored_.push_back(glob(entry));
    }
  }

  std::string_view name() const override { return "modelopt"; }
  std::optional<Scheme> scheme_of(const std::string& module) const override {
    return schemes_(module);
  }

  bool ignores(const std::string& module) const override {
    return std::ranges::any_of(ignored_, [&](const auto& matches) { return matches(module); });
  }

  void read(TensorReader& reader, Part& part) const override { read_float_part(reader, part); }

 private:
  SchemeTable schemes_;
  std::vector<NamePattern> ignored_;
};

}  // namespace

std::unique_ptr<Format> read_modelopt_format(const Config& settings) {
  const std::optional<Config> nested = settings.section("quantization");
  if (nested) settings.refuse_other_keys({"producer quant_method quantization"});
  return std::make_unique<ModelOpt>(nested.value_or(settings));
}

}  // namespace sailfin
