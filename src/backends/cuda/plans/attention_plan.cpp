#include "backends/cuda/plans/attention_plan.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "backends/cuda/plans/decode_split.h"
#include "backends/cuda/plans/segment_plan.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

constexpr int kMostResidentBlocks = 3;

/// How many keys a row reads at most, given that there are `length`.
int read_keys(const AttentionShape& shape, int length) {
  return shape.is_sparse() ? std::min(length, selected_keys(shape.sparse)) : length;
}

/// The rows of a prefill that read all the keys that they can see. The count may be negative.
SequenceSpan dense_part(const AttentionShape& shape, SequenceSpan sequence) {
  const int beyond = sequence.context_length - read_keys(shape, sequence.context_length);
  sequence.query_count -= beyond;
  sequence.context_length -= beyond;
  return sequence;
}

void add_prefill_tiles(const AttentionShape& shape, const SequenceSpan& sequence,
                       std::vector<PrefillTile>& tiles) {
  const int group = group_size(shape);
  const int queries = sequence.query_count * group;
  const int first_position = sequence.context_length - sequence.query_count;
  for (int first = 0; first < queries; first += kPrefillQueries) {
    const int last = std::min(first + kPrefillQueries, queries) - 1;
    tiles.push_back({.sequence = sequence,
                     .first_query = first,
                     .first_key = first_visible_key(shape.window, first_position + first / group),
                     .end_key = first_position + last / group + 1});
  }
}

/// Few units are fastest in few pieces, and many need neighbours that hide their starts and ends.
/// Two blocks to a multiprocessor win only where that gives nearly each of them a whole unit.
int resident_blocks(int units, int multiprocessors) {
  if (units <= multiprocessors) return 1;
  return units > 1.6 * multiprocessors && units <= 2 * multiprocessors ? 2 : kMostResidentBlocks;
}

template <typename T>
std::byte* append(std::byte* target, const std::vector<T>& values) {
  if (!values.empty()) std::memcpy(target, values.data(), values.size() * sizeof(T));
  return target + values.size() * sizeof(T);
}

}  // namespace

AttentionPlanner::AttentionPlanner(const Gpu& gpu, const Tuning& tuning,
                                   const AttentionShape& shape)
    : shape_(shape),
      gpu_(gpu),
      bundles_(shape.kv_heads * bundles_per_kv_head(shape)),
      is_deterministic_(tuning.is_deterministic()),
      forced_split_(tuning.get("decode_split", 0)),
      forced_blocks_(tuning.get("decode_blocks", 0)),
      forced_warps_(tuning.get("decode_warps", 0)) {
  if (shape.is_sparse()) sparse_.emplace(tuning, shape);
}

DecodeGrid AttentionPlanner::decode_grid(int rows) const {
  const int units = rows * bundles_;
  const int multiprocessors = gpu_.multiprocessors;
  const int resident = gpu_.has.large_shared_memory ? resident_blocks(units, multiprocessors) : 2;
  int blocks = forced_blocks_ > 0 ? forced_blocks_ : resident * multiprocessors;
  if (forced_split_ > 0) blocks = units * forced_split_;
  if (!gpu_.has.large_shared_memory) return {blocks, 4, kPortableDecodeWarps};
  const int sharing = std::clamp(ceil_div(blocks, multiprocessors), 1, kMostResidentBlocks);
  const int warps = forced_warps_ > 0 ? forced_warps_ : (sharing == 1 ? 8 : 4);
  return {blocks, warps, sharing * warps};
}

int AttentionPlanner::most_decode_blocks(int rows) const {
  return std::max(decode_grid(rows).blocks, kMostResidentBlocks * gpu_.multiprocessors);
}

int AttentionPlanner::decode_partials(int rows) const {
  return is_deterministic_ ? kSegmentPartials : 2 * most_decode_blocks(rows);
}

