#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "core/range.h"
#include "models/model_spec.h"

namespace sailfin {

/// One rank's place among those that run a model together, as in MeshOptions.
struct Partition {
  int dp_size = 1;
  int tp_size = 1;
  /// Whether each expert is whole on one rank. Otherwise all ranks have a share of each.
  bool is_expert_parallel = false;
  int rank = 0;

  int ranks() const { return dp_size * tp_size; }
  int dp_rank() const { return rank / tp_size; }
  int tp_rank() const { return rank % tp_size; }
};

/// What one rank holds of a model. The ranks of a TP group divide all but the experts, which all
/// ranks divide.
struct Shard {
  /// The partition must have no obstacle().
  Shard(const ModelSpec& config, const Partition& partition);

  /// Of a row of [queries | keys | values], and of the index heads after them if there are any.
  std::int64_t qkv_heads(bool has_indexer) const {
    return query_heads.count + 2 * kv_heads.count + (has_indexer ? kv_heads.count + 1 : 0);
  }
  std::int64_t widest_mlp() const { return std::max(mlp.count, shared_mlp.count); }

  Partition partition;
  Range query_heads;
  /// Several ranks have the same one if there are more ranks than heads.
  Range kv_heads;
  /// Of a plain MLP's intermediate width.
  Range mlp;
  Range vocabulary;
  Range experts;
  /// Of one expert's intermediate width.
  Range expert_mlp;
  /// Of the shared expert's, which is divided as a plain MLP is.
  Range shared_mlp;
};

/// Why the model cannot be divided so, if it cannot.
std::optional<std::string> obstacle(const ModelSpec& config, const Partition& partition);

}  // namespace sailfin
