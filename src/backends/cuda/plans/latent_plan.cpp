#include "backends/cuda/plans/latent_plan.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "backends/cuda/plans/plan_sections.h"
#include "backends/cuda/plans/prefill_split.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

constexpr std::int64_t kValueBytes = 2;
constexpr std::int64_t kExpandedBytes = kValueBytes * (kExpandedKey + kExpandedHead);

}  // namespace

void check_latent_support(const AttentionShape& shape) {
  const auto [rope_dim, key_dim, value_dim] = shape.latent;
  if (shape.head_dim == kSplitHead && rope_dim == kLatentRope && key_dim == value_dim &&
      (key_dim == 0 || key_dim == kExpandedHead)) {
    return;
  }
  fail(
      "the model's kv_lora_rank, qk_rope_head_dim, qk_nope_head_dim and v_head_dim are {}, {}, {} "
      "and {}, and the GPU kernels take {}, {}, {} and {}; use --device cpu",
      shape.head_dim, rope_dim, key_dim, value_dim, kSplitHead, kLatentRope, kExpandedHead,
      kExpandedHead);
}

LatentPlanner::LatentPlanner(const Gpu& gpu, const Tuning& tuning, const AttentionShape& shape)
    : shape_(shape),
      multiprocessors_(gpu.multiprocessors),
      is_deterministic_(tuning.is_deterministic()),
      may_expand_(gpu.has.wgmma && !is_deterministic_ && shape.latent.key_dim > 0),
      even_rows_(tuning.get("latent_rows", 320)),
      expanded_bytes_(std::int64_t{tuning.get("latent_mib", 512)} << 20) {}

int LatentPlanner::expanded_heads(const Step& step) const {
  if (!may_expand_ || !step.has_prefill || step.prefill_keys == 0) return 0;
  // Absorbing a row takes the products that expanding a key does, on a slower kernel.
  if (step.prefill_scores < even_rows_ * (step.prefill_keys - std::int64_t{2} * step.rows))
    return 0;
  auto heads = static_cast<int>(std::min<std::int64_t>(
      shape_.query_heads, expanded_bytes_ / (kExpandedBytes * step.prefill_keys)));
  while (heads > 0 && shape_.query_heads % heads != 0) --heads;
  return heads;
}

AttentionShape LatentPlanner::expanded_shape(int heads) const {
  return {.query_heads = heads,
          .kv_heads = heads,
          .head_dim = kExpandedHead,
          .page_size = shape_.page_size};
}

std::size_t LatentPlanner::scratch_bytes(const WorkspaceNeeds& needs) const {
  if (shape_.latent.key_dim == 0) return 0;
  const auto [rows, sequences] = needs.limits;
  const std::int64_t absorbed = kValueBytes * rows * shape_.query_heads * kAbsorbedQuery;
  if (!may_expand_) return absorbed;
  const std::int64_t keys = std::int64_t{std::min(sequences, rows / (kMostDecodeRows + 1))} *
                            round_up(needs.max_length, kLargestPage);
  return std::max(absorbed, std::min(kExpandedBytes * keys * shape_.query_heads, expanded_bytes_));
}

std::size_t LatentPlanner::plan_bytes(const StepLimits& limits) const {
  constexpr std::size_t kSections = 5;
  const std::size_t spans = std::min(limits.sequences, limits.rows);
  // An expanded span has no more tiles than an absorbed one. Each kernel may have pieces.
  const std::size_t whole = std::int64_t{limits.rows} * shape_.query_heads / kSplitQueries + spans;
  const std::size_t pieces = std::size_t{2} * kPrefillPiecesPerSm * multiprocessors_;
  return round_up(sizeof(LatentHeader) + (whole + pieces) * sizeof(PrefillTile) +
                      pieces / 2 * sizeof(CutQueries) + spans * sizeof(PrefillPages) +
                      kSections * kSectionAlignment,
                  kSectionAlignment);
}

void LatentPlanner::write(std::span<const SequenceSpan> sequences, const Step& step,
                          std::span<std::byte> plan) const {
  const int heads = expanded_heads(step);
  LatentHeader header = {.first_row = step.rows};
  std::vector<PrefillTile> absorbed;
  std::vector<PrefillTile> expanded;
  std::vector<PrefillPages> prefills;
  for (const SequenceSpan& span : sequences) {
    check_span(span, step);
    if (heads > 0 && !span.is_decode()) {
      add_prefill_tiles(expanded_shape(heads), span, 0, add_pages(shape_, span, prefills),
                        expanded);
    } else {
      add_prefill_tiles(shape_, span, 0, 0, absorbed);
      header.first_row = std::min(header.first_row, span.first_row);
      header.end_row = std::max(header.end_row, span.first_row + span.query_count);
    }
  }

  SectionWriter writer(plan, sizeof(header));
  const auto append_tiles = [&](const AttentionShape& shape, std::vector<PrefillTile>& tiles,
                                PlanHeader& own) {
    // Whole tiles are all the determinism that split heads need.
    if (!is_deterministic_)
      own.cut_queries = writer.append(cut_tiles(shape, multiprocessors_, tiles));
    sort_tiles(tiles);
    own.prefill_tiles = writer.append(tiles);
  };
  append_tiles(shape_, absorbed, header.absorbed);
  if (heads > 0) {
    PlanHeader& own = header.expanded;
    append_tiles(expanded_shape(heads), expanded, own);
    own.prefill_pages = writer.append(prefills);
    for (PlanSection* section : {&own.cut_queries, &own.prefill_tiles, &own.prefill_pages}) {
      section->offset -= offsetof(LatentHeader, expanded);
    }
  }
  std::memcpy(plan.data(), &header, sizeof(header));
}

}  // namespace sailfin::cuda
