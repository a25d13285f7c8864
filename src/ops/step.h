#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/dtype.h"
#include "core/math.h"

namespace sailfin {

/// A span of up to this many rows is a decode: one token, drafts to verify, or the short end of a
/// prompt. A longer one is a prefill.
inline constexpr std::int32_t kMostDecodeRows = 32;
inline constexpr std::int32_t kMostSlack = 31;
// In tokens.
inline constexpr std::int32_t kSmallestPage = 16;
inline constexpr std::int32_t kLargestPage = 256;

/// The prefixes of one sequence that others may share, such as a system prompt, a document after
/// it, and a question that has several choices.
inline constexpr int kSharedLevels = 3;
/// They end at multiples of this.
inline constexpr std::int32_t kSharedKeysStep = 256;

/// The keys before `end`, which several decodes of a step have on the same pages.
struct SharedKeys {
  /// Tells those decodes from the others of that level.
  std::int32_t group = 0;
  /// Zero if there are none. It is at most the least_position() of each.
  std::int32_t end = 0;
};

/// One sequence's share of a step: `query_count` adjacent rows, which are the last positions of its
/// context. The host plans a step ahead, so it may know only bounds of that context's length. The
/// true one is Step::positions[first_row] + query_count.
struct SequenceSpan {
  std::int32_t first_row = 0;
  std::int32_t query_count = 0;
  /// The upper bound, at most WorkspaceNeeds::max_length. Pages are listed up to it, but the keys
  /// past the true length may hold anything.
  std::int32_t context_length = 0;
  /// Where the sequence's list starts in Step::pages.
  std::int32_t first_page = 0;
  /// By how much the context may be shorter. It is at most kMostSlack, leaves no row at a negative
  /// position, and is zero for a prefill.
  std::int32_t slack = 0;
  /// Ever longer prefixes, of ever fewer spans. They hold for all layers without a window.
  std::array<SharedKeys, kSharedLevels> shared = {};

  bool is_decode() const { return query_count <= kMostDecodeRows; }
  /// That of the first row, if the context is at its least length.
  std::int32_t least_position() const { return context_length - slack - query_count; }
};

/// The cache slot of a padding row, which belongs to no sequence and writes nothing.
inline constexpr std::int32_t kNoCacheSlot = -1;

/// In a step whose spans all have one row, all but this many of a sequence's last keys were written
/// by earlier steps. One is its own. The other can end a shared page, which another sequence fills
/// just then. Longer spans can fill shared pages one after another, so there Step::rows more may be
/// fresh. Both count back from the least length.
inline constexpr std::int32_t kFreshDecodeKeys = 2;

/// A flat, ragged batch. The pointers are on the device. What they point to is written at the start
/// of the step, and is complete before any other kernel of the step starts.
///
/// An op's launches depend on the scalars alone, so a graph serves every step that has the same
/// ones. They are bounds: higher ones than fit_to_spans() gives are right too, but may be slower.
struct Step {
  /// Counts padding too.
  std::int32_t rows = 0;
  /// No decode has more rows. Zero means that there is none.
  std::int32_t decode_rows = 0;
  /// Whether there may be a prefill.
  bool has_prefill = false;
  /// Whether it is the second half of a step, and a span of several rows may start in the first.
  bool follows_prefill = false;
  /// Whether SequenceSpan::shared counts. The results differ only by rounding, and on the CPU not
  /// at all.
  bool shares_keys = false;
  /// The contexts of the prefills, each in whole pages of the largest size.
  std::int64_t prefill_keys = 0;
  /// The same with each counted once for each of its rows. It is only a hint.
  std::int64_t prefill_scores = 0;

  // One entry for each row.
  const std::int32_t* tokens = nullptr;
  /// Those of a span are consecutive.
  const std::int32_t* positions = nullptr;
  /// page * page_size + offset in the page, or kNoCacheSlot.
  const std::int32_t* cache_slots = nullptr;

  /// Holds each sequence's list of pages. Under a window, those that lie wholly before the window
  /// of a span's least_position() are valid pages, but may hold anything, NaN included.
  const std::int32_t* pages = nullptr;

  /// Raises the scalars as far as `spans` need. For half of a step, give the spans of the whole,
  /// and the row at which the half starts.
  void fit_to_spans(std::span<const SequenceSpan> spans, std::int32_t first_row = 0) {
    for (const SequenceSpan& span : spans) {
      const std::int32_t first = span.first_row - first_row;
      const std::int32_t own_rows = std::min(first + span.query_count, rows) - std::max(first, 0);
      if (first < 0 && span.query_count > 1) follows_prefill = true;
      if (own_rows > kMostDecodeRows) {
        has_prefill = true;
        const std::int64_t keys = round_up(span.context_length, kLargestPage);
        prefill_keys += keys;
        prefill_scores += keys * own_rows;
      } else {
        decode_rows = std::max(decode_rows, own_rows);
      }
    }
  }

  /// How many of a decode's first keys were in the cache before the step began.
  std::int32_t settled_keys(const SequenceSpan& span) const {
    if (has_prefill || follows_prefill) return 0;
    const std::int32_t fresh = kFreshDecodeKeys + (decode_rows > 1 ? rows : 0);
    return std::max(span.context_length - span.slack - fresh, 0);
  }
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

/// Attention whose cache has one head: RoPE keys in place of the keys, and latents of head_dim in
/// place of the values. Both have one scale. See ops/latent.h.
struct LatentShape {
  /// Zero means ordinary attention.
  std::int32_t rope_dim = 0;
  // What the latent expands to for one head. Both are zero for Ops::attention, which has no
  // weights.
  std::int32_t key_dim = 0;
  std::int32_t value_dim = 0;

  bool operator==(const LatentShape&) const = default;
};

struct AttentionShape {
  std::int32_t query_heads = 0;
  std::int32_t kv_heads = 0;
  std::int32_t head_dim = 0;
  /// A power of two from kSmallestPage to kLargestPage.
  std::int32_t page_size = 0;
  /// A query at position t sees keys t - window + 1 to t. Zero means all of them.
  std::int32_t window = 0;
  /// It never goes with a window.
  SparseShape sparse;
  /// Whether a query also sees the later keys of its span. The spans of a step must then all have
  /// Step::decode_rows rows, and start at multiples of that. It never goes with sparse attention.
  bool sees_whole_span = false;
  /// So many heads of other planes lie between one page of the cache and the next. It changes no
  /// plan, and never goes with sparse attention.
  std::int32_t foreign_heads = 0;
  /// It goes with none of the four above.
  LatentShape latent;

  SAILFIN_HOST_DEVICE bool is_latent() const { return latent.rope_dim > 0; }
  SAILFIN_HOST_DEVICE bool is_sparse() const { return sparse.blocks > 0; }
  /// From one page of a plane to the next.
  SAILFIN_HOST_DEVICE std::int32_t page_heads() const { return kv_heads + foreign_heads; }
  bool operator==(const AttentionShape&) const = default;
};

/// One layer's planes, each of page_count pages of kv_heads * page_size * head_dim values. The
/// order within a page is the back end's own. Unwritten slots may hold anything, NaN included.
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
