#include "models/vision/image_merger.h"

#include <algorithm>

#include "models/layers/attention.h"
#include "models/vision/vision_spec.h"

namespace sailfin {
namespace {

void put_features(const MicroBatch& batch, const Matrix& features, bool adds,
                  const Matrix& output) {
  const ImageRows& images = batch.args.images;
  if (images.count == 0) return;
  batch.ops.put_rows(batch.context, {.input = features,
                                     .sources = images.feature_rows,
                                     .targets = images.rows,
                                     .count = images.count,
                                     .first_target = batch.first_row,
                                     .adds = adds,
                                     .output = output});
}

}  // namespace

ImageMerger::ImageMerger(Builder& builder) {
  const auto& sections = builder.model().vision->rope_sections;
  if (!sections) return;
  const AttentionSpec& attention = *builder.model().find<AttentionSpec>();
  // Its spare rows are the only part of a model's parameters that a step writes.
  auto* const table = const_cast<float*>(builder.rotations(attention.rope, attention.head_dim));
  axes_ = {.rotations = {.data = table,
                         .columns =
                             attention.rope.width > 0 ? attention.rope.width : attention.head_dim},
           .first_spare = builder.options().max_length};
  std::ranges::copy(*sections, axes_.sections);
}

void ImageMerger::place_rotations(const MicroBatch& batch) const {
  const ImageRows& images = batch.args.images;
  if (images.axes_count == 0 || &batch.part != batch.args.parts.data()) return;
  MixAxesArgs args = axes_;
  args.entries = images.axes;
  args.count = images.axes_count;
  args.rope_positions = batch.args.rope_positions;
  batch.ops.mix_axes(batch.context, args);
}

void ImageMerger::replace_embeddings(const MicroBatch& batch, const Matrix& embeddings) const {
  const std::span planes = batch.args.images.features;
  put_features(batch, planes.empty() ? Matrix() : planes.front(), /*adds=*/false, embeddings);
}

void ImageMerger::add_features(const MicroBatch& batch, std::int32_t layer) const {
  const std::span planes = batch.args.images.features;
  if (layer >= std::ssize(planes)) return;
  // Only a lone rank may leave the sum of its experts pending.
  put_features(batch, planes[layer], /*adds=*/true,
               batch.groups.tp_group == nullptr ? batch.states.residual : batch.output.matrix());
}

}  // namespace sailfin