std::size_t AttentionPlanner::plan_bytes(const StepLimits& limits) const {
  const std::size_t whole_tiles = std::int64_t{limits.rows} * group_size(shape_) / kPrefillQueries;
  const int lone_rows = shape_.is_sparse() ? limits.rows : limits.sequences;
  const std::size_t decode_bytes =
      is_deterministic_ ? (lone_rows + kSegmentPartials / bundles_) * sizeof(SegmentRun)
                        : most_decode_blocks(limits.rows) * sizeof(DecodeShare);
  return sizeof(PlanHeader) + decode_bytes +
         (whole_tiles + limits.sequences) * sizeof(PrefillTile) +
         (sparse_ ? sparse_->plan_bytes(limits) : 0);
}

std::vector<DecodeShare> AttentionPlanner::share_out(std::span<const DecodeSequence> decodes,
                                                     int rows) const {
  std::vector<DecodeShare> shares(decode_grid(rows).blocks);
  if (forced_split_ > 0) {
    split_decode(decodes, bundles_, forced_split_, shares);
  } else {
    balance_decode(decodes, bundles_, shares);
    // Few busy blocks run faster apart than side by side. In a larger grid, they could come to
    // share multiprocessors.
    if (std::ssize(shares) <= gpu_.multiprocessors) spread_shares(shares);
  }
  return shares;
}

void AttentionPlanner::write(std::span<const SequenceSpan> sequences, int rows,
                             std::span<std::byte> plan) const {
  static_assert(sizeof(DecodeSequence) <= sizeof(PrefillTile), "plan_bytes counts on it");
  std::vector<DecodeSequence> decodes;
  decodes.reserve(sequences.size());
  std::vector<PrefillTile> tiles;
  for (const SequenceSpan& sequence : sequences) {
    if (sequence.slack > 0) fail("the GPU kernels need the exact length of each sequence");
    int first_lone = 0;
    if (sequence.query_count > 1) {
      const SequenceSpan dense = dense_part(shape_, sequence);
      add_prefill_tiles(shape_, dense, tiles);
      // The sparse prefill's sums are not those of decoding.
      first_lone = is_deterministic_ ? std::max(dense.query_count, 0) : sequence.query_count;
    }
    for (int row = first_lone; row < sequence.query_count; ++row) {
      const int position = sequence.context_length - sequence.query_count + row;
      decodes.push_back({sequence.first_row + row, sequence.first_page,
                         first_visible_key(shape_.window, position),
                         read_keys(shape_, position + 1)});
    }
  }
  // Longest first, so that the blocks finish together.
  std::ranges::stable_sort(tiles, std::greater(),
                           [](const PrefillTile& tile) { return tile.end_key - tile.first_key; });

  std::vector<DecodeShare> shares;
  std::vector<SegmentRun> runs;
  if (is_deterministic_) {
    runs = plan_segment_runs(decodes, bundles_, gpu_);
    decodes.clear();
  } else {
    shares = share_out(decodes, rows);
  }

  const std::size_t prefill_offset = sizeof(PlanHeader) + std::span(shares).size_bytes() +
                                     std::span(decodes).size_bytes() + std::span(runs).size_bytes();
  const std::size_t sparse_offset = prefill_offset + tiles.size() * sizeof(PrefillTile);
  const std::vector<std::byte> sparse =
      sparse_ ? sparse_->plan(sequences) : std::vector<std::byte>();
  if (sparse_offset + sparse.size() > plan.size()) {
    fail("a step of {} rows in {} sequences exceeds the limits of its attention plan", rows,
         sequences.size());
  }
  const PlanHeader header = {static_cast<int>(decodes.size() + runs.size()),
                             static_cast<int>(tiles.size()), static_cast<int>(prefill_offset),
                             static_cast<int>(sparse_offset)};
  std::memcpy(plan.data(), &header, sizeof(header));
  append(append(append(append(plan.data() + sizeof(header), shares), decodes), runs), tiles);
  append(plan.data() + sparse_offset, sparse);
}

}  // namespace sailfin::cuda
