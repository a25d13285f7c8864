#include "backends/cuda/plans/attention_plan.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "backends/cuda/plans/decode_split.h"
#include "backends/cuda/plans/plan_sections.h"
#include "backends/cuda/plans/prefill_split.h"
#include "backends/cuda/plans/segment_plan.h"
#include "backends/cuda/plans/shared_plan.h"
#include "core/error.h"
#include "ops/shared_keys.h"

namespace sailfin::cuda {
namespace {

constexpr int kMostResidentBlocks = 3;
/// In a larger step, the wide kernel for spans gains little on the prefill kernel, and slows down
/// the decodes of one row.
constexpr int kMostWideSpanRows = 128;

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

/// `rows` rows of a span, from its row `first` on. They leave out the keys before `first_key`.
DecodeSequence decode_of(const AttentionShape& shape, const Step& step, const SequenceSpan& span,
                         int first_key, int first, int rows) {
  const int least = span.least_position() + first;
  const int ahead = keys_ahead(shape, step, span.first_row + first + rows - 1);
  return {.row = span.first_row + first,
          .first_page = span.first_page,
          .first_key = std::max(first_visible_key(shape.window, least), first_key),
          .end_key = read_keys(shape, least + span.slack + rows + ahead),
          .rows = rows,
          .position = span.slack == 0 ? least : kUnknown,
          .settled_end = step.settled_keys(span)};
}

/// Few units are fastest in few pieces, and many need neighbours that hide their starts and ends.
/// Two blocks to a multiprocessor win only where that gives nearly each of them a whole unit.
int resident_blocks(int units, int multiprocessors) {
  if (units <= multiprocessors) return 1;
  return units > 1.6 * multiprocessors && units <= 2 * multiprocessors ? 2 : kMostResidentBlocks;
}

}  // namespace

void check_span(const SequenceSpan& span, const Step& step) {
  if (span.is_decode() ? span.query_count <= step.decode_rows : step.has_prefill && span.slack == 0)
    return;
  fail("a span of {} rows with a slack of {} does not fit its step", span.query_count, span.slack);
}

int add_pages(const AttentionShape& shape, const SequenceSpan& span,
              std::vector<PrefillPages>& prefills) {
  const int packed = prefills.empty() ? 0 : prefills.back().end_packed;
  const int pages = ceil_div(span.context_length, shape.page_size);
  prefills.push_back({span.first_page + pages, packed + pages});
  return packed;
}

void add_prefill_tiles(const AttentionShape& shape, const SequenceSpan& sequence, int first_key,
                       int first_packed, std::vector<PrefillTile>& tiles) {
  const int group = group_size(shape);
  const int queries = sequence.query_count * group;
  const int first_position = sequence.least_position();
  for (int first = 0; first < queries; first += tile_queries(shape)) {
    const int last = std::min(first + tile_queries(shape), queries) - 1;
    tiles.push_back(
        {.first_row = sequence.first_row,
         .rows = sequence.query_count,
         .context_length = sequence.slack == 0 ? sequence.context_length : kUnknown,
         .first_page = sequence.first_page,
         .first_packed = first_packed,
         .first_query = first,
         .first_key =
             std::max(first_visible_key(shape.window, first_position + first / group), first_key),
         .end_key = first_position + sequence.slack + last / group + 1});
  }
}

AttentionPlanner::AttentionPlanner(const Gpu& gpu, const Tuning& tuning,
                                   const AttentionShape& shape)
    : shape_(shape),
      gpu_(gpu),
      bundles_(shape.kv_heads * bundles_per_kv_head(shape, bundle_heads(shape.head_dim))),
      heads_(std::min(group_size(shape), bundle_heads(shape.head_dim))),
      is_deterministic_(tuning.is_deterministic()),
      forced_split_(tuning.get("decode_split", 0)),
      forced_blocks_(tuning.get("decode_blocks", 0)),
      forced_warps_(tuning.get("decode_warps", 0)),
      span_queries_(tuning.get("span_queries", kSpanQueries)) {
  if (shape.is_sparse()) sparse_.emplace(tuning, shape);
}

SpanKernel AttentionPlanner::span_kernel(const Step& step) const {
  if (step.decode_rows <= 1 || shape_.is_sparse()) return SpanKernel::kRows;
  if (shape_.head_dim == kSplitHead) return SpanKernel::kTiles;
  if (is_deterministic_) return SpanKernel::kSpans;
  // The kernels for prefills are causal.
  if (shape_.sees_whole_span) return gpu_.has.wgmma ? SpanKernel::kSpans : SpanKernel::kRows;
  const bool may_be_wide = step.rows <= kMostWideSpanRows && shape_.head_dim != kWideHead;
  const int widest = may_be_wide ? span_queries_ : span_queries_ / 2;
  return gpu_.has.wgmma && step.decode_rows * heads_ <= widest ? SpanKernel::kSpans
                                                               : SpanKernel::kTiles;
}

DecodeGrid AttentionPlanner::decode_grid(const Step& step) const {
  const int multiprocessors = gpu_.multiprocessors;
  if (span_kernel(step) == SpanKernel::kSpans) return {multiprocessors};
  const int units = step.rows * bundles_;
  const int resident = gpu_.has.bulk_copies ? resident_blocks(units, multiprocessors) : 1;
  int blocks = forced_blocks_ > 0 ? forced_blocks_ : resident * multiprocessors;
  if (forced_split_ > 0) blocks = units * forced_split_;
  const auto fitted = [&](int warps) { return halved_if_wide(warps, shape_.head_dim); };
  if (!gpu_.has.bulk_copies) {
    // Its rings have a fixed depth, so the GPU's shared memory decides how many there are.
    const int rings =
        gpu_.shared_bytes / (kDecodeRingBytes / kPortableDecodeWarps + kRingBarriersBytes);
    return {blocks, fitted(std::min(rings, kPortableDecodeWarps)), fitted(kPortableDecodeWarps)};
  }
  const int sharing = std::clamp(ceil_div(blocks, multiprocessors), 1, kMostResidentBlocks);
  const int usual =
      shape_.head_dim == kSplitHead ? kSplitDecodeWarps / sharing : fitted(sharing == 1 ? 8 : 4);
  const int warps = forced_warps_ > 0 ? forced_warps_ : usual;
  return {blocks, warps, sharing * warps};
}

int AttentionPlanner::most_decode_blocks(int rows) const {
  return std::max(decode_grid({.rows = rows}).blocks, kMostResidentBlocks * gpu_.multiprocessors);
}

int AttentionPlanner::partial_slots(const Step& step) const {
  if (span_kernel(step) != SpanKernel::kSpans) return heads_;
  const int queries = step.decode_rows * heads_;
  if (is_deterministic_) return std::min(queries, kWarpQueries);
  return queries <= kSpanQueries / 2 ? kSpanQueries / 2
                                     : halved_if_wide(kSpanQueries, shape_.head_dim);
}

int AttentionPlanner::most_partials(int rows) const {
  return is_deterministic_ ? kSegmentPartials : 2 * most_decode_blocks(rows);
}

int AttentionPlanner::most_slots(int rows) const {
  if (is_deterministic_) return kSegmentPartials * partial_slots({.decode_rows = rows});
  static_assert(2 * kSpanQueries <= kPrefillPiecesPerSm * kPrefillQueries,
                "there is room for the two pieces of each block that takes spans");
  return std::max(most_partials(rows) * heads_, prefill_slots(gpu_.multiprocessors));
}

std::size_t AttentionPlanner::plan_bytes(const StepLimits& limits) const {
  const std::size_t decodes =
      shape_.is_sparse() ? limits.rows : std::min(limits.rows, limits.sequences * kMostDecodeRows);
  const std::size_t blocks = most_decode_blocks(limits.rows);
  std::size_t bytes = sizeof(PlanHeader);
  if (is_deterministic_) {
    bytes += (decodes + kSegmentPartials / bundles_) * sizeof(SegmentRun);
  } else {
    bytes += blocks * sizeof(DecodeShare) + decodes * sizeof(DecodeSequence);
  }
  if (const int spans = std::min(limits.sequences, limits.rows / (tiles_every_span() ? 1 : 2))) {
    const std::size_t whole = std::int64_t{limits.rows} * group_size(shape_) / kPrefillQueries;
    const std::size_t pieces = std::size_t{kPrefillPiecesPerSm} * gpu_.multiprocessors;
    bytes += (whole + spans + pieces / shape_.kv_heads) * sizeof(PrefillTile) +
             pieces / 2 * sizeof(CutQueries) + spans * sizeof(PrefillPages) +
             std::size_t{2} * kSectionAlignment;
  }
  bytes = round_up(bytes, kSectionAlignment);
  if (sparse_) return bytes + sparse_->plan_bytes(limits);
  const bool may_share = !is_deterministic_ && shares_keys(shape_, {.shares_keys = true});
  return bytes + (may_share ? shared_plan_bytes(shape_, gpu_.multiprocessors, limits) : 0);
}

std::vector<DecodeShare> AttentionPlanner::share_out(std::span<const DecodeSequence> decodes,
                                                     const Step& step) const {
  std::vector<DecodeShare> shares(decode_grid(step).blocks);
  if (forced_split_ > 0 && span_kernel(step) != SpanKernel::kSpans) {
    split_decode(decodes, bundles_, forced_split_, shares);
  } else {
    balance_decode(decodes, bundles_, shares);
    // Few busy blocks run faster apart than side by side. In a larger grid, they could come to
    // share multiprocessors.
    if (std::ssize(shares) <= gpu_.multiprocessors) spread_shares(shares);
  }
  return shares;
}

void AttentionPlanner::write(std::span<const SequenceSpan> sequences, const Step& step,
                             std::span<std::byte> plan) const {
  const int most_rows = partial_slots(step) / heads_;
  int most_untiled = span_kernel(step) == SpanKernel::kTiles ? 1 : kMostDecodeRows;
  if (tiles_every_span()) most_untiled = 0;
  std::vector<DecodeSequence> decodes;
  decodes.reserve(sequences.size());
  std::vector<PrefillTile> tiles;
  std::vector<PrefillPages> prefills;
  const bool shares = !is_deterministic_ && shares_keys(shape_, step);
  const SharedPlan shared =
      shares ? plan_shared_keys(shape_, gpu_.multiprocessors, sequences) : SharedPlan();
  for (const SequenceSpan& span : sequences) {
    check_span(span, step);
    const int first_key = shares ? shared.first_keys[&span - sequences.data()] : 0;
    int row = 0;
    if (span.query_count > most_untiled) {
      const SequenceSpan dense = dense_part(shape_, span);
      add_prefill_tiles(shape_, dense, first_key, add_pages(shape_, span, prefills), tiles);
      // The sparse prefill's sums are not those of decoding.
      row = is_deterministic_ ? std::max(dense.query_count, 0) : span.query_count;
    }
    for (; row < span.query_count; row += most_rows) {
      const int rows = std::min(most_rows, span.query_count - row);
      decodes.push_back(decode_of(shape_, step, span, first_key, row, rows));
    }
  }

  SectionWriter writer(plan, sizeof(PlanHeader));
  PlanHeader header;
  if (is_deterministic_) {
    header.decode_count = writer.append(plan_segment_runs(decodes, bundles_, gpu_)).count;
  } else {
    const std::vector<DecodeShare> shares = share_out(decodes, step);
    writer.append(shares);
    header.decode_count = writer.append(decodes).count;
    header.cut_queries = writer.append(cut_tiles(shape_, gpu_.multiprocessors, tiles));
  }
  sort_tiles(tiles);
  header.prefill_tiles = writer.append(tiles);
  header.prefill_pages = writer.append(prefills);
  header.shared_tiles = writer.append(shared.tiles);
  header.group_rows = writer.append(shared.group_rows);
  header.sharing_rows = writer.append(shared.rows);
  if (sparse_) header.sparse_offset = writer.append(sparse_->plan(sequences)).offset;
  std::memcpy(plan.data(), &header, sizeof(header));
}

}  // namespace sailfin::cuda
