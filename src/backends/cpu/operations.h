#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/thread_pool.h"
#include "core/math.h"
#include "core/range.h"
#include "ops/ops.h"

// The ops of the CPU back end, as Ops describes them. Each divides its work among threads.

namespace sailfin::cpu {

struct Processor {
  const Kernels& kernels;
  ThreadPool& pool;
};

void embed(const Processor& processor, const EmbedArgs& args);
void add_norm(const Processor& processor, const AddNormArgs& args);
void gate_rows(const Processor& processor, const GateRowsArgs& args);
void sandwich_norm(const Processor& processor, Scratch& scratch, const SandwichNormArgs& args);
void gate_values(const Processor& processor, const GateValuesArgs& args);
void cap_logits(const Processor& processor, const CapLogitsArgs& args);
void gather_rows(const Processor& processor, const GatherRowsArgs& args);
/// `terms` is as in LinearBlock.
void linear(const Processor& processor, Scratch& scratch, const LinearArgs& args,
            const float* terms = nullptr);
void lora_linear(const Processor& processor, Scratch& scratch, Scratch& terms,
                 const LoraLinearArgs& args);
void rope_cache(const Processor& processor, const RopeCacheArgs& args);

/// The spans at their true lengths, without slack.
std::vector<SequenceSpan> read_plan(const std::byte* plan, const Step& step);
void select_blocks(const Processor& processor, Scratch& scratch, const SelectBlocksArgs& args);
void attention(const Processor& processor, Scratch& scratch, const AttentionArgs& args);
void latent_cache(const Processor& processor, const LatentCacheArgs& args);
/// `absorbed` is for the queries and outputs in the latent's space.
void latent_attention(const Processor& processor, Scratch& scratch, Scratch& absorbed,
                      const LatentAttentionArgs& args);
void delta_net(const Processor& processor, Scratch& scratch, const DeltaNetArgs& args);

void add_layer_norm(const Processor& processor, const AddLayerNormArgs& args);
void linear_gelu(const Processor& processor, Scratch& scratch, const LinearGeluArgs& args);
void rotate_heads(const Processor& processor, const RotateHeadsArgs& args);
void packed_attention(const Processor& processor, Scratch& scratch,
                      const PackedAttentionArgs& args);
void pool_rows(const Processor& processor, const PoolRowsArgs& args);

void place_rows(const PlaceRowsArgs& args);
void commit_tokens(const CommitTokensArgs& args);
void look_up(const Processor& processor, const LookUpArgs& args);
void shift_tokens(const ShiftTokensArgs& args);
void place_drafts(const PlaceDraftsArgs& args);
void join_rows(const Processor& processor, const JoinRowsArgs& args);
void convolve_blocks(const Processor& processor, const ConvolveBlocksArgs& args);
void top_tokens(const Processor& processor, const TopTokensArgs& args);
void select_drafts(const Processor& processor, const SelectDraftsArgs& args);
void gate_markov(const GateMarkovArgs& args);
void store_drafts(const StoreDraftsArgs& args);
void count_tokens(const CountTokensArgs& args);
void sample(const Processor& processor, Scratch& scratch, const SampleArgs& args);

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

inline float* row_of(const Matrix& matrix, std::int64_t row) {
  return static_cast<float*>(matrix.data) + row * matrix.columns;
}

/// Calls `visit(row)` for each row, on several threads if there is enough to do.
template <typename Visit>
void for_rows(ThreadPool& pool, Range rows, std::int64_t width, const Visit& visit) {
  constexpr std::int64_t kValuesPerTask = 16384;
  if (rows.count == 0) return;
  const std::int64_t rows_per_task = ceil_div(kValuesPerTask, width);
  pool.run(ceil_div(rows.count, rows_per_task), [&](std::int64_t task, int /*thread*/) {
    const std::int64_t first = rows.first + task * rows_per_task;
    const std::int64_t end = std::min(first + rows_per_task, rows.end());
    for (std::int64_t row = first; row < end; ++row) visit(row);
  });
}

template <typename Visit>
void for_each_row(ThreadPool& pool, const Matrix& matrix, const Visit& visit) {
  for_rows(pool, {0, matrix.rows}, matrix.columns, visit);
}

}  // namespace sailfin::cpu
