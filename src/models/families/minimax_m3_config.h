#pragma once

#include "checkpoint/config/config.h"
#include "models/model_spec.h"

namespace sailfin {

/// Reads which layers attend to blocks of keys, how those are chosen, and which layers reuse a
/// choice. It takes MiniMax's spelling of the settings or transformers', and ATOM's for the reuse.
void set_sparse_attention(const Config& config, ModelSpec& model);

}  // namespace sailfin
