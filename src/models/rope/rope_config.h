#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "checkpoint/config/config.h"

namespace sailfin {

struct PlainRope {
  bool operator==(const PlainRope&) const = default;
};

struct LinearRope {
  double factor = 1;

  bool operator==(const LinearRope&) const = default;
};

struct Llama3Rope {
  double factor = 1;
  double low_frequency_factor = 0;
  double high_frequency_factor = 0;
  std::int32_t original_length = 0;

  bool operator==(const Llama3Rope&) const = default;
};

struct YarnRope {
  double factor = 1;
  /// Multiplies the cosines and sines.
  double attention_factor = 1;
  double beta_fast = 0;
  double beta_slow = 0;
  bool truncate = true;
  std::int32_t original_length = 0;

  bool operator==(const YarnRope&) const = default;
};

/// Only this share of the angles turn at all: the fastest, at the frequencies that they have among
/// all. With none there is no RoPE.
struct ProportionalRope {
  double share = 0;
  double factor = 1;

  bool operator==(const ProportionalRope&) const = default;
};

struct RopeConfig {
  double base = 0;
  std::variant<PlainRope, LinearRope, Llama3Rope, YarnRope, ProportionalRope> scaling;
  /// The longest context under this scaling.
  std::int32_t max_length = 0;
  /// How many of a head's first values turn. Zero means all.
  std::int32_t width = 0;
  /// A row turns as if its position were this much further on.
  std::int32_t lead = 0;

  bool operator==(const RopeConfig&) const = default;
};

/// What a family assumes and accepts.
struct RopeDefaults {
  double base = 10'000;
  /// `partial_rotary_factor`. If it is unset here, it must be 1.
  std::optional<double> rotary_share;
  /// Whether it may be M-RoPE, whose axes all have the same position in text.
  bool may_have_axes = false;
};

/// `rope_scaling`, or else `rope_parameters`.
std::optional<Config> rope_section(const Config& config);

/// By how much YaRN raises queries and keys. `weight` is `mscale` or `mscale_all_dim`.
double yarn_gain(double factor, double weight);

/// Reads transformers 4's `rope_theta` and `rope_scaling`, or transformers 5's `rope_parameters`.
RopeConfig read_rope_config(const Config& config, std::int32_t max_position_embeddings,
                            const RopeDefaults& defaults);

/// The same for a family whose kinds of layer each have such a section, or none.
RopeConfig read_layer_rope(const Config& config, const std::optional<Config>& section,
                           std::int32_t max_position_embeddings, double default_base);

/// RopeConfig::width, from `partial_rotary_factor`.
std::int32_t read_rope_width(const Config& config, std::int32_t head_dim,
                             const RopeDefaults& defaults);

}  // namespace sailfin
