#include "models/drafters/mtp.h"

#include <utility>

#include "models/sublayer.h"

namespace sailfin {
namespace {

/// The decoder gives it the normed embedding, and it replaces the residual.
class MtpInput final : public Sublayer {
 public:
  MtpInput(Builder& builder, const MtpNames& names, std::int64_t hidden, const NormSpec& norm)
      : Sublayer(builder.norm(names.embedding_norm, hidden, norm)),
        hidden_norm_(builder.norm(names.hidden_norm, hidden, norm)),
        projection_(builder.weight({.name = names.projection,
                                    .modules = {{names.projection, hidden}},
                                    .columns = 2 * hidden})),
        pair_(builder.buffer({"joined", 2 * hidden})) {}

  SublayerInput input() const override { return {}; }

  void add_stages(Stages& stages) const override {
    stages.add([this](MicroBatch& batch) {
      JoinRowsArgs pair = {batch.rows_of(pair_)};
      pair.add(batch.input.matrix());
      pair.add(batch.features, hidden_norm_);
      batch.ops.join_rows(batch.context, pair);
      batch.ops.linear(batch.context, {pair.output, projection_, batch.states.residual});
      batch.output = {};
    });
  }

 private:
  RmsNorm hidden_norm_;
  const Weight* projection_;
  RowBuffer pair_;
};

struct MtpInputSpec {
  MtpNames names;

  static std::optional<std::string> obstacle(const Partition& /*partition*/) {
    return std::nullopt;
  }
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& /*layer*/) const {
    return std::make_unique<MtpInput>(builder, names, builder.model().hidden_size,
                                      builder.model().norm);
  }
};

}  // namespace

std::shared_ptr<const DraftModelSpec> describe_mtp(const ModelSpec& target, LayerSpec layer,
                                                   const MtpNames& names) {
  layer.insert(layer.begin(), MtpInputSpec{names});
  return std::make_shared<DraftModelSpec>(
      DraftModelSpec{.model = {.architecture = "MTP",
                               .vocab_size = target.vocab_size,
                               .hidden_size = target.hidden_size,
                               .max_length = target.max_length,
                               .layers = {std::move(layer)},
                               .norm = target.norm,
                               .borrows_embeddings = true,
                               .borrows_head = true,
                               .first_layer_module = names.layer,
                               .final_norm_module = names.final_norm,
                               .shares_files = true},
                     .taps = {static_cast<std::int32_t>(target.layers.size())},
                     .feeds_back_normed = true});
}

}  // namespace sailfin
