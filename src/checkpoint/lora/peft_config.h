#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/config/config.h"
#include "checkpoint/quant/name_pattern.h"

namespace sailfin {

/// The ranks and scales of an adapter_config.json.
class PeftConfig {
 public:
  /// Throws Error, naming the key, for anything but plain LoRA.
  explicit PeftConfig(const Config& config);

  std::int32_t rank_of(const std::string& module) const;
  double scale_of(const std::string& module) const;

 private:
  /// A value, and others for some modules. The first that matches counts.
  struct Setting {
    double of(const std::string& module) const;

    double usual = 0;
    std::vector<std::pair<NamePattern, double>> exceptions;
  };

  Setting rank_;
  Setting alpha_;
  bool is_rank_stabilized_ = false;
};

}  // namespace sailfin
