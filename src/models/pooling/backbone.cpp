#include "models/pooling/backbone.h"

#include <cmath>
#include <utility>

namespace sailfin {

void PackedPass::attend(const PackedHeads& heads, bool is_causal) const {
  const float scale = 1 / std::sqrt(static_cast<float>(heads.head_dim));
  ops.packed_attention(context, {qkv, heads, texts.sequences, scale, is_causal, attended});
}

void PackedPass::drop_unpooled_rows() {
  if (pooling != Pooling::kFirst && pooling != Pooling::kLast) return;
  const PackedTexts whole = texts;
  attended = pool(attended, qkv);
  texts = whole;
  const Matrix kept = pool(residual, normed);
  normed = std::exchange(residual, kept);
  for (Matrix* matrix : {&normed, &partial, &inner}) matrix->rows = kept.rows;
}

Matrix PackedPass::pool(const Matrix& input, const Matrix& target) {
  const Matrix output = {target.data, target.type, texts.sequences.count, input.columns};
  ops.pool_rows(context, {input, texts.sequences, texts.skipped, pooling, output});
  texts.sequences.starts = texts.numbers;
  texts.skipped = nullptr;
  return output;
}

const Weight* embedding_table(Builder& builder, const std::string& module, std::int64_t rows) {
  return builder.weight({.name = module,
                         .modules = {{module, rows}},
                         .role = WeightRole::kEmbedding,
                         .columns = builder.model().hidden_size});
}

const Weight* biased_linear(Builder& builder, const std::string& module, std::int64_t rows,
                            std::int64_t columns) {
  return builder.weight(
      {.name = module, .modules = {{module, rows}}, .columns = columns, .has_bias = true});
}

}  // namespace sailfin
