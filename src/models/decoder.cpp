#include "models/decoder.h"

#include "core/error.h"

namespace sailfin {
namespace {

Stage copy_taps(std::int32_t layer, Matrix HiddenStates::* tapped) {
  return [=](MicroBatch& batch) {
    const Matrix& states = batch.states.*tapped;
    for (const Tap& tap : batch.args.taps) {
      if (tap.layer != layer) continue;
      batch.ops.gather_rows(
          batch.context,
          {.input = states, .output = tap.output.slice(batch.first_row, states.rows)});
    }
  };
}

}  // namespace

Decoder::Decoder(Builder& builder) : partition_(builder.partition()), vocabulary_(builder) {
  const ModelSpec& model = builder.model();
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
    layer_starts_.push_back(sublayers_.size());
    for (const SublayerSpec& sublayer : model.layers[layer]) {
      sublayers_.push_back(sublayer.build(builder, model.layer_module(layer)));
      residual_.plan_for(builder, *sublayers_.back());
    }
  }
  cache_scales_ = builder.scales_of_caches();
  if (model.embedding_size) embedded_ = builder.buffer({"embedded", *model.embedding_size});
  norm_ = builder.norm(model.final_norm_module.value_or(model.body + "norm"), model.hidden_size,
                       model.norm);
  if (model.vision) images_.emplace(builder);
  if (model.draft_choice) {
    draft_chooser_.emplace(builder, *model.draft_choice, vocabulary_.token_offsets());
  }
}

Stages Decoder::stages() const {
  Stages stages;
  stages.add([this](MicroBatch& batch) { embed(batch); });
  std::int32_t layer = 0;
  for (std::size_t index = 0; index < sublayers_.size(); ++index) {
    const Sublayer& sublayer = *sublayers_[index];
    const Sublayer* const before = index == 0 ? nullptr : sublayers_[index - 1].get();
    const bool starts_layer = layer < std::ssize(layer_starts_) && layer_starts_[layer] == index;
    if (images_ && starts_layer && layer > 0)
      stages.add([this, layer](MicroBatch& batch) { images_->add_features(batch, layer); });
    if (before != nullptr || !embedded_)
      residual_.add_stages(stages, before, sublayer.norm, sublayer.input());
    if (starts_layer) stages.add(copy_taps(layer++, &HiddenStates::residual));
    sublayer.add_stages(stages);
  }
  residual_.add_stages(stages, sublayers_.back().get(), norm_, {});
  for (const Stage& stage : stages.after_norm) stages.add(stage);
  stages.add(copy_taps(layer, &HiddenStates::normed));
  if (stages.mixing_end == 0) fail("no layer of the model lets a token see those before it");
  stages.list.emplace(
      stages.list.begin() + stages.mixing_end,
      [this, spare = stages.mixing_spare](MicroBatch& batch) { keep_rows(batch, spare); });
  return stages;
}

void Decoder::embed(MicroBatch& batch) const {
  const HiddenStates& states = batch.states;
  if (partition_.tp_size > 1)
    batch.context.stream->zero(states.residual.data, states.residual.bytes());
  if (embedded_) {
    batch.input = batch.rows_of(*embedded_);
    return vocabulary_.embed(batch, batch.input.matrix());
  }
  const Matrix& embeddings = partition_.tp_size == 1 ? states.residual : states.partial;
  if (images_) images_->place_rotations(batch);
  vocabulary_.embed(batch, embeddings);
  if (images_) images_->replace_embeddings(batch, embeddings);
  if (partition_.tp_size > 1) batch.output = embeddings;
}

/// Moves the kept rows to where the rest of the model reads them, by way of buffers that are free.
/// A second half may put them in the memory of the first, which has dropped its own rows by then.
void Decoder::keep_rows(MicroBatch& batch, const RowBuffer& spare) const {
  const std::vector<std::int32_t>& kept_by_dp_rank = batch.part.shape.kept;
  if (kept_by_dp_rank.empty()) return;
  const std::int32_t count = kept_by_dp_rank[partition_.dp_rank()];
  batch.mixed = batch.gather_kept(
      batch.mixed, narrowed(batch.rows_of(spare), batch.mixed.columns).slice(0, count));
  batch.states = {.residual = batch.gather_kept(
                      batch.states.residual, batch.buffers.chosen.slice(batch.first_kept, count)),
                  .normed = batch.buffers.states.normed.slice(batch.first_kept, count),
                  .partial = batch.states.partial.slice(0, count)};
  batch.gathered = batch.gathered.slice(0, kept_by_dp_rank, partition_.dp_rank());
  batch.cache_slots = nullptr;
  batch.has_dropped_rows = true;
}

}  // namespace sailfin
