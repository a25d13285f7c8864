#include "backends/paged_cache.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/math.h"

namespace sailfin::harness {
namespace {

constexpr int kUnusedPages = 2;

}  // namespace

PagedCache::PagedCache(TestBench& bench, Random& random, const AttentionShape& shape,
                       const std::vector<int>& lengths, std::optional<Fp8Scales> fp8)
    : bench_(bench), shape_(shape) {
  bench.planner().check_support(bench.type(), shape);
  const int width = shape.kv_heads * shape.head_dim;
  const int key_width = shape.is_latent() ? shape.latent.rope_dim : width;
  const DType type = fp8 ? DType::kFloat8 : bench.type();
  const Fp8Scales scales = fp8.value_or(Fp8Scales());
  const auto random_plane = [&](int length, int columns, float scale) {
    HostMatrix plane = random.matrix(length, columns, type, fp8 ? 4 / scale : 1);
    for (float& value : plane.values) value *= scale;
    return plane;
  };
  int used_pages = 0;
  for (const int length : lengths) {
    sequences_.push_back(
        {used_pages, random_plane(length, key_width, scales.key),
         random_plane(length, width, scales.value),
         random.matrix(length, shape.is_sparse() ? shape.head_dim : 0, bench.type())});
    used_pages += ceil_div(length, shape.page_size);
  }
  pages_ = random.permutation(used_pages + kUnusedPages);
  const std::int64_t slots = std::ssize(pages_) * shape.page_size;
  const std::int64_t slot_width = std::int64_t{shape.page_heads()} * shape.head_dim;
  const Matrix keys = bench.poisoned(slots, shape.is_latent() ? key_width : slot_width, type);
  // The values take the gaps between the pages of the keys, if they fit.
  void* const values = shape.foreign_heads >= shape.kv_heads
                           ? Matrix{keys.data, type, 0, width}.slice(shape.page_size, 0).data
                           : bench.poisoned(slots, slot_width, type).data;
  planes_ = {.keys = keys.data,
             .values = values,
             .type = type,
             .page_count = std::ssize(pages_),
             .key_scale = scales.key,
             .value_scale = scales.value};
  if (shape.is_sparse()) {
    planes_.index_keys = bench.poisoned(slots, shape.head_dim, bench.type()).data;
    planes_.index_type = bench.type();
  }
  pages_.resize(used_pages);
  device_pages_ = bench.upload(pages_);
}

int PagedCache::longest() const {
  std::int64_t longest = 0;
  for (const Sequence& sequence : sequences_) longest = std::max(longest, sequence.keys.rows);
  return longest;
}

std::int64_t PagedCache::first_index_column() const {
  return std::int64_t{shape_.query_heads + 2 * shape_.kv_heads} * shape_.head_dim;
}

std::int64_t PagedCache::qkv_width() const {
  const std::int64_t index_heads = shape_.is_sparse() ? shape_.kv_heads + 1 : 0;
  return first_index_column() + index_heads * shape_.head_dim;
}

std::size_t PagedCache::selection_size(int rows) const {
  return std::int64_t{rows} * shape_.kv_heads * shape_.sparse.blocks;
}

void PagedCache::mark_positions() {
  for (Sequence& sequence : sequences_) {
    for (std::int64_t position = 0; position < sequence.values.rows; ++position) {
      for (std::int64_t i = 0; i < sequence.values.columns; ++i) {
        sequence.values.row(position)[i] = (position - i) % shape_.head_dim == 0 ? 1 : 0;
      }
    }
  }
}

void PagedCache::share(std::span<const Chunk> chunks) {
  for (int level = 0; level < kSharedLevels; ++level) {
    std::map<int, const Sequence*> firsts;
    for (const Chunk& chunk : chunks) {
      const auto [group, end] = chunk.shared.at(level);
      if (end == 0) continue;
      Sequence& own = sequences_[chunk.sequence];
      const auto [place, is_first] = firsts.try_emplace(group, &own);
      if (is_first) continue;
      const Sequence& first = *place->second;
      std::copy(first.keys.row(0), first.keys.row(end), own.keys.row(0));
      std::copy(first.values.row(0), first.values.row(end), own.values.row(0));
      std::copy_n(&pages_[first.first_page], end / shape_.page_size, &pages_[own.first_page]);
    }
  }
  device_pages_ = bench_.upload(pages_);
}

void PagedCache::fill() {
  std::vector<Chunk> chunks;
  chunks.reserve(sequences_.size());
  for (int i = 0; i < std::ssize(sequences_); ++i) {
    chunks.push_back({i, 0, static_cast<int>(keys(i).rows)});
  }
  Step step = allocate_step(count_rows(chunks));
  load_step(chunks, step);
  step.positions = bench_.upload(std::vector<std::int32_t>(step.rows, 0));
  std::vector<float> no_turn(shape_.is_latent() ? shape_.latent.rope_dim : shape_.head_dim, 0);
  std::fill_n(no_turn.begin(), no_turn.size() / 2, 1);
  if (shape_.is_latent()) return fill_latents(step, bench_.upload(no_turn));

  // The queries are not wanted, so there are as few as can be.
  AttentionShape shape = shape_;
  shape.query_heads = shape.kv_heads;
  const std::int64_t width = keys(0).columns;
  HostMatrix qkv(step.rows, shape.is_sparse() ? 4 * width + shape.head_dim : 3 * width);
  std::int64_t row = 0;
  for (const Sequence& sequence : sequences_) {
    for (std::int64_t position = 0; position < sequence.keys.rows; ++position, ++row) {
      std::copy_n(sequence.keys.row(position), width, qkv.row(row) + width);
      std::copy_n(sequence.values.row(position), width, qkv.row(row) + 2 * width);
      if (!shape.is_sparse()) continue;
      std::copy_n(sequence.index_keys.row(position), shape.head_dim, qkv.row(row) + 4 * width);
    }
  }
  bench_.ops().rope_cache(bench_.context({.limits = {step.rows, static_cast<int>(chunks.size())},
                                          .attention = {shape}}),
                          {.qkv = bench_.upload(qkv, bench_.activation_type()),
                           .shape = shape,
                           .rotations = bench_.upload(no_turn),
                           .step = step,
                           .cache = planes_});
}

void PagedCache::fill_latents(const Step& step, const float* rotations) {
  HostMatrix rows(step.rows, shape_.head_dim + shape_.latent.rope_dim);
  float* target = rows.row(0);
  for (const Sequence& sequence : sequences_) {
    for (std::int64_t position = 0; position < sequence.keys.rows; ++position) {
      for (const HostMatrix* plane : {&sequence.values, &sequence.keys}) {
        target = std::copy_n(plane->row(position), plane->columns, target);
      }
    }
  }
  // So large an epsilon makes the norm a division by a power of two, which the scales undo.
  const RmsNorm no_norm = {bench_.upload(std::vector(shape_.head_dim, 0x1p20F)), 0x1p40F};
  bench_.ops().latent_cache(bench_.context({.limits = {step.rows, 1}}),
                            {.compressed = bench_.upload(rows, bench_.activation_type()),
                             .shape = shape_,
                             .latent_norm = no_norm,
                             .rotations = rotations,
                             .step = step,
                             .cache = planes_});
}

void PagedCache::poison_around(std::span<const Chunk> chunks) {
  for (const Chunk& chunk : chunks) {
    const int first_seen = shape_.window > 0 ? chunk.begin - chunk.below + 1 - shape_.window : 0;
    const int first_kept = std::max(first_seen, 0) / shape_.page_size * shape_.page_size;
    Sequence& sequence = sequences_[chunk.sequence];
    for (HostMatrix* plane : {&sequence.keys, &sequence.values, &sequence.index_keys}) {
      std::fill(plane->row(0), plane->row(first_kept), NAN);
      std::fill(plane->row(chunk.end), plane->row(plane->rows), NAN);
    }
  }
}

void PagedCache::round_to_codes() {
  const auto round = [](HostMatrix& plane, float scale) {
    for (float& value : plane.values) value *= 1 / scale;
    round_to(DType::kFloat8, plane.values);
    for (float& value : plane.values) value *= scale;
  };
  for (Sequence& sequence : sequences_) {
    round(sequence.keys, planes_.key_scale);
    round(sequence.values, planes_.value_scale);
  }
}

Step PagedCache::allocate_step(int rows) const {
  return {.rows = rows,
          .tokens = bench_.upload(std::vector<std::int32_t>(rows, 0)),
          .positions = bench_.upload(std::vector<std::int32_t>(rows, 0)),
          .cache_slots = bench_.upload(std::vector(rows, kNoCacheSlot)),
          .pages = device_pages_};
}

std::vector<SequenceSpan> PagedCache::load_step(std::span<const Chunk> chunks, Step& step) const {
  std::vector<SequenceSpan> spans;
  std::vector<std::int32_t> positions;
  std::vector<std::int32_t> slots;
  for (const auto& [sequence, begin, end, below, above, shared] : chunks) {
    const std::int32_t first_page = sequences_[sequence].first_page;
    spans.push_back({static_cast<int>(positions.size()), end - begin, end + above, first_page,
                     below + above, shared});
    step.shares_keys = step.shares_keys || shared.front().end > 0;
    for (int position = begin; position < end; ++position) {
      positions.push_back(position);
      slots.push_back(pages_[first_page + position / shape_.page_size] * shape_.page_size +
                      position % shape_.page_size);
    }
  }
  step.has_prefill = false;
  step.prefill_keys = step.prefill_scores = 0;
  step.fit_to_spans(spans);
  positions.resize(step.rows, 0);
  slots.resize(step.rows, kNoCacheSlot);
  bench_.overwrite(const_cast<std::int32_t*>(step.positions), positions);
  bench_.overwrite(const_cast<std::int32_t*>(step.cache_slots), slots);
  return spans;
}

int count_rows(std::span<const Chunk> chunks) {
  int rows = 0;
  for (const Chunk& chunk : chunks) rows += chunk.end - chunk.begin;
  return rows;
}

std::vector<int> bounds_of(std::span<const Chunk> chunks) {
  std::vector<int> lengths(chunks.size());
  for (const Chunk& chunk : chunks) lengths.at(chunk.sequence) = chunk.end + chunk.above;
  return lengths;
}

std::vector<Chunk> decode_chunks(const std::vector<int>& lengths) {
  std::vector<Chunk> chunks;
  chunks.reserve(lengths.size());
  for (const int length : lengths) {
    chunks.push_back({static_cast<int>(chunks.size()), length - 1, length});
  }
  return chunks;
}

}  // namespace sailfin::harness
