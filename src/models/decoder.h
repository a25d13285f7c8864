#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "models/drafters/draft_chooser.h"
#include "models/layers/vocabulary.h"
#include "models/residual.h"
#include "models/sublayer.h"
#include "models/vision/image_merger.h"

namespace sailfin {

/// One rank's share of a decoder-only model.
class Decoder {
 public:
  /// Asks the builder for all that its model needs.
  explicit Decoder(Builder& builder);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  const std::vector<CacheScales>& cache_scales() const { return cache_scales_; }
  /// Only a drafter has one.
  const DraftChooser& draft_chooser() const { return draft_chooser_.value(); }

  /// Those that take tokens to the final norm. The decoder must be loaded, and outlive them. A step
  /// that wants no logits may stop at Stages::mixing_end.
  Stages stages() const;

 private:
  void embed(MicroBatch& batch) const;
  void keep_rows(MicroBatch& batch, const RowBuffer& spare) const;

  Partition partition_;
  Vocabulary vocabulary_;
  std::vector<std::unique_ptr<Sublayer>> sublayers_;
  /// Among the sublayers.
  std::vector<std::size_t> layer_starts_;
  Residual residual_;
  RmsNorm norm_;
  std::vector<CacheScales> cache_scales_;
  /// For a model with a ModelSpec::embedding_size.
  std::optional<RowBuffer> embedded_;
  std::optional<DraftChooser> draft_chooser_;
  std::optional<ImageMerger> images_;
};

}  // namespace sailfin
