#include "models/activations.h"

#include <numeric>

#include "core/math.h"
#include "models/builder.h"
#include "ops/carver.h"

namespace sailfin {
namespace {

/// In values: a second half starts where kernels can load narrowed rows from.
constexpr std::int64_t kRowAlignment = 8;

}  // namespace

HiddenStates HiddenStates::slice(std::int64_t first_row, std::int64_t count) const {
  const auto of = [&](const Matrix& matrix) { return matrix.slice(first_row, count); };
  return {of(residual), of(normed), of(partial)};
}

GatheredTokens GatheredTokens::slice(std::int64_t first_row, std::span<const std::int32_t> rows,
                                     int dp_rank) const {
  const auto rows_before = [&](std::size_t end) {
    return std::accumulate(rows.begin(), rows.begin() + end, std::int64_t{0});
  };
  const std::int64_t count = rows_before(rows.size());
  return {.hidden = hidden.slice(first_row, count),
          .logits = logits.slice(first_row, count),
          .partials = partials.slice(first_row, count),
          .tokens = {rows, rows.size() > 1 ? tokens.destinations + first_row : nullptr},
          .own = {rows_before(dp_rank), rows[dp_rank]}};
}

ActivationBuffers::ActivationBuffers(const ModelNeeds& needs, const ModelOptions& options)
    : memory_(options.device->allocate(bytes(needs, options))) {
  const std::size_t size = lay_out(needs, options, memory_.get());
  if (options.planner->is_asynchronous()) {
    options.stream->zero(memory_.get(), size);
    return;
  }
  // A CPU commits only the pages that are touched, and few steps are the largest.
  for (std::size_t i = 0; i < shared.size(); ++i) {
    if (needs.buffers[i].starts_as_zeros) options.stream->zero(shared[i].data, shared[i].bytes());
  }
}

std::size_t ActivationBuffers::bytes(const ModelNeeds& needs, const ModelOptions& options) {
  return ActivationBuffers().lay_out(needs, options, nullptr);
}

std::size_t ActivationBuffers::lay_out(const ModelNeeds& needs, const ModelOptions& options,
                                       std::byte* start) {
  Carver carver(start);
  const DType type = options.planner->activation_type(options.type);
  const auto [rows, sequences] = options.limits;
  const Partition& partition = options.partition;
  const std::int64_t hidden = needs.workspace.layers.hidden;
  const std::int64_t vocab_size = needs.workspace.vocab_size;
  states = {carver.matrix(type, rows, hidden), carver.matrix(type, rows, hidden),
            carver.matrix(type, rows, hidden)};
  for (const BufferNeed& need : needs.buffers) {
    shared.push_back(carver.matrix(need.type.value_or(type), need.is_for_logits ? sequences : rows,
                                   round_up(need.columns, kRowAlignment)));
  }
  const std::int64_t gathered_rows = std::int64_t{rows} * partition.dp_size;
  const bool is_gathered = partition.dp_size > 1;
  gathered = {
      .hidden = carver.matrix(type, gathered_rows, is_gathered ? hidden : 0),
      .logits = carver.matrix(DType::kFloat32, gathered_rows, needs.workspace.moe.experts.value),
      .partials = carver.matrix(type, gathered_rows, is_gathered ? hidden : 0),
  };
  gathered.tokens.destinations = carver.array<std::int32_t>(is_gathered ? gathered_rows : 0);
  chosen = carver.matrix(type, sequences, hidden);
  logit_share = carver.matrix(DType::kFloat32, partition.tp_size > 1 ? sequences : 0,
                              partition.share(vocab_size).count);
  logits = carver.matrix(DType::kFloat32, partition.tp_rank() == 0 ? sequences : 0, vocab_size);
  return carver.size();
}

}  // namespace sailfin
