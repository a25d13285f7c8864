#include "models/drafters/dflash_layers.h"

#include <fmt/core.h>

#include <utility>

namespace sailfin {
namespace {

/// A second copy of k and v, which spares the target's rows their queries.
WeightRequest without_queries(const AttentionParts& parts) {
  WeightRequest kv = parts.qkv;
  kv.name = parts.module + ".kv_proj";
  kv.modules.erase(kv.modules.begin());
  return kv;
}

class BlockAttention final : public Attention {
 public:
  BlockAttention(Builder& builder, const std::string& layer, const BlockAttentionSpec& spec,
                 const AttentionParts& parts)
      : Attention(builder, layer, spec, parts),
        hidden_norm_(builder.norm("hidden_norm", builder.model().hidden_size, spec.norm)),
        kv_proj_(builder.weight(without_queries(parts))),
        kv_(builder.buffer({"qkv", without_queries(parts).kept_rows()})) {
    if (spec.projection) projection_.emplace(builder, *spec.projection);
  }

  void add_stages(Stages& stages) const override {
    stages.for_taps.emplace_back([this](MicroBatch& batch) { cache_features(batch); });
    Attention::add_stages(stages);
  }

 private:
  void cache_features(MicroBatch& batch) const {
    if (projection_) projection_->run(batch);
    if (projection_ || batch.input.format() != kv_proj_->input_format()) {
      batch.input = {batch.states.normed, kv_proj_->input_format()};
      batch.ops.add_norm(batch.context, {{}, batch.features, hidden_norm_, batch.input});
    }
    RopeCacheArgs rope = rope_cache_args(batch, batch.rows_of(kv_));
    rope.shape.query_heads = 0;
    batch.ops.linear(batch.context, {batch.input, kv_proj_, rope.qkv});
    batch.ops.rope_cache(batch.context, rope);
  }

  RmsNorm hidden_norm_;
  const Weight* kv_proj_;
  RowBuffer kv_;
  std::optional<TapProjection> projection_;
};

class Convolved final : public Sublayer {
 public:
  Convolved(Builder& builder, const std::string& module, const ConvolutionSpec& spec,
            std::unique_ptr<Sublayer> inner)
      : Sublayer(inner->norm), spec_(spec), inner_(std::move(inner)) {
    const std::int64_t hidden = builder.model().hidden_size;
    const std::int64_t deltas = std::int64_t{kSides} * spec.taps * (hidden / spec.group_size);
    const std::string projection = module + ".kernel_projection";
    base_kernel_ = builder.floats({module + ".base_kernel", {kSides, spec.taps, hidden}});
    kernel_projection_ = builder.weight({.name = projection,
                                         .modules = {{projection, deltas}},
                                         .role = WeightRole::kRouter,
                                         .columns = hidden});
    deltas_ = builder.buffer({"deltas", deltas});
    filtered_ = builder.buffer({"filtered", hidden});
  }

  SublayerInput input() const override { return {}; }

  void add_stages(Stages& stages) const override {
    stages.add([this](MicroBatch& batch) {
      batch.ops.linear(batch.context, {batch.input, kernel_projection_, batch.rows_of(deltas_)});
      batch.input = filter(batch, /*side=*/0, batch.input.matrix());
    });
    inner_->add_stages(stages);
    // The filter is linear, so each TP rank applies it to its own term.
    stages.add([this](MicroBatch& batch) {
      batch.output = filter(batch, /*side=*/1, batch.output.matrix());
    });
  }

 private:
  static constexpr int kSides = 2;

  Matrix filter(const MicroBatch& batch, std::int64_t side, const Matrix& input) const {
    const std::int64_t side_deltas = deltas_.columns / kSides;
    const Matrix output = batch.rows_of(filtered_);
    batch.ops.convolve_blocks(batch.context,
                              {.input = input,
                               .block_rows = batch.part.step().decode_rows,
                               .taps = spec_.taps,
                               .group_size = spec_.group_size,
                               .base = base_kernel_ + side * spec_.taps * input.columns,
                               .deltas = {batch.rows_of(deltas_), side * side_deltas, side_deltas},
                               .output = output});
    return output;
  }

  ConvolutionSpec spec_;
  std::unique_ptr<Sublayer> inner_;
  const float* base_kernel_;
  const Weight* kernel_projection_;
  RowBuffer deltas_;
  RowBuffer filtered_;
};

}  // namespace

std::unique_ptr<Sublayer> BlockAttentionSpec::build(Builder& builder,
                                                    const std::string& layer) const {
  AttentionParts parts(builder, layer, *this);
  parts.shape.sees_whole_span = sees_whole_span;
  return std::make_unique<BlockAttention>(builder, layer, *this, parts);
}

std::unique_ptr<Sublayer> ConvolvedSpec::build(Builder& builder, const std::string& layer) const {
  return std::make_unique<Convolved>(builder, fmt::format("{}.{}", layer, module), convolution,
                                     inner.build(builder, layer));
}

}  // namespace sailfin
