#pragma once

// What a recurrent layer keeps of a sequence, in place of keys and values. A state holds the parts
// of all such layers, and is made of pages of the KV cache's pool, so that it takes memory only
// while it is in use. It is therefore scattered.

#include <cstddef>
#include <cstdint>

#include "core/math.h"

namespace sailfin {

/// Where one layer's part of any state lies. A state is a run of cells, and a cell is one page of
/// one plane of the pool:
///
///   cell      0    1    2    3    4    5
///   page     p[0] p[0] p[0] p[1] p[1] p[1]     p is the state's list of pages
///   plane     0    1    2    0    1    2
struct StateMemory {
  /// A layer's part starts at a multiple of this within the state.
  static constexpr std::int64_t kAlignment = 4096;

  /// Page 0 of the first plane.
  std::byte* base = nullptr;
  std::int64_t plane_stride = 0;
  std::int64_t page_stride = 0;
  std::int32_t planes = 0;
  /// A cell has 2^cell_bits bytes. With attention heads of 256 that is at least kAlignment.
  std::int32_t cell_bits = 0;
  /// Where the layer's part starts.
  std::int64_t first_byte = 0;

  /// How many bytes from `offset` of the layer's part on are adjacent in memory.
  SAILFIN_HOST_DEVICE std::int64_t run_at(std::int64_t offset) const {
    const std::int64_t cell_bytes = std::int64_t{1} << cell_bits;
    return cell_bytes - ((first_byte + offset) & (cell_bytes - 1));
  }
  SAILFIN_HOST_DEVICE std::byte* at(const std::int32_t* pages, std::int64_t offset) const {
    const std::int64_t byte = first_byte + offset;
    const auto cell = static_cast<std::int32_t>(byte >> cell_bits);
    return base + cell % planes * plane_stride + pages[cell / planes] * page_stride +
           (byte - (std::int64_t{cell} << cell_bits));
  }
};

inline constexpr std::int32_t kNoState = -1;

/// One sequence's share of a step, for a recurrent layer: adjacent rows, which start at the
/// position Step::positions[first_row]. A state is named by where its list starts in the step's
/// array of state pages. No span of a step reads or writes a state that another one writes.
///
/// A span of at most the shape's `undo_rows` may be taken back, wholly or in part: the sequence's
/// next span starts anywhere from this one's first position to its end. After a longer span, the
/// next starts at its end.
struct StateSpan {
  std::int32_t first_row = 0;
  std::int32_t rows = 0;
  /// What it starts from: `own`, or a snapshot at its first position, which stays as it is. With
  /// kNoState it starts from zeros, at position 0.
  std::int32_t source = kNoState;
  /// Gets the result. Unless it is the source, it may hold anything before, NaN included.
  std::int32_t own = kNoState;
  /// If there is one, and one of the rows has the position `snapshot_position - 1`, it gets the
  /// state after that row. It may hold anything before.
  std::int32_t snapshot = kNoState;
  std::int32_t snapshot_position = 0;
};

}  // namespace sailfin
