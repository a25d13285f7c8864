// The ops on packed sequences. Attention copies the keys and values into the cache's layout, with
// a page for each head of each sequence, and then runs the same kernels as over a cache.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "backends/cpu/operations.h"

namespace sailfin::cpu {
namespace {

/// The tiles of a task share each segment of keys while it is in the first-level cache.
constexpr int kBandTiles = 8;

Range rows_of(const PackedSequences& sequences, std::int64_t index) {
  return {sequences.starts[index], sequences.starts[index + 1] - sequences.starts[index]};
}

class PackedAttention {
 public:
  PackedAttention(const Processor& processor, Scratch& scratch, const PackedAttentionArgs& args)
      : kernels_(processor.kernels),
        args_(args),
        heads_(args.heads),
        layout_(heads_.head_dim),
        band_rows_(std::int64_t{kBandTiles} * kernels_.tile_rows),
        query_floats_(round_up(heads_.head_dim, kRunLength)) {
    std::int64_t slots = 0;
    for (int sequence = 0; sequence < args.sequences.count; ++sequence) {
      const std::int64_t length = rows_of(args.sequences, sequence).count;
      first_slots_.push_back(slots);
      slots += round_up(length, kMaxLanes) * heads_.kv_heads;
      const auto rows = static_cast<int>(even_part(length, band_rows_));
      for (int first = 0; first < length; first += rows)
        bands_.push_back({sequence, first, std::min<int>(rows, length - first)});
    }
    plane_floats_ = slots * heads_.head_dim;
    memory_ = scratch.floats(2 * plane_floats_ + processor.pool.threads() * thread_floats());
  }

  void run(ThreadPool& pool) const {
    pool.run(std::int64_t{args_.sequences.count} * heads_.kv_heads,
             [&](std::int64_t task, int /*thread*/) {
               copy_head(task / heads_.kv_heads, task % heads_.kv_heads);
             });
    pool.run(std::ssize(bands_) * heads_.query_heads, [&](std::int64_t task, int thread) {
      attend(bands_[task / heads_.query_heads], task % heads_.query_heads,
             memory_ + 2 * plane_floats_ + thread * thread_floats());
    });
  }

 private:
  /// Adjacent queries of one sequence.
  struct Band {
    int sequence = 0;
    int first = 0;
    int rows = 0;
  };

  /// The queries and totals of a band, and the partial results of a tile.
  std::int64_t thread_floats() const {
    return band_rows_ * (query_floats_ + layout_.stride) +
           std::int64_t{kMaxTileRows} * layout_.stride;
  }

  float* keys_of(std::int64_t sequence, std::int64_t kv_head) const {
    const std::int64_t slots = round_up(rows_of(args_.sequences, sequence).count, kMaxLanes);
    return memory_ + (first_slots_[sequence] + kv_head * slots) * heads_.head_dim;
  }

  void copy_head(std::int64_t sequence, std::int64_t kv_head) const {
    const Range rows = rows_of(args_.sequences, sequence);
    const std::int64_t head_dim = heads_.head_dim;
    const std::int64_t lanes = kernels_.lanes;
    float* const keys = keys_of(sequence, kv_head);
    for (std::int64_t slot = 0; slot < rows.count; ++slot) {
      const float* key =
          row_of(args_.qkv, rows.first + slot) + (heads_.query_heads + kv_head) * head_dim;
      const std::int64_t lane = slot & (lanes - 1);
      float* const column = keys + (slot - lane) * head_dim + lane;
      for (std::int64_t i = 0; i < head_dim; ++i) column[i * lanes] = key[i];
      std::copy_n(key + heads_.kv_heads * head_dim, head_dim,
                  keys + plane_floats_ + slot * head_dim);
    }
  }

  QueryTile tile_of(const Band& band, std::int64_t head, Range rows, float* queries) const {
    static constexpr std::int32_t kOnlyPage = 0;
    constexpr std::int32_t kEndlessPage = 1 << 30;
    const int head_dim = heads_.head_dim;
    const Range sequence = rows_of(args_.sequences, band.sequence);
    float* const keys = keys_of(band.sequence, head / (heads_.query_heads / heads_.kv_heads));
    QueryTile tile = {
        .shape = {.query_heads = 1, .kv_heads = 1, .head_dim = head_dim, .page_size = kEndlessPage},
        .cache = {.keys = keys, .values = keys + plane_floats_},
        .pages = &kOnlyPage,
        .rows = static_cast<int>(rows.count),
        .queries = queries};
    for (int row = 0; row < tile.rows; ++row) {
      const std::int64_t position = band.first + rows.first + row;
      kernels_.copy_to_tile(row_of(args_.qkv, sequence.first + position) + head * head_dim,
                            head_dim, tile.rows, row, queries);
      tile.visible[row].end = static_cast<int>(args_.is_causal ? position + 1 : sequence.count);
    }
    // The kernel scales by head_dim^-0.5.
    kernels_.scale(queries, rows.count * query_floats_,
                   args_.scale * std::sqrt(static_cast<float>(head_dim)), queries);
    return tile;
  }

