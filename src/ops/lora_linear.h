#pragma once

// A linear layer with LoRA adapters: each row of a step adds B * A * x, with its own adapter's A
// and B.
//
// An adapter is a sum of slices of rank 16, so that one of a low rank takes no time for the room
// that a higher one needs. A slice has a site for each adapted weight, and a site has a factor for
// each module that the weight stacks, such as q, k and v:
//
//   slot:  slice 0 | slice 1 | ...
//   slice: site | site | ...
//   site:  A [factor][16][columns] | for each band, B transposed and scaled [factor][16][its rows]

#include <array>
#include <cstdint>

#include "ops/linear.h"

namespace sailfin {

inline constexpr int kSliceRank = 16;
inline constexpr int kMostLoraBands = 8;
/// In rows. Bands start at its multiples, but for the second of a gated weight.
inline constexpr int kLoraBandAlignment = 8;

/// Adjacent rows of a weight. They are one module's, unless that would leave the next unaligned.
struct LoraBand {
  std::int32_t first_row = 0;
  std::int32_t rows = 0;
  std::int32_t first_factor = 0;
  std::int32_t factors = 0;
  /// Of its B, in values from the start of a slice.
  std::int64_t offset = 0;
};

/// One weight's place in a slice. With an activation, it has two bands: gate and up.
struct LoraSite {
  // In values from the start of a slice.
  std::int64_t offset = 0;
  std::int64_t end = 0;
  /// One bit, which the same weight of every layer has.
  std::uint32_t kind = 0;
  std::int32_t factors = 0;
  std::int32_t band_count = 0;
  std::array<LoraBand, kMostLoraBands> bands = {};
};

/// The adapters on a device, in Planner::activation_type().
struct LoraSlots {
  void* values = nullptr;
  std::int64_t slice_values = 0;
  /// The room of each slot.
  std::int32_t slices = 0;
};

/// What a row adds. By default it is nothing.
struct RowLora {
  std::int32_t slot = 0;
  std::int32_t slices = 0;
  /// The sites that the adapter has. The others, and later slices, may hold anything.
  std::uint32_t kinds = 0;
};

struct LoraCounts {
  std::int32_t tiles = 0;
  /// Those that have an adapter. They come first.
  std::int32_t adapted_tiles = 0;
  /// The most of any.
  std::int32_t slices = 0;
};

inline constexpr std::int32_t kNoRow = -1;
inline constexpr int kNarrowLoraTile = 8;
inline constexpr int kWideLoraTile = 32;

/// All rows of a step, in tiles of one adapter each. As in Step, the pointers are on the device,
/// and launches depend on the scalars alone. See ops/lora_plan.h.
struct LoraPlan {
  // They follow each other in memory.
  const LoraCounts* counts = nullptr;
  const RowLora* tiles = nullptr;
  /// [tile][tile_rows], with kNoRow where a tile is not full.
  const std::int32_t* rows = nullptr;

  std::int32_t tile_rows = 0;
  std::int32_t most_tiles = 0;
  /// At least those of all its rows.
  std::uint32_t kinds = 0;
};

/// output = activation(input * weight^T + bias + input * A^T * B^T)
///
/// Both activations are plain, and of one type. Each of the two terms, and input * A^T, may be
/// rounded to that.
struct LoraLinearArgs {
  LinearArgs linear;
  LoraSite site;
  LoraSlots slots;
  LoraPlan plan;
};

}  // namespace sailfin
