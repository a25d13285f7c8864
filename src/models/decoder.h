#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "models/layers/attention.h"
#include "models/layers/vocabulary.h"

namespace sailfin {

struct DecoderWeights {
  DecoderWeights(Loader& loader, const ModelSpec& config, const Shard& shard);

  Vocabulary vocabulary;
  std::vector<DecoderLayer> layers;
  RmsNorm norm;
};

/// The weights of a decoder-only transformer, and the stages that take tokens to the final norm.
class Decoder {
 public:
  /// `buffers` must outlive the decoder.
  Decoder(Loader& loader, const ModelSpec& config, const Shard& shard,
          const std::vector<AttentionShape>& shapes, const ActivationBuffers& buffers);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  static std::string layer_module(std::size_t layer);

  const Vocabulary& vocabulary() const { return weights_.vocabulary; }
  const std::vector<DecoderLayer>& layers() const { return weights_.layers; }

  std::span<const Stage> stages() const { return stages_; }
  /// Those that a step needs if it wants no logits.
  std::span<const Stage> stages_that_fill_the_cache() const {
    return stages().first(last_attention_ + 1);
  }

 private:
  void add_embedding();
  void add_layer(std::size_t index, const AttentionShape& shape, std::size_t plan);
  /// Ends a sublayer, and gives the next its input.
  void add_norm(const RmsNorm& norm, const SublayerInput& input);
  void keep_rows(MicroBatch& batch) const;

  Partition partition_;
  const ActivationBuffers& buffers_;
  DecoderWeights weights_;
  std::vector<Stage> stages_;
  std::size_t last_attention_ = 0;
};

}  // namespace sailfin
