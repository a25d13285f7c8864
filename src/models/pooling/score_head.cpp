#include "models/pooling/score_head.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>

#include "models/layers/vocabulary.h"
#include "models/pooling/backbone.h"

namespace sailfin {
namespace {

/// The row of the language model's head that gives a token's logit.
std::vector<float> read_head_row(TensorSource& tensors, const ModelSpec& model,
                                 std::int32_t token) {
  const bool is_tied = model.has_tied_embeddings && !tensors.holds(kHeadModule);
  const std::string module = is_tied ? model.embeddings_module() : kHeadModule;
  const WeightSource source =
      tensors.read_weight({.name = module,
                           .modules = {{module, model.vocab_size, Range{token, 1}}},
                           .role = WeightRole::kEmbedding,
                           .columns = model.hidden_size});
  const WeightPart& part = source.parts.front();
  std::vector<float> row(model.hidden_size);
  if (part.data != nullptr) convert(part.data, part.type, row.data(), DType::kFloat32, row.size());
  return row;
}

}  // namespace

ScoreHead::ScoreHead(Builder& builder, TensorSource& tensors, const PoolingSpec& spec) {
  const ModelSpec& model = builder.model();
  const std::int64_t hidden = model.hidden_size;
  const auto read_weight = [&](const std::string& module) {
    return tensors.read_floats(module + ".weight", {1, hidden}, 1.F / hidden);
  };
  if (spec.bert) {
    const bool is_roberta = spec.bert->padding_token.has_value();
    const std::string last = is_roberta ? "classifier.out_proj" : "classifier";
    dense_ = biased_linear(builder, is_roberta ? "classifier.dense" : model.body + "pooler.dense",
                           hidden, hidden);
    weight_ = read_weight(last);
    bias_ = tensors.read_floats(last + ".bias", {1}, 0).front();
  } else if (spec.scored_tokens.empty()) {
    weight_ = read_weight("score");
  } else {
    weight_ = read_head_row(tensors, model, spec.scored_tokens.front());
    if (spec.scored_tokens.size() == 1) return;
    std::ranges::transform(weight_, read_head_row(tensors, model, spec.scored_tokens.back()),
                           weight_.begin(), std::minus());
  }
}

float ScoreHead::score(std::span<const float> row) const {
  double sum = bias_;
  for (std::size_t i = 0; i < row.size(); ++i)
    sum += weight_[i] * (dense_ != nullptr ? std::tanh(row[i]) : row[i]);
  return static_cast<float>(sum);
}

}  // namespace sailfin
