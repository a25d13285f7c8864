#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "models/builder.h"
#include "models/pooling/pooling_spec.h"
#include "ops/ops.h"

namespace sailfin {

/// The texts of one step, end to end. All arrays are on the device.
struct PackedTexts {
  std::int32_t rows = 0;
  // For each row.
  const std::int32_t* tokens = nullptr;
  const std::int32_t* positions = nullptr;
  const std::int32_t* types = nullptr;
  PackedSequences sequences;
  /// As in PoolRowsArgs.
  const std::int32_t* skipped = nullptr;
  /// The numbers from 0 to that of the sequences: their starts once each is one row.
  const std::int32_t* numbers = nullptr;
};

/// One forward pass, with its activations.
struct PackedPass {
  /// From `qkv` to `attended`.
  void attend(const PackedHeads& heads, bool is_causal) const;
  /// After the last attention, only the rows that are pooled need go on. If that is one of each
  /// text, this leaves `attended` and `residual` with those, and cuts the other matrices to fit.
  void drop_unpooled_rows();
  /// Makes one row of each text, in the memory of `target`. Texts count as that row from then on.
  Matrix pool(const Matrix& input, const Matrix& target);

  Ops& ops;
  Context context;
  PackedTexts texts;
  Pooling pooling = Pooling::kMean;
  // As wide as the model.
  Matrix residual;
  Matrix normed;
  Matrix partial;
  // As wide as BackboneShape says.
  Matrix qkv;
  Matrix attended;
  Matrix inner;
};

/// That of every layer.
struct BackboneShape {
  PackedHeads heads;
  /// Between the two GEMMs of an MLP.
  std::int64_t inner = 0;
};

/// A model's layers, from its embeddings to its last norm. As with a Sublayer, its constructor also
/// runs to size and to check it.
class Backbone {
 public:
  explicit Backbone(const BackboneShape& shape) : shape(shape) {}
  virtual ~Backbone() = default;

  /// Queues the ops. Gives `residual` or `normed`, whichever has the last hidden states.
  virtual Matrix run(PackedPass& pass) const = 0;

  const BackboneShape shape;
};

// The builder's ModelSpec::body is what the files have before the names of their modules.
std::unique_ptr<Backbone> build_bert(Builder& builder, const BertSpec& spec);
std::unique_ptr<Backbone> build_packed_decoder(Builder& builder);

const Weight* embedding_table(Builder& builder, const std::string& module, std::int64_t rows);
/// A linear layer with a bias, whose input is `columns` wide.
const Weight* biased_linear(Builder& builder, const std::string& module, std::int64_t rows,
                            std::int64_t columns);

}  // namespace sailfin
