// A sequence's index queries, ordered by row and then by head, are cut into tiles, all of which
// read the same keys. Tiles go in waves, which bounds the memory for their blocks' scores. First
// each stretch of each tile's keys is a task that scores, and then each tile is one that chooses.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <ranges>
#include <span>
#include <vector>

#include "backends/cpu/cache_layout.h"
#include "backends/cpu/operations.h"

namespace sailfin::cpu {
namespace {

constexpr int kWaveTilesPerThread = 16;
constexpr int kStretchKeys = 4 * kSegmentKeys;

/// Which index queries make up a tile.
struct TilePlace {
  const SequenceSpan* sequence = nullptr;
  int first_query = 0;
  int rows = 0;
};

/// There is a score for each block that the row sees. None is NaN, and none is read if all fit.
void choose_blocks(const SparseShape& sparse, std::span<const float> scores,
                   std::span<std::int32_t> chosen) {
  const int seen = std::ssize(scores);
  if (seen <= sparse.blocks) {
    std::iota(chosen.begin(), chosen.begin() + seen, 0);
    std::ranges::fill(chosen.subspan(seen), kNoBlock);
    return;
  }
  const int first_local = seen - sparse.local_blocks;
  std::iota(chosen.begin(), chosen.begin() + sparse.first_blocks, 0);
  std::iota(chosen.end() - sparse.local_blocks, chosen.end(), first_local);
  const std::span best =
      chosen.first(sparse.blocks - sparse.local_blocks).subspan(sparse.first_blocks);
  std::ranges::partial_sort_copy(
      std::views::iota(sparse.first_blocks, first_local), best,
      [&](int a, int b) { return scores[a] != scores[b] ? scores[a] > scores[b] : a < b; });
  std::ranges::sort(best);
}

class Indexer {
 public:
  Indexer(const Processor& processor, const SelectBlocksArgs& args)
      : kernels_(processor.kernels),
        pool_(processor.pool),
        args_(args),
        sequences_(read_plan(args.plan, args.step)),
        sparse_(args.shape.sparse),
        heads_(args.shape.kv_heads),
        stretch_keys_(std::max(kStretchKeys, sparse_.block_size)) {}

  void run(Scratch& scratch) const {
    const std::vector<TilePlace> tiles = list_tiles();
    const std::size_t wave = std::size_t{kWaveTilesPerThread} * pool_.threads();
    for (std::size_t first = 0; first < tiles.size(); first += wave) {
      run_wave(std::span(tiles).subspan(first, std::min(wave, tiles.size() - first)), scratch);
    }
  }

 private:
  std::vector<TilePlace> list_tiles() const {
    std::vector<TilePlace> tiles;
    for (const SequenceSpan& sequence : sequences_) {
      const int queries = sequence.query_count * heads_;
      const int rows = even_part(queries, kernels_.tile_rows);
      for (int first = 0; first < queries; first += rows) {
        tiles.push_back({&sequence, first, std::min(rows, queries - first)});
      }
    }
    return tiles;
  }

  void run_wave(std::span<const TilePlace> tiles, Scratch& scratch) const {
    int longest = 0;
    for (const TilePlace& place : tiles) longest = std::max(longest, keys_seen(place));
    const std::int64_t stretches = ceil_div(longest, stretch_keys_);
    const std::int64_t stride = round_up(ceil_div(longest, sparse_.block_size), kMaxLanes);
    const std::int64_t tile_scores = kernels_.tile_rows * stride;
    const std::int64_t tile_queries =
        std::int64_t{kernels_.tile_rows} * round_up(args_.shape.head_dim, kRunLength);
    const std::int64_t all_scores = std::ssize(tiles) * tile_scores;
    float* const scores = scratch.floats(all_scores + pool_.threads() * tile_queries);
    std::fill_n(scores, all_scores, -std::numeric_limits<float>::infinity());

    pool_.run(std::ssize(tiles) * stretches, [&](std::int64_t task, int thread) {
      const std::int64_t index = task / stretches;
      score_stretch(tiles[index], task % stretches * stretch_keys_,
                    scores + all_scores + thread * tile_queries,
                    {scores + index * tile_scores, stride, sparse_.block_size});
    });
    pool_.run(tiles.size(), [&](std::int64_t index, int /*thread*/) {
      choose(tiles[index], {scores + index * tile_scores, stride, sparse_.block_size});
    });
  }

  void score_stretch(const TilePlace& place, int first_key, float* queries,
                     const BlockScores& scores) const {
    const int seen = keys_seen(place);
    if (first_key >= seen || ceil_div(seen, sparse_.block_size) <= sparse_.blocks) return;
    const QueryTile tile = load_tile(place, queries);
    const int end = std::min(first_key + stretch_keys_, seen);
    for (int key = first_key; key < end; key += kSegmentKeys) {
      kernels_.score_blocks(tile, {key, std::min(key + kSegmentKeys, end)}, scores);
    }
  }

  void choose(const TilePlace& place, const BlockScores& scores) const {
    const std::int64_t first_list =
        std::int64_t{place.sequence->first_row} * heads_ + place.first_query;
    for (int row = 0; row < place.rows; ++row) {
      const std::size_t seen = ceil_div(keys_seen(place, row), sparse_.block_size);
      choose_blocks(
          sparse_, std::span(scores.values + row * scores.stride, seen),
          std::span(args_.selection + (first_list + row) * sparse_.blocks, sparse_.blocks));
    }
  }

  int keys_seen(const TilePlace& place, int row) const {
    const SequenceSpan& sequence = *place.sequence;
    return sequence.context_length - sequence.query_count + (place.first_query + row) / heads_ + 1;
  }
  int keys_seen(const TilePlace& place) const { return keys_seen(place, place.rows - 1); }

  QueryTile load_tile(const TilePlace& place, float* queries) const {
    const AttentionShape& shape = args_.shape;
    QueryTile tile = {.shape = index_shape(shape),
                      .cache = index_cache(args_.cache),
                      .pages = args_.step.pages + place.sequence->first_page,
                      .rows = place.rows,
                      .queries = queries};
    for (int row = 0; row < place.rows; ++row) {
      const int query = place.first_query + row;
      const std::int64_t head = shape.query_heads + 2 * heads_ + query % heads_;
      const float* heads = row_of(args_.qkv, place.sequence->first_row + query / heads_);
      tile.visible[row] = {0, keys_seen(place, row)};
      kernels_.copy_to_tile(heads + head * shape.head_dim, shape.head_dim, place.rows, row,
                            queries);
    }
    return tile;
  }

  const Kernels& kernels_;
  ThreadPool& pool_;
  const SelectBlocksArgs& args_;
  std::vector<SequenceSpan> sequences_;
  const SparseShape& sparse_;
  int heads_;
  /// Whole blocks, so that no two tasks raise the same score.
  int stretch_keys_;
};

}  // namespace

void select_blocks(const Processor& processor, Scratch& scratch, const SelectBlocksArgs& args) {
  if (args.qkv.rows == 0) return;
  Indexer(processor, args).run(scratch);
}

}  // namespace sailfin::cpu
