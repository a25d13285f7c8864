#include "models/pooling/pooling_model.h"

#include <numeric>
#include <string>

#include "models/layers/vocabulary.h"

namespace sailfin {
namespace {

/// A model that was saved without a head has no prefix. The heads that are not served go unread.
ModelSpec as_saved(const PoolingSpec& spec, const TensorSource& tensors) {
  ModelSpec model = spec.model;
  if (spec.bert) model.body = spec.bert->padding_token ? "roberta." : "bert.";
  if (tensors.holds(spec.bert ? "embeddings" : "embed_tokens")) model.body.clear();
  model.unused_modules = {kHeadModule, "cls", "score", "classifier", model.body + "pooler"};
  return model;
}

std::unique_ptr<Backbone> build_backbone(Builder& builder, const PoolingSpec& spec) {
  return spec.bert ? build_bert(builder, *spec.bert) : build_packed_decoder(builder);
}

/// As PoolingModel::buffers_, without their memory.
std::vector<Matrix> list_buffers(const PoolingSpec& spec, const BackboneShape& shape,
                                 const ModelOptions& options) {
  const auto [query_heads, kv_heads, head_dim] = shape.heads;
  const std::int64_t hidden = spec.model.hidden_size;
  const std::int64_t attended = std::int64_t{query_heads} * head_dim;
  std::vector<Matrix> buffers;
  for (const std::int64_t width :
       {hidden, hidden, hidden, attended + 2L * kv_heads * head_dim, attended, shape.inner}) {
    buffers.push_back(
        {nullptr, options.planner->activation_type(options.type), options.limits.rows, width});
  }
  buffers.push_back({nullptr, DType::kFloat32, options.limits.sequences, hidden});
  return buffers;
}

/// There are no logits.
WorkspaceNeeds workspace_needs(const Builder& builder) {
  WorkspaceNeeds needs = builder.needs().workspace;
  needs.vocab_size = 0;
  return needs;
}

class WeightCounter final : public Builder {
 public:
  WeightCounter(const ModelSpec& model, const ModelOptions& options, const TensorSource& tensors)
      : Builder(model, options, &tensors), tensors_(tensors) {}

  std::size_t bytes() const { return bytes_; }

 private:
  const Weight* load_weight(const WeightRequest& request) override {
    bytes_ += checked_weight_bytes(request, tensors_, options());
    return nullptr;
  }

  const TensorSource& tensors_;
  std::size_t bytes_ = 0;
};

}  // namespace

PoolingFootprint check_pooling_model(const PoolingSpec& spec, TensorSource& tensors,
                                     const ModelOptions& options) {
  const ModelSpec model = as_saved(spec, tensors);
  WeightCounter counter(model, options, tensors);
  const BackboneShape shape = build_backbone(counter, spec)->shape;
  options.planner->check_packed_support(options.type, shape.heads);
  std::size_t step_bytes = options.planner->workspace_bytes(workspace_needs(counter));
  for (const Matrix& buffer : list_buffers(spec, shape, options)) step_bytes += buffer.bytes();
  for (const RopeTableNeed& table : counter.needs().rope_tables)
    step_bytes += table.bytes(options.max_length);

  Parameters none;
  Loader checker(model, options, tensors, none);
  build_backbone(checker, spec);
  if (spec.scores()) static_cast<void>(ScoreHead(checker, tensors, spec));
  checker.finish();
  return {counter.bytes(), step_bytes};
}

PoolingModel::PoolingModel(const PoolingSpec& spec, TensorSource& tensors,
                           const ModelOptions& options)
    : ops_(options.device->ops()),
      pooling_(spec.pooling),
      padding_token_(spec.bert ? spec.bert->padding_token : std::nullopt) {
  const ModelSpec model = as_saved(spec, tensors);
  Loader loader(model, options, tensors, parameters_);
  backbone_ = build_backbone(loader, spec);
  if (spec.scores()) head_.emplace(loader, tensors, spec);
  loader.finish();
  workspace_ = ops_.create_workspace(workspace_needs(loader));
  buffers_ = list_buffers(spec, backbone_->shape, options);
  for (Matrix& buffer : buffers_)
    buffer.data = memory_.emplace_back(options.device->allocate(buffer.bytes())).get();
}

void PoolingModel::number(std::span<const std::int32_t> tokens, std::int32_t* positions) const {
  if (!padding_token_) return std::iota(positions, positions + tokens.size(), 0);
  std::int32_t last = *padding_token_;
  for (const std::int32_t token : tokens) *positions++ = token == *padding_token_ ? token : ++last;
}

Matrix PoolingModel::forward(Stream& stream, const PackedTexts& texts) {
  const auto buffer = [&](std::size_t index) { return buffers_[index].slice(0, texts.rows); };
  PackedPass pass = {.ops = ops_,
                     .context = {.stream = &stream, .workspace = workspace_.get()},
                     .texts = texts,
                     .pooling = pooling_,
                     .residual = buffer(0),
                     .normed = buffer(1),
                     .partial = buffer(2),
                     .qkv = buffer(3),
                     .attended = buffer(4),
                     .inner = buffer(5)};
  Matrix hidden = backbone_->run(pass);
  if (const Weight* dense = head_ ? head_->dense() : nullptr) {
    const Matrix pooled = pass.pool(hidden, pass.partial);
    hidden.rows = pooled.rows;
    ops_.linear(pass.context, {pooled, dense, hidden});
  }
  return pass.pool(hidden, buffers_.back());
}

}  // namespace sailfin
