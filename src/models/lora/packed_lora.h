#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "models/lora/lora_layout.h"

namespace sailfin {

class PeftAdapter;

/// Adjacent bytes of a slot.
struct LoraPiece {
  std::size_t offset = 0;
  std::vector<std::byte> bytes;
};

/// An adapter on the host, ready to be copied to a slot. It has only the sites and slices that are
/// read.
struct PackedLora {
  /// Without a slot.
  RowLora lora;
  /// For each TP rank.
  std::vector<std::vector<std::shared_ptr<const LoraPiece>>> pieces;

  std::size_t bytes() const;
};

/// There is a layout for each TP rank, and `type` is as in LoraSlots. Throws Error, naming the
/// module, unless all of the adapter fits the model.
PackedLora pack_lora(const PeftAdapter& adapter, std::span<const LoraLayout> layouts, DType type,
                     std::int32_t most_rank);

}  // namespace sailfin
