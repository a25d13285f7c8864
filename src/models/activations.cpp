#include "models/activations.h"

#include <numeric>

#include "core/math.h"

namespace sailfin {
namespace {

// That of a Buffer.
constexpr std::size_t kAlignment = 256;
/// In values: a second half starts where kernels can load narrowed rows from.
constexpr std::int64_t kRowAlignment = 8;

}  // namespace

Activations Activations::slice(std::int64_t first_row, std::int64_t count) const {
  const auto of = [&](const Matrix& matrix) { return matrix.slice(first_row, count); };
  return {of(residual), of(normed), of(partial), of(attended), of(qkv), of(gated), of(selection)};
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

ActivationBuffers::ActivationBuffers(const ModelSpec& config, const ModelOptions& options)
    : memory_(options.device->allocate(bytes(config, options))) {
  const std::size_t size = lay_out(config, options, memory_.get());
  if (options.planner->is_asynchronous()) {
    options.stream->zero(memory_.get(), size);
  } else {
    // A CPU commits only the pages that are touched, and few steps are the largest.
    options.stream->zero(tokens.attended.data, tokens.attended.bytes());
  }
}

std::size_t ActivationBuffers::bytes(const ModelSpec& config, const ModelOptions& options) {
  return ActivationBuffers().lay_out(config, options, nullptr);
}

std::size_t ActivationBuffers::lay_out(const ModelSpec& config, const ModelOptions& options,
                                       std::byte* start) {
  std::size_t size = 0;
  const auto place = [&](DType type, std::int64_t rows, std::int64_t columns) {
    const Matrix matrix = {start == nullptr ? nullptr : start + size, type, rows, columns};
    size += round_up(matrix.bytes(), kAlignment);
    return matrix;
  };
  const DType type = options.planner->activation_type(options.type);
  const auto [rows, sequences] = options.limits;
  const Partition& partition = options.partition;
  const Shard shard(config, partition);
  static_assert(sizeof(float) == sizeof(std::int32_t), "integers take the room of floats");
  tokens = {
      .residual = place(type, rows, config.hidden_size),
      .normed = place(type, rows, config.hidden_size),
      .partial = place(type, rows, config.hidden_size),
      .attended = place(type, rows, shard.query_heads.count * config.head_dim),
      .qkv = place(type, rows, shard.qkv_heads(config.indexers() > 0) * config.head_dim),
      .gated = place(type, rows, round_up(shard.widest_mlp(), kRowAlignment)),
      .selection = place(DType::kFloat32, rows, shard.kv_heads.count * config.sparse.blocks),
  };
  const std::int64_t gathered_rows = std::int64_t{rows} * partition.dp_size;
  const bool is_gathered = partition.dp_size > 1;
  gathered = {
      .hidden = place(type, gathered_rows, is_gathered ? config.hidden_size : 0),
      .logits = place(DType::kFloat32, gathered_rows, config.moe.routing.experts.value),
      .partials = place(type, gathered_rows, is_gathered ? config.hidden_size : 0),
  };
  gathered.tokens.destinations =
      static_cast<std::int32_t*>(place(DType::kFloat32, gathered_rows, is_gathered ? 1 : 0).data);
  chosen = place(type, sequences, config.hidden_size);
  logit_share =
      place(DType::kFloat32, partition.tp_size > 1 ? sequences : 0, shard.vocabulary.count);
  logits = place(DType::kFloat32, partition.tp_rank() == 0 ? sequences : 0, config.vocab_size);
  return size;
}

}  // namespace sailfin
