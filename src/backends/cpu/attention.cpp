// A sequence's queries for one KV head, ordered by row and then by head, are cut into tiles. A
// tile takes its keys segment by segment and merges the partial results in order. One thread
// does all that, unless the tiles are too few: then each segment is a task, and merging follows.
// The arithmetic is the same either way, so neither the batch nor chunking changes a result.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "backends/cpu/operations.h"
#include "core/error.h"

namespace sailfin::cpu {
namespace {

// With this many tiles for each thread, whole tiles keep all of them busy.
constexpr std::size_t kEnoughTilesPerThread = 4;

/// The sequences follow it in a plan.
struct alignas(16) PlanHeader {
  std::size_t sequences = 0;
};

std::span<const SequenceSpan> read_plan(const std::byte* plan) {
  PlanHeader header;
  std::memcpy(&header, plan, sizeof(header));
  return {reinterpret_cast<const SequenceSpan*>(plan + sizeof(header)), header.sequences};
}

/// Which queries make up a tile.
struct TilePlace {
  const SequenceSpan* sequence = nullptr;
  int kv_head = 0;
  int first_query = 0;
  int rows = 0;
};

class Attention {
 public:
  Attention(const Processor& processor, const AttentionArgs& args)
      : kernels_(processor.kernels),
        pool_(processor.pool),
        args_(args),
        head_dim_(args.shape.head_dim),
        group_(args.shape.query_heads / args.shape.kv_heads),
        layout_(head_dim_),
        slot_floats_(std::int64_t{kernels_.tile_rows} * layout_.stride) {}

  void run(Scratch& scratch) const {
    const std::vector<TilePlace> tiles = list_tiles();
    if (tiles.size() >= kEnoughTilesPerThread * pool_.threads()) {
      run_whole_tiles(tiles, scratch);
    } else {
      run_segments(tiles, scratch);
    }
  }

 private:
  /// Tiles that read the same keys are neighbours, and the longest of them comes first.
  std::vector<TilePlace> list_tiles() const {
    std::vector<TilePlace> tiles;
    for (const SequenceSpan& sequence : read_plan(args_.plan)) {
      const int queries = sequence.query_count * group_;
      const int rows = even_part(queries, kernels_.tile_rows);
      for (int kv_head = 0; kv_head < args_.shape.kv_heads; ++kv_head) {
        for (int first = (queries - 1) / rows * rows; first >= 0; first -= rows) {
          tiles.push_back({&sequence, kv_head, first, std::min(rows, queries - first)});
        }
      }
    }
    return tiles;
  }

  void run_whole_tiles(std::span<const TilePlace> tiles, Scratch& scratch) const {
    constexpr std::int64_t kSlotsPerThread = 3;
    float* const slots = scratch.floats(kSlotsPerThread * pool_.threads() * slot_floats_);
    pool_.run(tiles.size(), [&](std::int64_t index, int thread) {
      float* const totals = slots + kSlotsPerThread * thread * slot_floats_;
      float* const partials = totals + slot_floats_;
      const QueryTile tile = load_tile(tiles[index], partials + slot_floats_);
      const KeyRange keys = segments_of(tiles[index]);
      kernels_.attend_segment(tile, keys.begin, totals);
      for (int key = keys.begin + kSegmentKeys; key < keys.end; key += kSegmentKeys) {
        kernels_.attend_segment(tile, key, partials);
        kernels_.merge_partials(partials, tile.rows, head_dim_, totals);
      }
      write_output(tiles[index], totals);
    });
  }

