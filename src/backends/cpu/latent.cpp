// Latent attention always absorbs its projections, so that prefilling and decoding give the same
// bits.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "backends/cpu/cache_layout.h"
#include "backends/cpu/cache_writes.h"
#include "backends/cpu/moe.h"
#include "backends/cpu/operations.h"

namespace sailfin::cpu {
namespace {

void rotate_pairs(const float* rotations, std::int64_t position, int width, float* values) {
  const float* cosines = rotations + position * width;
  const float* sines = cosines + width / 2;
  for (int i = 0; i < width / 2; ++i, values += 2) {
    const float first = values[0];
    values[0] = first * cosines[i] - values[1] * sines[i];
    values[1] = first * sines[i] + values[1] * cosines[i];
  }
}

/// Multiplies each head's columns of `input` by that head's weight. The heads lie `input_pitch`
/// apart there, and side by side in `output`.
void multiply_heads(const Processor& processor, Scratch& scratch, const Step& step,
                    const ExpertWeights& weights, const Matrix& input, std::int64_t input_pitch,
                    const Matrix& output, float* spare) {
  const Matrix from = {spare, DType::kFloat32, step.rows, weights.columns};
  const Matrix to = {row_of(from, step.rows), DType::kFloat32, step.rows, weights.rows};
  std::int64_t head = 0;
  for (const auto& weight : static_cast<const PackedExperts&>(weights).weights) {
    for_each_row(processor.pool, from, [&](std::int64_t row) {
      std::copy_n(row_of(input, row) + head * input_pitch, from.columns, row_of(from, row));
    });
    linear(processor, scratch, {from, weight.get(), to});
    for_each_row(processor.pool, to, [&](std::int64_t row) {
      if (step.cache_slots[row] == kNoCacheSlot) return;
      std::copy_n(row_of(to, row), to.columns, row_of(output, row) + head * to.columns);
    });
    ++head;
  }
}

}  // namespace

void latent_cache(const Processor& processor, const LatentCacheArgs& args) {
  const Kernels& kernels = processor.kernels;
  const int width = args.shape.head_dim;
  const int rope_dim = args.shape.latent.rope_dim;
  for_each_row(processor.pool, args.compressed.slice(0, args.step.rows), [&](std::int64_t row) {
    float* const query = row_of(args.compressed, row);
    float* const latent = query + args.queries.columns;
    float* const key = latent + width;
    if (args.queries.columns > 0) {
      kernels.normalize(query, args.queries.columns, args.query_norm, row_of(args.queries, row));
    }
    const std::int32_t slot = args.step.cache_slots[row];
    if (slot == kNoCacheSlot) return;
    kernels.normalize(latent, width, args.latent_norm, latent);
    rotate_pairs(args.rotations, args.step.positions[row], rope_dim, key);
    const float overflow = overflow_of(args.cache.type);
    if (!std::all_of(latent, key + rope_dim, [&](float x) { return std::abs(x) < overflow; })) {
      std::fill(latent, key, 0);
      key[0] = NAN;
    }
    if (args.cache.type == DType::kFloat8) {
      kernels.scale(latent, width + rope_dim, 1 / args.cache.key_scale, latent);
    }
    write_keys(rope_shape(args.shape), args.cache, kernels.lanes, key, slot);
    write_values(args.shape, args.cache, latent, slot);
  });
}

void latent_attention(const Processor& processor, Scratch& scratch, Scratch& absorbed,
                      const LatentAttentionArgs& args) {
  const Step& step = args.step;
  if (step.rows == 0) return;
  const int rope_dim = args.shape.latent.rope_dim;
  const int key_dim = args.shape.latent.key_dim;
  const std::int64_t heads = args.shape.query_heads;
  const std::int64_t width = args.shape.head_dim;
  const Matrix queries = {absorbed.floats(step.rows * absorbed_floats(args.shape)), DType::kFloat32,
                          step.rows, heads * (width + rope_dim)};
  float* const spare = row_of(queries, step.rows);
  multiply_heads(processor, scratch, step, *args.projections.keys, args.queries, key_dim + rope_dim,
                 queries, spare);
  for_each_row(processor.pool, queries, [&](std::int64_t row) {
    if (step.cache_slots[row] == kNoCacheSlot) return;
    float* const own = row_of(queries, row);
    for (std::int64_t head = 0; head < heads; ++head) {
      float* const rope = own + heads * width + head * rope_dim;
      std::copy_n(row_of(args.queries, row) + head * (key_dim + rope_dim) + key_dim, rope_dim,
                  rope);
      rotate_pairs(args.rotations, step.positions[row], rope_dim, rope);
    }
    const float factor = args.scale * std::sqrt(static_cast<float>(width));
    processor.kernels.scale(own, queries.columns, factor, own);
  });
  attention(processor, scratch, {queries, args.shape, step, args.plan, args.cache, queries});
  multiply_heads(processor, scratch, step, *args.projections.values, queries, width, args.output,
                 spare);
}

}  // namespace sailfin::cpu
