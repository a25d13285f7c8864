#pragma once

#include <memory>
#include <optional>
#include <string>

#include "models/sublayer.h"
#include "ops/delta_net.h"

namespace sailfin {

/// Gated DeltaNet: linear attention, which keeps a recurrent state in place of keys and values.
struct DeltaNetSpec {
  /// Of the whole layer. Its `undo_rows` are those of ModelOptions.
  DeltaNetShape shape;
  /// Of the input. That of the heads has the same epsilon, and no offset.
  NormSpec norm;
  /// As in DeltaNetArgs.
  bool has_sigmoid_gate = false;
  /// Whether the checkpoint has just `in_proj_qkvz` and `in_proj_ba`, with one key head's rows
  /// after another's.
  bool is_packed_by_head = false;

  std::optional<std::string> obstacle(const Partition& partition) const;
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
};

}  // namespace sailfin
