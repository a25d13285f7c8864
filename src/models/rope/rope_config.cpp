#include "models/rope/rope_config.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <string>
#include <string_view>

#include "core/error.h"
#include "core/log.h"

namespace sailfin {
namespace {

constexpr std::string_view kOriginalLength = "original_max_position_embeddings";

void refuse_other_keys(const Config& rope, std::string_view type,
                       std::initializer_list<std::string_view> own) {
  const std::initializer_list<std::string_view> shared = {
      "rope_type",     "type",      "rope_theta",    "partial_rotary_factor",
      kOriginalLength, "finetuned", "mrope_section", "mrope_interleaved"};
  for (const std::string& key : rope.keys()) {
    if (std::ranges::count(own, key) + std::ranges::count(shared, key) > 0) continue;
    if (key == "factor" && rope.number(key) == 1) continue;
    rope.refuse(key, fmt::format("the RoPE type \"{}\" has no such setting; give the whole object "
                                 "without it in --hf-overrides",
                                 type));
  }
}

double read_base(std::initializer_list<std::optional<Config>> places, double default_base) {
  for (const auto& place : places) {
    if (!place || !place->has("rope_theta")) continue;
    const double base = place->required_positive_number("rope_theta");
    if (base <= 1) place->refuse("rope_theta", "it must be above 1");
    return base;
  }
  return default_base;
}

/// Beyond these bounds, which no real model comes near, angles and rotations stop being finite.
double required_factor(const Config& rope, std::string_view key) {
  constexpr double kExtreme = 1e9;
  const double factor = rope.required_positive_number(key);
  if (factor < 1 / kExtreme || factor > kExtreme) {
    rope.refuse(key, fmt::format("it must be from {} to {}", 1 / kExtreme, kExtreme));
  }
  return factor;
}

std::int32_t stretched(std::int32_t length, double factor) {
  return static_cast<std::int32_t>(std::clamp<double>(length * factor, 1, INT32_MAX));
}

Llama3Rope read_llama3(const Config& rope, std::int32_t original_length) {
  refuse_other_keys(rope, "llama3", {"factor", "low_freq_factor", "high_freq_factor"});
  const Llama3Rope llama3 = {
      .factor = required_factor(rope, "factor"),
      .low_frequency_factor = rope.required_positive_number("low_freq_factor"),
      .high_frequency_factor = rope.required_positive_number("high_freq_factor"),
      .original_length = original_length,
  };
  if (llama3.high_frequency_factor < llama3.low_frequency_factor) {
    rope.refuse("high_freq_factor", "it must not be below low_freq_factor");
  }
  return llama3;
}

double yarn_attention_factor(const Config& rope, double factor) {
  if (rope.has("attention_factor")) return required_factor(rope, "attention_factor");
  if (rope.number("mscale").value_or(0) == 0 || rope.number("mscale_all_dim").value_or(0) == 0) {
    return yarn_gain(factor, 1);
  }
  return yarn_gain(factor, required_factor(rope, "mscale")) /
         yarn_gain(factor, required_factor(rope, "mscale_all_dim"));
}

YarnRope read_yarn(const Config& rope, std::int32_t original_length, std::int32_t length) {
  refuse_other_keys(rope, "yarn",
                    {"factor", "attention_factor", "mscale", "mscale_all_dim", "beta_fast",
                     "beta_slow", "truncate"});
  const double factor = rope.has("factor") ? required_factor(rope, "factor")
                                           : static_cast<double>(length) / original_length;
  return {
      .factor = factor,
      .attention_factor = yarn_attention_factor(rope, factor),
      .beta_fast = rope.positive_number("beta_fast").value_or(32),
      .beta_slow = rope.positive_number("beta_slow").value_or(1),
      .truncate = rope.flag("truncate").value_or(true),
      .original_length = original_length,
  };
}

/// `defaults` has the base that was found.
RopeConfig read_scaling(const Config& config, const std::optional<Config>& rope,
                        std::int32_t max_position_embeddings, const RopeDefaults& defaults) {
  RopeConfig result = {.base = defaults.base, .max_length = max_position_embeddings};
  if (!rope) return result;
  for (const char* key : {"mrope_section", "mrope_interleaved"}) {
    if (!defaults.may_have_axes && rope->has(key)) rope->refuse(key, "this family has no M-RoPE");
  }

  const char* type_key = rope->has("rope_type") ? "rope_type" : "type";
  const std::string type = rope->text(type_key).value_or("default");
  const std::int32_t original_length =
      config.count(kOriginalLength)
          .value_or(rope->count(kOriginalLength).value_or(max_position_embeddings));
  if (type == "default") {
    refuse_other_keys(*rope, type, {});
  } else if (type == "dynamic") {
    // transformers scales nothing until a context outgrows max_position_embeddings, and none may.
    refuse_other_keys(*rope, type, {"factor"});
  } else if (type == "linear") {
    refuse_other_keys(*rope, type, {"factor"});
    const double factor = required_factor(*rope, "factor");
    result.scaling = LinearRope{factor};
    result.max_length = stretched(max_position_embeddings, factor);
  } else if (type == "llama3") {
    result.scaling = read_llama3(*rope, original_length);
  } else if (type == "yarn") {
    const YarnRope yarn = read_yarn(*rope, original_length, max_position_embeddings);
    result.scaling = yarn;
    if (rope->has("factor")) result.max_length = stretched(original_length, yarn.factor);
  } else {
    rope->refuse(type_key, "the supported types are default, dynamic, linear, llama3 and yarn");
  }
  return result;
}

}  // namespace

std::optional<Config> rope_section(const Config& config) {
  return config.section(config.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters");
}

double yarn_gain(double factor, double weight) {
  return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
}

RopeConfig read_rope_config(const Config& config, std::int32_t max_position_embeddings,
                            const RopeDefaults& defaults) {
  const std::optional<Config> rope = rope_section(config);
  RopeDefaults found = defaults;
  // The third place serves a transformers 5 file to which someone added `rope_scaling`.
  found.base = read_base({rope, config, config.section("rope_parameters")}, defaults.base);
  return read_scaling(config, rope, max_position_embeddings, found);
}

RopeConfig read_layer_rope(const Config& config, const std::optional<Config>& section,
                           std::int32_t max_position_embeddings, double default_base) {
  constexpr std::string_view kShare = "partial_rotary_factor";
  const double base = read_base({section}, default_base);
  const double share = section ? section->number(kShare).value_or(1) : 1;
  if (!section || section->text("rope_type") != "proportional") {
    if (share != 1) section->refuse(kShare, "only 1 is supported, unless the type is proportional");
    return read_scaling(config, section, max_position_embeddings, {.base = base});
  }
  refuse_other_keys(*section, "proportional", {"factor"});
  if (share < 0 || share > 1) section->refuse(kShare, "it must be from 0 to 1");
  const double factor = section->has("factor") ? required_factor(*section, "factor") : 1;
  return {base, ProportionalRope{share, factor}, max_position_embeddings};
}

std::int32_t read_rope_width(const Config& config, std::int32_t head_dim,
                             const RopeDefaults& defaults) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  const bool may_be_partial = defaults.rotary_share.has_value();
  auto width = static_cast<std::int32_t>(defaults.rotary_share.value_or(1) * head_dim);
  for (const auto& place : {std::optional(config), rope_section(config)}) {
    if (!place || !place->has(kKey)) continue;
    const double factor = *place->number(kKey);
    if (!may_be_partial && factor != 1) place->refuse(kKey, "only 1 is supported");
    width = static_cast<std::int32_t>(std::clamp(factor, 0.0, 1.0) * head_dim);
    if (factor > 1 || width == 0 || width % 2 != 0) {
      place->refuse(kKey,
                    fmt::format("it must choose an even number of a head's {} values", head_dim));
    }
  }
  if (width == 0 || width % 2 != 0) {
    config.refuse("head_dim", fmt::format("RoPE cannot turn {} of those values", width));
  }
  if (may_be_partial && config.integer("rotary_dim").value_or(width) != width) {
    log_warning("rotary_dim changes nothing: as in transformers, {} turns {} values of a head",
                kKey, width);
  }
  return width == head_dim ? 0 : width;
}

}  // namespace sailfin
