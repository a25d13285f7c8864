#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/layers/attention.h"

namespace sailfin {

/// Attention over a few blocks of keys.
struct SparseAttentionSpec : AttentionSpec {
  SparseShape sparse;
  /// Without one, it reads the blocks that the last layer with one selected.
  bool has_indexer = true;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): SublayerSpec knows the type.
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
};

/// The modules that an indexer in `layer` may have, in every spelling.
std::vector<std::string> indexer_modules(const std::string& layer);

}  // namespace sailfin
