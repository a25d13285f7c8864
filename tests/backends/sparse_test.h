#pragma once

// What the tests of sparse attention share.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/paged_cache.h"

namespace sailfin::harness {

/// As SelectBlocksArgs::selection, without the padding rows.
using Selection = std::vector<std::int32_t>;

/// Stands where nothing may be read, or all must be overwritten. It leads far out of any cache.
inline constexpr std::int32_t kWildBlock = 1 << 22;

/// MiniMax-M3's, which every back end must take.
inline constexpr SparseShape kRealSparsity = {.blocks = 16, .block_size = 128, .local_blocks = 1};
/// Blocks of that size, of which short contexts already drop most.
inline constexpr SparseShape kFewBlocks = {.blocks = 3, .block_size = 128, .local_blocks = 1};

/// Decodes with slack, whose rows and bounds lie across the edges of blocks, and across the length
/// from which kFewBlocks leaves blocks out.
inline const std::vector<Chunk> kSlackStep = {
    {0, 890, 900, 6, 25}, {1, 383, 384, 0, 31},  {2, 380, 390, 9, 1}, {3, 639, 640, 3, 1},
    {4, 640, 641, 31, 0}, {5, 1000, 1032, 5, 5}, {6, 0, 3, 0, 9}};

/// How many blocks start at or before the position.
int blocks_seen(const SparseShape& sparse, int position);
bool is_forced(const SparseShape& sparse, int position, int block);

/// A valid selection. With a `discord` of zero the rows of a chunk like the same blocks, and above
/// one they have little in common.
Selection random_selection(Random& random, const AttentionShape& shape,
                           std::span<const Chunk> chunks, float discord = 1);

class SparseTest : public OpTest {
 protected:
  /// Skips the test, with the reasons, if the back end has refused all of its shapes.
  void TearDown() override;

  /// A cache with a sequence for each chunk, which ends where that may. If the back end refuses
  /// the shape, it says so and gives none.
  std::optional<PagedCache> cache_for(const AttentionShape& shape, std::span<const Chunk> chunks,
                                      std::optional<Fp8Scales> fp8 = {});

  static StepLimits limits_for(std::span<const Chunk> chunks, int padding_rows = 0);
  static std::string describe(const AttentionShape& shape, std::span<const Chunk> chunks);

 private:
  bool has_run_ = false;
  std::string refusals_;
};

}  // namespace sailfin::harness
