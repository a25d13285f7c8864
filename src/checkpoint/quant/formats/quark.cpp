// AMD Quark's FP8, MXFP8 and MXFP4.

#include <algorithm>
#include <vector>

#include "checkpoint/quant/formats/floats.h"
#include "checkpoint/quant/formats/settings.h"

namespace sailfin {
namespace {

constexpr std::string_view kFp8 = "fp8_e4m3";
constexpr std::string_view kFp4 = "fp4";

/// What a layer says of one of its tensors, if it quantizes that.
std::optional<Config> read_values(const Config& layer, std::string_view key) {
  std::optional<Config> values = layer.section(key);
  if (!values) return std::nullopt;
  values->refuse_other_keys(
      {"block_size ch_axis dtype group_size is_dynamic is_scale_quant qscheme scale_format",
       // These only choose the codes and scales, or mean nothing for floats.
       "enable_buffer_reuse max_input_numel mx_element_dtype observer_cls round_method "
       "scale_calculation_mode scale_type symmetric zero_point_type"});
  if (values->is_set("is_scale_quant")) {
    values->refuse("is_scale_quant", "quantized scales are not supported");
  }
  return values;
}

Scheme read_weights(const Config& weights) {
  if (weights.is_set("is_dynamic")) {
    weights.refuse("is_dynamic", "weights must come with their scales");
  }
  const std::string type = weights.text("dtype").value_or("");
  if (type != kFp8 && type != kFp4) weights.refuse("dtype", "only fp8_e4m3 and fp4 are supported");
  const std::string layout = weights.text("qscheme").value_or("");
  if (type == kFp8 && (layout == "per_tensor" || layout == "per_channel")) {
    if (layout == "per_channel" && weights.integer("ch_axis").value_or(0) != 0) {
      weights.refuse("ch_axis", "only 0 is supported");
    }
    return dynamic_fp8();
  }
  if (type == kFp8 && layout == "per_block") return read_fp8_blocks(weights, "block_size");
  if (layout != "per_group") {
    weights.refuse(
        "qscheme",
        "only per_group is supported, and for FP8 per_tensor, per_channel and per_block");
  }
  if (const std::int64_t axis = weights.integer("ch_axis").value_or(1); axis != 1 && axis != -1) {
    weights.refuse("ch_axis", "groups must lie along the inputs");
  }
  if (weights.integer("group_size") != kMxGroup) {
    weights.refuse("group_size", "only 32 is supported");
  }
  if (weights.text("scale_format") != "e8m0") {
    weights.refuse("scale_format", "only e8m0 is supported");
  }
  return type == kFp8 ? dynamic_fp8(1, kMxGroup) : kMxfp4;
}

std::optional<Scheme> read_scheme(const std::optional<Config>& layer) {
  if (!layer) return std::nullopt;
  layer->refuse_other_keys({"bias input_tensors output_tensors target_device weight"});
  if (layer->is_set("bias")) layer->refuse("bias", "quantized biases are not supported");
  // Those of k_proj and v_proj are scales for the cache, which cache_scales.cpp finds by name.
  if (const auto outputs = read_values(*layer, "output_tensors")) outputs->one_of("dtype", {kFp8});
  const std::optional<Config> weights = read_values(*layer, "weight");
  if (!weights) return std::nullopt;
  Scheme scheme = read_weights(*weights);
  const std::optional<Config> inputs = read_values(*layer, "input_tensors");
  const bool is_fp8 = scheme.coding == Coding::kE4M3;
  if (inputs && is_fp8 && inputs->text("dtype") != kFp8) {
    inputs->refuse("dtype", "only fp8_e4m3 is supported with FP8 weights");
  }
  if (!inputs || !is_fp8) {
    scheme.input = InputScheme::kNone;
  } else if (!inputs->is_set("is_dynamic")) {
    scheme.input = InputScheme::kFp8Static;
  }
  return scheme;
}

/// Most only choose the weights. A rotation's first two steps are folded into them too.
void check_algorithm(const Config& algorithm) {
  algorithm.one_of("name", {"autoround", "autosmoothquant", "awq", "gptaq", "gptq", "qronos",
                            "quarot", "rotation", "smooth"});
  for (const char* key : {"online_r1_rotation", "r3", "r4"}) {
    if (algorithm.is_set(key)) algorithm.refuse(key, "rotating inputs is not supported");
  }
}

SchemeTable read_schemes(const Config& settings) {
  check_keys(settings,
             "algo_config exclude global_quant_config kv_cache_post_rope kv_cache_quant_config "
             "layer_quant_config layer_type_quant_config pack_method quant_mode softmax_quant_spec "
             "version");
  if (settings.is_set("layer_type_quant_config")) {
    settings.refuse("layer_type_quant_config", "only layer_quant_config is supported");
  }
  std::ranges::for_each(settings.sections("algo_config"), check_algorithm);
  const std::optional<Config> global = settings.section("global_quant_config");
  if (global && global->is_set("output_tensors")) {
    global->refuse("output_tensors", "a layer's outputs cannot be rounded");
  }
  for (const auto& [key, layer] : settings.sections_in("kv_cache_quant_config")) read_scheme(layer);
  SchemeTable table(read_scheme(global));
  for (const auto& [key, layer] : settings.sections_in("layer_quant_config")) {
    if (key.find_first_of("*?[") == std::string::npos) {
      table.add_name(key, read_scheme(layer));
    } else {
      table.add_pattern(glob(key), read_scheme(layer));
    }
  }
  return table;
}

class Quark final : public Format {
 public:
  explicit Quark(const Config& settings) : schemes_(read_schemes(settings)) {
    for (const std::string& entry : settings.all_texts("exclude")) {
      ignored_.push_back(entry.starts_with("re:") ? regex_at_start(entry.substr(3)) : glob(entry));
    }
  }

  std::string_view name() const override { return "quark"; }

  std::optional<Scheme> scheme_of(const std::string& module) const override {
    return schemes_(module);
  }

  bool ignores(const std::string& module) const override {
    return std::ranges::any_of(ignored_, [&](const auto& matches) { return matches(module); });
  }

  void read(TensorReader& reader, Part& part) const override {
    read_float_part(reader, part);
    if (part.scheme.coding == Coding::kE2M1) reader.skip(part.module + ".input_scale");
  }

 private:
  SchemeTable schemes_;
  std::vector<NamePattern> ignored_;
};

}  // namespace

std::unique_ptr<Format> read_quark_format(const Config& settings) {
  return std::make_unique<Quark>(settings);
}

}  // namespace sailfin