  void attend(const Band& band, std::int64_t head, float* memory) const {
    float* const totals = memory + band_rows_ * query_floats_;
    float* const partials = totals + band_rows_ * layout_.stride;
    const std::int64_t tile_rows = even_part(band.rows, kernels_.tile_rows);
    const std::int64_t count = ceil_div(band.rows, tile_rows);
    std::array<QueryTile, kBandTiles> tiles;
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t first = i * tile_rows;
      tiles[i] = tile_of(band, head, {first, std::min(tile_rows, band.rows - first)},
                         memory + first * query_floats_);
    }
    const auto end_of = [](const QueryTile& tile) { return tile.visible[tile.rows - 1].end; };
    for (int key = 0; key < end_of(tiles[count - 1]); key += kSegmentKeys) {
      for (std::int64_t i = 0; i < count; ++i) {
        const KeyRange keys = {key, std::min(key + kSegmentKeys, end_of(tiles[i]))};
        if (keys.begin >= keys.end) continue;
        float* const own = totals + i * tile_rows * layout_.stride;
        kernels_.attend_segment(tiles[i], keys, key == 0 ? own : partials);
        if (key > 0) kernels_.merge_partials(partials, tiles[i].rows, heads_.head_dim, own);
      }
    }
    const std::int64_t first_row = args_.sequences.starts[band.sequence] + band.first;
    for (std::int64_t row = 0; row < band.rows; ++row) {
      const float* total = totals + row * layout_.stride;
      kernels_.scale(total, heads_.head_dim, 1 / total[layout_.weight_sum],
                     row_of(args_.output, first_row + row) + head * heads_.head_dim);
    }
  }

  const Kernels& kernels_;
  const PackedAttentionArgs& args_;
  PackedHeads heads_;
  PartialLayout layout_;
  std::int64_t band_rows_;
  /// Of one query in a tile.
  std::int64_t query_floats_;
  /// For each sequence: the slots of all heads of those before it.
  std::vector<std::int64_t> first_slots_;
  std::vector<Band> bands_;
  std::int64_t plane_floats_ = 0;
  /// The keys, the values, and each thread's own.
  float* memory_ = nullptr;
};

}  // namespace

void packed_attention(const Processor& processor, Scratch& scratch,
                      const PackedAttentionArgs& args) {
  PackedAttention(processor, scratch, args).run(processor.pool);
}

void rotate_heads(const Processor& processor, const RotateHeadsArgs& args) {
  const int query_heads = args.heads.query_heads;
  const int kv_heads = args.heads.kv_heads;
  const int head_dim = args.heads.head_dim;
  for_each_row(processor.pool, args.qkv, [&](std::int64_t row) {
    const std::int64_t position = args.positions != nullptr ? args.positions[row] : row;
    float* values = row_of(args.qkv, row);
    for (int head = 0; head < query_heads + 2 * kv_heads; ++head, values += head_dim) {
      const bool is_value = head >= query_heads + kv_heads;
      const RmsNorm& norm = head < query_heads ? args.query_norm
                            : is_value         ? args.value_norm
                                               : args.key_norm;
      if (norm.scale != nullptr) processor.kernels.normalize(values, head_dim, norm, values);
      if (!is_value)
        processor.kernels.rotate(args.rotations + position * head_dim, head_dim, values);
    }
  });
}

void pool_rows(const Processor& processor, const PoolRowsArgs& args) {
  const std::int64_t width = args.input.columns;
  processor.pool.run(args.sequences.count, [&](std::int64_t sequence, int /*thread*/) {
    const Range rows = rows_of(args.sequences, sequence);
    const std::int64_t skipped = args.skipped != nullptr ? args.skipped[sequence] : 0;
    const std::int64_t first =
        args.pooling == Pooling::kLast ? rows.end() - 1 : rows.first + skipped;
    float* const output = row_of(args.output, sequence);
    std::copy_n(row_of(args.input, first), width, output);
    if (args.pooling == Pooling::kMean) {
      for (std::int64_t row = first + 1; row < rows.end(); ++row)
        processor.kernels.add(row_of(args.input, row), width, output);
      processor.kernels.scale(output, width, 1.F / (rows.end() - first), output);
    } else if (args.pooling == Pooling::kMax) {
      const auto larger = [](float a, float b) { return a > b || std::isnan(a) ? a : b; };
      for (std::int64_t row = first + 1; row < rows.end(); ++row)
        std::transform(output, output + width, row_of(args.input, row), output, larger);
    }
  });
}

}  // namespace sailfin::cpu
