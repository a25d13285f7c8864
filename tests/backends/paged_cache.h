#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backends/harness.h"

namespace sailfin::harness {

/// The positions from `begin` up to `end` of one of a PagedCache's sequences.
struct Chunk {
  int sequence = 0;
  int begin = 0;
  int end = 0;
  /// The plan is told only that the chunk ends between `end - below` and `end + above`.
  int below = 0;
  int above = 0;
  /// See PagedCache::share.
  std::array<SharedKeys, kSharedLevels> shared = {};
};

struct Fp8Scales {
  float key = 1;
  float value = 1;
};

/// Sequences on shuffled pages of a cache that starts as NaN, and what they should hold. A sparse
/// shape has index keys too.
class PagedCache {
 public:
  PagedCache(TestBench& bench, Random& random, const AttentionShape& shape,
             const std::vector<int>& lengths, std::optional<Fp8Scales> fp8 = {});

  const AttentionShape& shape() const { return shape_; }
  const LayerCache& planes() const { return planes_; }
  int longest() const;
  /// In qkv, where the index heads start, or would.
  std::int64_t first_index_column() const;
  std::int64_t qkv_width() const;
  std::size_t selection_size(int rows) const;

  /// [length][kv_heads * head_dim], random at first. In an FP8 cache those are codes times its
  /// scales. A latent shape has RoPE keys and latents.
  HostMatrix& keys(int sequence) { return sequences_[sequence].keys; }
  HostMatrix& values(int sequence) { return sequences_[sequence].values; }
  const HostMatrix& keys(int sequence) const { return sequences_[sequence].keys; }
  const HostMatrix& values(int sequence) const { return sequences_[sequence].values; }
  /// [length][head_dim], likewise.
  HostMatrix& index_keys(int sequence) { return sequences_[sequence].index_keys; }
  const HostMatrix& index_keys(int sequence) const { return sequences_[sequence].index_keys; }

  /// Gives each key a value of 1 in one element, so that under equal scores the output counts them.
  void mark_positions();

  /// Gives the chunks of each group the pages, keys and values of its first, as far as they share.
  void share(std::span<const Chunk> chunks);

  /// Writes all keys and values to the device, through a rotation by zero.
  void fill();

  /// Makes NaN of what the chunks' rows must not depend on: the keys past each chunk, and the pages
  /// before its window. No two chunks may share a sequence.
  void poison_around(std::span<const Chunk> chunks);

  /// Turns the keys and values into what an FP8 cache makes of them.
  void round_to_codes();

  /// A step of this many rows, all of them padding.
  Step allocate_step(int rows) const;
  /// Makes the chunks the first rows of `step`, and the rest padding. Its decode_rows only rises.
  std::vector<SequenceSpan> load_step(std::span<const Chunk> chunks, Step& step) const;

 private:
  struct Sequence {
    std::int32_t first_page;
    HostMatrix keys;
    HostMatrix values;
    HostMatrix index_keys;
  };

  void fill_latents(const Step& step, const float* rotations);

  TestBench& bench_;
  AttentionShape shape_;
  std::vector<Sequence> sequences_;
  std::vector<std::int32_t> pages_;
  const std::int32_t* device_pages_ = nullptr;
  LayerCache planes_;
};

int count_rows(std::span<const Chunk> chunks);
/// A sequence for each chunk, as long as the plan thinks that it may be.
std::vector<int> bounds_of(std::span<const Chunk> chunks);
/// The last position of a sequence of each length.
std::vector<Chunk> decode_chunks(const std::vector<int>& lengths);

}  // namespace sailfin::harness
