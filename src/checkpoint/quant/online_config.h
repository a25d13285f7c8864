#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/quant/name_pattern.h"
#include "checkpoint/quant/scheme.h"

namespace sailfin {

/// A scheme that weights can be given while they load.
struct OnlineFormat {
  std::string_view name;
  Scheme scheme;
};

/// Which layers to quantize while they load.
struct OnlineConfig {
  struct Rule {
    /// As the user wrote it.
    std::string pattern;
    NamePattern matches;
    /// Nothing keeps the checkpoint's own.
    std::optional<OnlineFormat> format;
  };

  /// The first that matches a layer counts.
  std::vector<Rule> rules;
  /// For the layers that none matches.
  std::optional<OnlineFormat> format;
  /// A drafter has its head converted too, and keeps the layers that are quantized already or that
  /// cannot be.
  bool is_drafter = false;
};

/// By ATOM's name for it.
std::optional<OnlineFormat> find_online_format(std::string_view name);

/// Takes the JSON of `--online-quant-config`, as ATOM defines it. Throws Error.
OnlineConfig parse_online_config(std::string_view text);

}  // namespace sailfin
