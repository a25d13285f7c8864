#include "models/drafters/draft_chooser.h"

#include <utility>

namespace sailfin {
namespace {

RowBuffer small_buffer(Builder& builder, std::string_view name, std::int64_t columns,
                       std::optional<DType> type = std::nullopt) {
  return builder.buffer({.name = name, .columns = columns, .type = type, .is_for_logits = true});
}

const Weight* small_weight(Builder& builder, const std::string& module, std::int64_t rows,
                           std::int64_t columns, WeightRole role, bool has_bias = false) {
  WeightRequest request = {.name = module,
                           .modules = {{module, rows}},
                           .role = role,
                           .columns = columns,
                           .has_bias = has_bias};
  // A codebook's tensor has no ".weight" in its name.
  if (role == WeightRole::kEmbedding) request.stacked = StackedTensor{module};
  return builder.weight(request);
}

Matrix first_rows(const MicroBatch& batch, const RowBuffer& buffer, std::int64_t rows) {
  return narrowed(batch.buffers.shared[buffer.index].slice(0, rows), buffer.columns);
}

/// For a buffer of float32, which serves for tokens too.
template <typename T>
T* words_of(const MicroBatch& batch, const RowBuffer& buffer) {
  return static_cast<T*>(batch.buffers.shared[buffer.index].data);
}

}  // namespace

DraftChooser::DraftChooser(Builder& builder, const DraftChoiceSpec& spec,
                           const std::int32_t* token_offsets)
    : spec_(spec),
      token_offsets_(token_offsets),
      drafts_(small_buffer(builder, "drafts", 1, DType::kFloat32)) {
  using enum WeightRole;
  const ModelSpec& model = builder.model();
  if (const std::int64_t rank = spec.selector_rank; rank > 0) {
    predecessors_ = small_weight(builder, "candidate_selector.predecessor_codebook",
                                 model.vocab_size, rank, kEmbedding);
    successors_ = small_weight(builder, "candidate_selector.successor_codebook", model.vocab_size,
                               rank, kEmbedding);
    hidden_projection_ = small_weight(builder, "candidate_selector.hidden_projection", rank,
                                      model.hidden_size, kRouter);
    projected_ = small_buffer(builder, "projected", rank);
    candidates_ = small_buffer(builder, "candidates", spec.candidates, DType::kFloat32);
    scores_ = small_buffer(builder, "scores", spec.candidates, DType::kFloat32);
  }
  const std::int64_t rank = spec.markov_rank;
  if (rank == 0) return;
  const std::int64_t head_size = model.head_size.value_or(model.vocab_size);
  markov_w1_ = small_weight(builder, "markov_head.markov_w1", model.vocab_size, rank, kEmbedding);
  markov_w2_ = small_weight(builder, "markov_head.markov_w2", head_size, rank, kHead);
  embedded_ = small_buffer(builder, "embedded", rank);
  bias_ = small_buffer(builder, "bias", head_size, DType::kFloat32);
  if (spec.markov_gate == MarkovGate::kNone) return;
  const bool is_recurrent = spec.markov_gate == MarkovGate::kRecurrent;
  gate_input_ =
      small_buffer(builder, "gate input", model.hidden_size + (is_recurrent ? 2 : 1) * rank);
  gates_ = small_buffer(builder, "gates", (is_recurrent ? 3 : 1) * rank);
  state_ = small_buffer(builder, "markov state", rank);
  gated_ = small_buffer(builder, "gated embedding", rank);
  gate_proj_ =
      small_weight(builder, is_recurrent ? "markov_head.joint_proj" : "markov_head.gate_proj",
                   gates_.columns, gate_input_.columns, kRouter, /*has_bias=*/true);
}

DraftTable DraftChooser::choose(const MicroBatch& batch, const Matrix& logits,
                                const DraftPass& pass) const {
  auto* const drafts = words_of<std::int32_t>(batch, drafts_);
  const std::int32_t count = pass.block_rows - pass.first_row;
  if (spec_.markov_rank > 0) {
    if (logits.data != nullptr) follow_chain(batch, logits, pass, drafts);
    return {.tokens = drafts, .drafts = count, .draft_stride = pass.sequences};
  }
  if (logits.data != nullptr) select(batch, logits, pass, drafts);
  return {.tokens = drafts + pass.first_row, .drafts = count, .sequence_stride = pass.block_rows};
}

/// Gives a draft for each row.
void DraftChooser::select(const MicroBatch& batch, const Matrix& logits, const DraftPass& pass,
                          std::int32_t* drafts) const {
  TopTokensArgs top = {.logits = logits, .token_offsets = token_offsets_, .tokens = drafts};
  if (spec_.selector_rank == 0) return batch.ops.top_tokens(batch.context, top);
  top.count = spec_.candidates;
  top.tokens = words_of<std::int32_t>(batch, candidates_);
  top.scores = words_of<float>(batch, scores_);
  const Matrix projected = first_rows(batch, projected_, logits.rows);
  batch.ops.top_tokens(batch.context, top);
  batch.ops.linear(batch.context, {batch.states.normed, hidden_projection_, projected});
  batch.ops.select_drafts(batch.context, {.candidates = top,
                                          .block_rows = pass.block_rows,
                                          .first_row = pass.first_row,
                                          .anchors = pass.anchors,
                                          .hidden = projected,
                                          .predecessors = predecessors_,
                                          .successors = successors_,
                                          .drafts = drafts});
}

/// Gives the first draft of each sequence, then the second, and so on.
void DraftChooser::follow_chain(const MicroBatch& batch, const Matrix& logits,
                                const DraftPass& pass, std::int32_t* drafts) const {
  const Matrix embedded = first_rows(batch, embedded_, pass.sequences);
  const Matrix bias = first_rows(batch, bias_, pass.sequences);
  const bool is_recurrent = spec_.markov_gate == MarkovGate::kRecurrent;
  if (is_recurrent) {
    const Matrix state = first_rows(batch, state_, pass.sequences);
    batch.context.stream->zero(state.data, state.bytes());
  }
  const std::int32_t* before = pass.anchors;
  // A state also takes in the anchor's row, though that may give no draft.
  for (int row = is_recurrent ? 0 : pass.first_row; row < pass.block_rows; ++row) {
    const auto row_of = [&](const Matrix& all) {
      return ColumnSlice::of_blocks(all, pass.block_rows, row);
    };
    batch.ops.embed(batch.context, {.tokens = before, .table = markov_w1_, .output = embedded});
    const Matrix gated = gate(batch, embedded, row_of(batch.states.normed));
    if (row < pass.first_row) continue;
    batch.ops.linear(batch.context, {gated, markov_w2_, bias});
    batch.ops.top_tokens(batch.context, {.logits = row_of(logits),
                                         .bias = bias,
                                         .token_offsets = token_offsets_,
                                         .tokens = drafts});
    before = std::exchange(drafts, drafts + pass.sequences);
  }
}

Matrix DraftChooser::gate(const MicroBatch& batch, const Matrix& embedded,
                          const ColumnSlice& hidden) const {
  if (spec_.markov_gate == MarkovGate::kNone) return embedded;
  const auto rows_of = [&](const RowBuffer& buffer) {
    return first_rows(batch, buffer, embedded.rows);
  };
  const bool is_recurrent = spec_.markov_gate == MarkovGate::kRecurrent;
  const GateMarkovArgs args = {rows_of(gates_), is_recurrent ? rows_of(state_) : embedded,
                               rows_of(gated_)};
  JoinRowsArgs join = {rows_of(gate_input_)};
  join.add(is_recurrent ? args.state : hidden);
  join.add(embedded);
  if (is_recurrent) join.add(hidden);
  batch.ops.join_rows(batch.context, join);
  batch.ops.linear(batch.context, {join.output, gate_proj_, args.gates});
  batch.ops.gate_markov(batch.context, args);
  return args.output;
}

}  // namespace sailfin
