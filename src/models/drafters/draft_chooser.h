#pragma once

#include "models/builder.h"
#include "models/micro_batch.h"

namespace sailfin {

/// Turns the logits of a drafter's pass into drafts, as its DraftChoiceSpec says.
class DraftChooser {
 public:
  /// `token_offsets` are as in TopTokensArgs.
  DraftChooser(Builder& builder, const DraftChoiceSpec& spec, const std::int32_t* token_offsets);

  /// `batch` has made the pass. Without logits it only says where the drafts would be.
  DraftTable choose(const MicroBatch& batch, const Matrix& logits, const DraftPass& pass) const;

 private:
  void select(const MicroBatch& batch, const Matrix& logits, const DraftPass& pass,
              std::int32_t* drafts) const;
  void follow_chain(const MicroBatch& batch, const Matrix& logits, const DraftPass& pass,
                    std::int32_t* drafts) const;
  /// What markov_w2 reads, from the embeddings of the tokens before.
  Matrix gate(const MicroBatch& batch, const Matrix& embedded, const ColumnSlice& hidden) const;

  DraftChoiceSpec spec_;
  const std::int32_t* token_offsets_;
  RowBuffer drafts_;

  // DFlash2
  const Weight* predecessors_ = nullptr;
  const Weight* successors_ = nullptr;
  const Weight* hidden_projection_ = nullptr;
  RowBuffer projected_;
  RowBuffer candidates_;
  RowBuffer scores_;

  // DSpark
  const Weight* markov_w1_ = nullptr;
  const Weight* markov_w2_ = nullptr;
  const Weight* gate_proj_ = nullptr;
  RowBuffer embedded_;
  RowBuffer bias_;
  RowBuffer gate_input_;
  RowBuffer gates_;
  RowBuffer state_;
  RowBuffer gated_;
};

}  // namespace sailfin