  void run_segments(std::span<const TilePlace> tiles, Scratch& scratch) const {
    std::vector<std::int64_t> first_tasks = {0};
    for (const TilePlace& place : tiles) {
      const KeyRange keys = segments_of(place);
      first_tasks.push_back(first_tasks.back() + ceil_div(keys.end - keys.begin, kSegmentKeys));
    }
    const std::int64_t tasks = first_tasks.back();
    float* const slots = scratch.floats((tasks + pool_.threads()) * slot_floats_);
    pool_.run(tasks, [&](std::int64_t task, int thread) {
      const auto index = std::ranges::upper_bound(first_tasks, task) - first_tasks.begin() - 1;
      const int key = segments_of(tiles[index]).begin + (task - first_tasks[index]) * kSegmentKeys;
      const QueryTile tile = load_tile(tiles[index], slots + (tasks + thread) * slot_floats_);
      kernels_.attend_segment(tile, key, slots + task * slot_floats_);
    });
    for (std::size_t index = 0; index < tiles.size(); ++index) {
      float* const totals = slots + first_tasks[index] * slot_floats_;
      for (std::int64_t task = first_tasks[index] + 1; task < first_tasks[index + 1]; ++task) {
        kernels_.merge_partials(slots + task * slot_floats_, tiles[index].rows, head_dim_, totals);
      }
      write_output(tiles[index], totals);
    }
  }

  KeyRange visible_keys(const TilePlace& place, int row) const {
    const SequenceSpan& sequence = *place.sequence;
    const int end =
        sequence.context_length - sequence.query_count + (place.first_query + row) / group_ + 1;
    const int window = args_.shape.window;
    return {window > 0 ? std::max(end - window, 0) : 0, end};
  }

  /// From the start of the tile's first segment to its last key.
  KeyRange segments_of(const TilePlace& place) const {
    return {visible_keys(place, 0).begin / kSegmentKeys * kSegmentKeys,
            visible_keys(place, place.rows - 1).end};
  }

  /// The head in the queries or the output that a row of the tile stands for.
  float* head_in(const Matrix& matrix, const TilePlace& place, int row) const {
    const int query = place.first_query + row;
    const std::int64_t head = place.kv_head * group_ + query % group_;
    return row_of(matrix, place.sequence->first_row + query / group_) + head * head_dim_;
  }

  QueryTile load_tile(const TilePlace& place, float* queries) const {
    QueryTile tile = {.shape = args_.shape,
                      .cache = args_.cache,
                      .pages = args_.step.pages + place.sequence->first_page,
                      .kv_head = place.kv_head,
                      .rows = place.rows,
                      .queries = queries};
    for (int row = 0; row < place.rows; ++row) {
      tile.visible[row] = visible_keys(place, row);
      kernels_.copy_to_tile(head_in(args_.qkv, place, row), head_dim_, place.rows, row, queries);
    }
    return tile;
  }

  void write_output(const TilePlace& place, const float* totals) const {
    for (int row = 0; row < place.rows; ++row, totals += layout_.stride) {
      kernels_.scale(totals, head_dim_, 1 / totals[layout_.weight_sum],
                     head_in(args_.output, place, row));
    }
  }

  const Kernels& kernels_;
  ThreadPool& pool_;
  const AttentionArgs& args_;
  int head_dim_;
  int group_;
  PartialLayout layout_;
  /// Scratch comes in slots, each large enough for a tile's queries or its partial results.
  std::int64_t slot_floats_;
};

}  // namespace

std::size_t attention_plan_bytes(const StepLimits& limits) {
  return sizeof(PlanHeader) + limits.sequences * sizeof(SequenceSpan);
}

void plan_attention(std::span<const SequenceSpan> sequences, std::span<std::byte> plan) {
  const PlanHeader header = {sequences.size()};
  if (plan.size() < sizeof(header) + sequences.size_bytes()) {
    fail("an attention plan of {} bytes cannot hold {} sequences", plan.size(), sequences.size());
  }
  std::memcpy(plan.data(), &header, sizeof(header));
  std::ranges::copy(std::as_bytes(sequences), plan.data() + sizeof(header));
}

void attention(const Processor& processor, Scratch& scratch, const AttentionArgs& args) {
  if (args.qkv.rows == 0) return;
  Attention(processor, args).run(scratch);
}

}  // namespace sailfin::cpu
