#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/config/config.h"
#include "models/families/llama_like.h"

namespace sailfin {

/// The keys that a layer attends to.
enum class KeyChoice : std::uint8_t {
  kAll,
  /// The blocks that its own indexer selects.
  kSelected,
  /// The blocks of the last layer that selected any.
  kReused,
};

struct Sparsity {
  /// One for each layer.
  std::vector<KeyChoice> keys;
  /// For the layers that do not attend to all keys.
  SparseShape shape;
  /// Whether the checkpoint may hold an indexer for a layer that has none.
  bool may_drop_indexers = false;
};

/// Reads which layers attend to blocks of keys, how those are chosen, and which layers reuse a
/// choice. It takes MiniMax's spelling of the settings or transformers', and ATOM's for the reuse.
Sparsity read_sparsity(const Config& config, const LlamaLike& parts);

}  // namespace sailfin
