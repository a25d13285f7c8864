#pragma once

#include <string>

#include "checkpoint/tensors/safetensors.h"

namespace sailfin {

/// Hashes each tensor's name, type and shape, and a few of its bytes. It tells checkpoints apart
/// that were mixed up, however they are split into files; it does not find damage.
std::string fingerprint_of(const StoredTensors& tensors);

}  // namespace sailfin
