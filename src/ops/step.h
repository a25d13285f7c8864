#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"
#include "core/math.h"

namespace sailfin {

/// One sequence's share of a step: `query_count` adjacent rows, which are the last positions of
/// a context of `context_length` tokens. Decoding is the case of one row.
struct SequenceSpan {
  std::int32_t first_row = 0;
  std::int32_t query_count = 0;
  std::int32_t context_length = 0;
  /// Where the sequence's list starts in Step::pages.
  std::int32_t first_page = 0;
};

/// The cache slot of a padding row, which belongs to no sequence and writes nothing.
inline constexpr std::int32_t kNoCacheSlot = -1;

/// In a step with no prefill in or just before it, all but this many of a sequence's last keys were
/// written by earlier steps. One is its own. The other can end a shared page, which another
/// sequence fills just then.
inline constexpr std::int32_t kFreshDecodeKeys = 2;

/// A flat, ragged batch. The pointers are on the device, and each step begins with a copy to them.
///
/// Under a graph only what they point to changes from one replay to the next.
struct Step {
  /// Counts padding too.
  std::int32_t rows = 0;
  /// Whether any sequence has one row, and whether any has more.
  bool has_decode = false;
  bool has_prefill = false;
  /// Whether it is the second half of a step whose first half has a prefill.
  bool follows_prefill = false;

  // One entry for each row.
  /// A token id, or ~slot for the token that was last sampled for that sequence slot.
  const std::int32_t* tokens = nullptr;
  const std::int32_t* positions = nullptr;
  /// page * page_size + offset in the page, or kNoCacheSlot.
  const std::int32_t* cache_slots = nullptr;

  /// The page lists of all sequences, end to end.
  const std::int32_t* pages = nullptr;
};

/// Attention over a few blocks of keys, which an indexer chooses for each row and KV head. It has a
/// query head for each KV head, and one key head for them all, each as wide as attention's.
struct SparseShape {
  /// The blocks that a row reads at most. Zero means dense attention.
  std::int32_t blocks = 0;
  /// In tokens. A power of two, whatever the size of a page.
  std::int32_t block_size = 0;
  // Of those blocks, so many are always the sequence's first, and the row's own and those before
  // it.
  std::int32_t first_blocks = 0;
  std::int32_t local_blocks = 0;

  bool operator==(const SparseShape&) const = default;
};

struct AttentionShape {
  std::int32_t query_heads = 0;
  std::int32_t kv_heads = 0;
  std::int32_t head_dim = 0;
  /// A power of two from 16 to 256.
  std::int32_t page_size = 0;
  /// A query at position t sees keys t - window + 1 to t. Zero means all of them.
  std::int32_t window = 0;
  /// It never goes with a window.
  SparseShape sparse;

  SAILFIN_HOST_DEVICE bool is_sparse() const { return sparse.blocks > 0; }
  bool operator==(const AttentionShape&) const = default;
};

/// One layer's planes, each of page_count * kv_heads * page_size * head_dim values. The order
/// within a page is the back end's own. Unwritten slots may hold anything, NaN included.
struct LayerCache {
  void* keys = nullptr;
  void* values = nullptr;
  /// The model's type, or kFloat8.
  DType type = DType::kFloat32;
  std::int64_t page_count = 0;
  /// A kFloat8 cache holds keys and values divided by these. Other types ignore them.
  float key_scale = 1;
  float value_scale = 1;
  /// For a layer with an indexer: a plane of one head, always in the model's type.
  void* index_keys = nullptr;
  DType index_type = DType::kFloat32;
};

/// The largest step that an engine will run. Workspaces are sized from it once.
struct StepLimits {
  std::int32_t rows = 0;
  std::int32_t sequences = 0;
};

}  // namespace sailfin
