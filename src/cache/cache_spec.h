#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ops/cache.h"

namespace sailfin {

/// How one rank's layers share a pool of pages. Layers with the same window form groups of about
/// equal size, and a page of the pool holds some tokens for all layers of any one group:
///
///   planes of the pool   0     1     2     3
///   group 0, whole       K0    V0    K3    V3
///   group 1, window      K1    V1    K2    V2
///
/// So a page that one group gives back can serve any other. A block is one page for each group.
///
/// Where layers differ in the size of their planes, a plane of the pool may hold several smaller
/// ones, which take turns within each of its pages. Groups then have about equal bytes.
///
/// A recurrent state takes pages of the same pool, and fills the planes of one size in them.
class CacheSpec {
 public:
  /// Each costs a page table, and some work on the host for every page.
  static constexpr int kMostGroups = 12;

  struct Layer {
    int group = 0;
    /// For each of CacheNeed::planes, a plane of the pool.
    std::vector<int> planes;
    /// For each of them, the bytes of a token that other layers take before it in that plane.
    std::vector<std::size_t> offsets;
    /// As in CachePlanes.
    int spread = 1;
    /// As StateMemory::first_byte.
    std::int64_t first_state_byte = 0;
  };

  /// As in StateMemory. It is all zeros unless a layer is recurrent.
  struct State {
    int pages = 0;
    /// Which of planes() hold its cells.
    std::size_t plane_size = 0;
    int planes = 0;
    int cell_bits = 0;
  };

  /// Takes the grouping that wastes the least on short contexts and on those of `max_length`. Some
  /// layer must have a plane.
  CacheSpec(std::span<const CacheNeed> needs, int page_size, int max_length);

  int page_size() const { return page_size_; }
  int groups() const { return static_cast<int>(windows_.size()); }
  /// Zero if the group keeps all tokens.
  int window(int group) const { return windows_[group]; }
  std::span<const Layer> layers() const { return layers_; }
  /// The bytes that a token takes in each.
  std::span<const std::size_t> planes() const { return planes_; }
  const State& state() const { return state_; }
  bool has_state() const { return state_.pages > 0; }

  /// Of a token that every group still keeps.
  std::size_t bytes_per_token() const;
  std::size_t block_bytes() const { return bytes_per_token() * page_size_; }
  /// Of all planes together.
  std::size_t page_bytes() const { return block_bytes() / groups(); }
  /// Of the pool, for one state or snapshot.
  std::size_t state_bytes() const { return page_bytes() * state_.pages; }

  /// The first of a group's pages that the token at `position` reads.
  int first_page(int group, int position) const;
  /// What a sequence of `length` tokens needs at most, to get on by a page in each step. That
  /// includes its state.
  std::int64_t pages_for(int length) const;
  std::int64_t blocks_for(int length) const;
  /// The longest sequence of up to `most` tokens that so many blocks serve.
  int longest_in(std::int64_t blocks, int most) const;

 private:
  explicit CacheSpec(int page_size) : page_size_(page_size) {}
  /// Unless `unit` is zero, smaller planes share those of that size, and `size` counts such planes
  /// in place of layers.
  static CacheSpec in_groups_of(int size, std::size_t unit, std::span<const CacheNeed> needs,
                                int page_size);
  void add_group(int window, std::span<const int> members, std::span<const CacheNeed> needs,
                 std::size_t unit = 0);
  void add_state(std::span<const CacheNeed> needs);

  int page_size_;
  std::vector<int> windows_;
  std::vector<std::size_t> planes_;
  std::vector<Layer> layers_;
  State state_;
};

}  // namespace sailfin
