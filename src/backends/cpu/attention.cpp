// A sequence's queries for one KV head, ordered by row and then by head, are cut into tiles. A
// tile takes its keys segment by segment and merges the partial results in order. One thread
// does all that, unless the tiles are too few: then each segment is a task, and merging follows.
// The arithmetic is the same either way, so neither the batch nor chunking changes a result.
//
// Segments that several sequences share are taken first, by tiles of all their queries. A query
// carries its result from there into its own tile, so that changes no bit either.
//
// Under a selection each row has keys of its own. A tile then stays within one row, and takes only
// the parts of segments that lie in that row's blocks.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/operations.h"
#include "ops/shared_keys.h"

namespace sailfin::cpu {
namespace {

static_assert(kSharedKeysStep % kSegmentKeys == 0, "shared keys are whole segments");

// With this many tiles for each thread, whole tiles keep all of them busy.
constexpr std::size_t kEnoughTilesPerThread = 4;

/// Rows that read the same pages: a span, or the members of a SharingGroup.
struct Readers {
  /// For a group, its context is the shared keys, which every row sees.
  SequenceSpan span;
  /// The rows carry their results for the keys before this one.
  int first_key = 0;
  std::span<const std::int32_t> group_rows;

  bool is_group() const { return !group_rows.empty(); }
  int row(int index) const { return is_group() ? group_rows[index] : span.first_row + index; }
};

/// Which queries make up a tile.
struct TilePlace {
  const Readers* readers = nullptr;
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
        rope_dim_(args.shape.latent.rope_dim),
        group_(args.shape.query_heads / args.shape.kv_heads),
        layout_(head_dim_),
        slot_floats_(std::int64_t{kernels_.tile_rows} *
                     (layout_.stride + round_up(rope_dim_, kRunLength))) {}

  void run(Scratch& scratch) {
    const std::vector<SequenceSpan> spans = read_plan(args_.plan, args_.step);
    std::vector<Readers> own;
    own.reserve(spans.size());
    for (const SequenceSpan& span : spans) own.push_back({span});
    if (shares_keys(args_.shape, args_.step)) attend_to_shared(spans, own, scratch);
    attend(own, scratch);
  }

 private:
  /// Moves the first keys of `own` past those that it takes.
  void attend_to_shared(std::span<const SequenceSpan> spans, std::span<Readers> own,
                        Scratch& scratch) {
    carried_ = std::make_unique_for_overwrite<float[]>(args_.qkv.rows * args_.shape.query_heads *
                                                       layout_.stride);
    for (int level = 0; level < kSharedLevels; ++level) {
      const std::vector<SharingGroup> groups = sharing_groups(spans, level);
      std::vector<Readers> shared;
      for (const auto& [keys, members, rows] : groups) {
        const SequenceSpan span = {.query_count = static_cast<int>(rows.size()),
                                   .context_length = keys,
                                   .first_page = spans[members.front()].first_page};
        shared.push_back({span, own[members.front()].first_key, rows});
        for (const std::int32_t member : members) own[member].first_key = keys;
      }
      if (!shared.empty()) attend(shared, scratch);
    }
  }

  void attend(std::span<const Readers> readers, Scratch& scratch) const {
    const std::vector<TilePlace> tiles = list_tiles(readers);
    if (tiles.size() >= kEnoughTilesPerThread * pool_.threads()) {
      run_whole_tiles(tiles, scratch);
    } else {
      run_segments(tiles, scratch);
    }
  }

