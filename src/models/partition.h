#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/range.h"

namespace sailfin {

/// One rank's place among those that run a model together, as in MeshOptions. The ranks of a TP
/// group divide all but the experts, which all ranks divide.
struct Partition {
  int dp_size = 1;
  int tp_size = 1;
  /// Whether each expert is whole on one rank. Otherwise all ranks have a share of each.
  bool is_expert_parallel = false;
  int rank = 0;

  int ranks() const { return dp_size * tp_size; }
  int dp_rank() const { return rank / tp_size; }
  int tp_rank() const { return rank % tp_size; }

  /// This rank's part of an MLP's width or of a vocabulary, which must have no obstacle_to_share().
  Range share(std::int64_t total) const;
  std::optional<std::string> obstacle_to_share(std::int64_t total) const;
};

}  // namespace sailfin