  /// Tiles that read the same keys are neighbours, and the longest of them comes first.
  std::vector<TilePlace> list_tiles(std::span<const Readers> all) const {
    std::vector<TilePlace> tiles;
    for (const Readers& readers : all) {
      const int queries = readers.span.query_count * group_;
      const int sharers = args_.selection != nullptr ? group_ : queries;
      const int rows = even_part(sharers, kernels_.tile_rows);
      for (int kv_head = 0; kv_head < args_.shape.kv_heads; ++kv_head) {
        for (int start = queries - sharers; start >= 0; start -= sharers) {
          for (int first = (sharers - 1) / rows * rows; first >= 0; first -= rows) {
            tiles.push_back({&readers, kv_head, start + first, std::min(rows, sharers - first)});
          }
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
      bool is_first = !take_carried(tiles[index], totals);
      for_each_segment(tiles[index], [&](KeyRange keys) {
        kernels_.attend_segment(tile, keys, is_first ? totals : partials);
        if (!is_first) kernels_.merge_partials(partials, tile.rows, head_dim_, totals);
        is_first = false;
      });
      finish(tiles[index], totals);
    });
  }

  void run_segments(std::span<const TilePlace> tiles, Scratch& scratch) const {
    std::vector<KeyRange> segments;
    std::vector<std::int64_t> first_tasks = {0};
    for (const TilePlace& place : tiles) {
      for_each_segment(place, [&](KeyRange keys) { segments.push_back(keys); });
      first_tasks.push_back(std::ssize(segments));
    }
    const std::int64_t tasks = first_tasks.back();
    float* const slots = scratch.floats((tasks + pool_.threads()) * slot_floats_);
    pool_.run(tasks, [&](std::int64_t task, int thread) {
      const auto index = std::ranges::upper_bound(first_tasks, task) - first_tasks.begin() - 1;
      const QueryTile tile = load_tile(tiles[index], slots + (tasks + thread) * slot_floats_);
      kernels_.attend_segment(tile, segments[task], slots + task * slot_floats_);
    });
    for (std::size_t index = 0; index < tiles.size(); ++index) {
      std::int64_t task = first_tasks[index];
      float* totals = slots + tasks * slot_floats_;
      if (!take_carried(tiles[index], totals)) totals = slots + task++ * slot_floats_;
      for (; task < first_tasks[index + 1]; ++task) {
        kernels_.merge_partials(slots + task * slot_floats_, tiles[index].rows, head_dim_, totals);
      }
      finish(tiles[index], totals);
    }
  }

  KeyRange visible_keys(const TilePlace& place, int row) const {
    const SequenceSpan& sequence = place.readers->span;
    if (place.readers->is_group()) return {place.readers->first_key, sequence.context_length};
    const int end =
        sequence.context_length - sequence.query_count + (place.first_query + row) / group_ + 1;
    const int window = args_.shape.window;
    KeyRange keys = {window > 0 ? std::max(end - window, 0) : place.readers->first_key,
                     args_.shape.sees_whole_span ? sequence.context_length : end};
    for (const SequenceSpan& whole : std::span(args_.whole.spans, args_.whole.count)) {
      const int index = place.readers->row((place.first_query + row) / group_) - whole.first_row;
      if (index >= 0 && index < whole.query_count) keys.end = whole.context_length;
    }
    return keys;
  }

  /// Calls `visit(keys)`, in order, for each run of the tile's keys that lies within one segment.
  template <typename Visit>
  void for_each_segment(const TilePlace& place, const Visit& visit) const {
    const auto cut = [&](int begin, int end) {
      while (begin < end) {
        const int next = (begin / kSegmentKeys + 1) * kSegmentKeys;
        visit(KeyRange{begin, std::min(next, end)});
        begin = next;
      }
    };
    const int end = visible_keys(place, place.rows - 1).end;
    if (args_.selection == nullptr) return cut(visible_keys(place, 0).begin, end);

    // Adjacent blocks make one run, so selecting every block gives dense attention to the bit.
    const int block_size = args_.shape.sparse.block_size;
    KeyRange run;
    for (const std::int32_t block : selection_of(place)) {
      if (block == kNoBlock) break;
      if (block * block_size != run.end) {
        cut(run.begin, run.end);
        run.begin = block * block_size;
      }
      run.end = std::min((block + 1) * block_size, end);
    }
    cut(run.begin, run.end);
  }

  std::span<const std::int32_t> selection_of(const TilePlace& place) const {
    const std::int64_t row = place.readers->row(place.first_query / group_);
    const std::size_t blocks = args_.shape.sparse.blocks;
    return {args_.selection + (row * args_.shape.kv_heads + place.kv_head) * blocks, blocks};
  }

  /// The head in the queries or the output that a row of the tile stands for.
  float* head_in(const Matrix& matrix, const TilePlace& place, int row) const {
    const int query = place.first_query + row;
    const std::int64_t head = place.kv_head * group_ + query % group_;
    return row_of(matrix, place.readers->row(query / group_)) + head * head_dim_;
  }

  const float* rope_query(const TilePlace& place, int row) const {
    const int query = place.first_query + row;
    const int column = group_ * head_dim_ + query % group_ * rope_dim_;
    return row_of(args_.qkv, place.readers->row(query / group_)) + column;
  }

  QueryTile load_tile(const TilePlace& place, float* queries) const {
    QueryTile tile = {.shape = args_.shape,
                      .cache = args_.cache,
                      .pages = args_.step.pages + place.readers->span.first_page,
                      .kv_head = place.kv_head,
                      .rows = place.rows,
                      .queries = queries};
    for (int row = 0; row < place.rows; ++row) {
      tile.visible[row] = visible_keys(place, row);
      kernels_.copy_to_tile(head_in(args_.qkv, place, row), head_dim_, place.rows, row, queries);
      if (rope_dim_ == 0) continue;
      kernels_.copy_to_tile(rope_query(place, row), rope_dim_, place.rows, row,
                            queries + tile_index(place.rows, 0, head_dim_));
    }
    return tile;
  }

  float* carried_by(const TilePlace& place, int row) const {
    const int query = place.first_query + row;
    const std::int64_t first_head =
        std::int64_t{place.readers->row(query / group_)} * args_.shape.query_heads;
    const int head = place.kv_head * group_ + query % group_;
    return &carried_[(first_head + head) * layout_.stride];
  }

  /// False if the tile starts from nothing.
  bool take_carried(const TilePlace& place, float* totals) const {
    if (place.readers->first_key == 0) return false;
    for (int row = 0; row < place.rows; ++row, totals += layout_.stride) {
      std::copy_n(carried_by(place, row), layout_.stride, totals);
    }
    return true;
  }

  void finish(const TilePlace& place, const float* totals) const {
    if (!place.readers->is_group()) return write_output(place, totals);
    for (int row = 0; row < place.rows; ++row, totals += layout_.stride) {
      std::copy_n(totals, layout_.stride, carried_by(place, row));
    }
  }

  void write_output(const TilePlace& place, const float* totals) const {
    for (int row = 0; row < place.rows; ++row, totals += layout_.stride) {
      float* const output = head_in(args_.output, place, row);
      float weight_sum = totals[layout_.weight_sum];
      if (args_.sinks != nullptr) {
        const int head = place.kv_head * group_ + (place.first_query + row) % group_;
        weight_sum += std::exp(args_.sinks[head] - totals[layout_.largest]);
      }
      kernels_.scale(totals, head_dim_, 1 / weight_sum, output);
      if (!args_.is_gated) continue;
      const std::int64_t first_gate = args_.qkv.columns - args_.output.columns;
      kernels_.gate(head_in(args_.qkv, place, row) + first_gate, head_dim_, output);
    }
  }

  const Kernels& kernels_;
  ThreadPool& pool_;
  const AttentionArgs& args_;
  int head_dim_;
  int rope_dim_;
  int group_;
  PartialLayout layout_;
  /// Scratch comes in slots, each large enough for a tile's queries or its partial results.
  std::int64_t slot_floats_;
  /// [rows][query_heads] partial results, for the shared keys so far.
  std::unique_ptr<float[]> carried_;
};

}  // namespace

void attention(const Processor& processor, Scratch& scratch, const AttentionArgs& args) {
  if (args.qkv.rows == 0) return;
  Attention(processor, args).run(scratch);
}

}  // namespace sailfin::cpu
