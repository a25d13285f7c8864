#include "models/activations.h"

#include "core/math.h"

namespace sailfin {
namespace {

// That of a Buffer.
constexpr std::size_t kAlignment = 256;

}  // namespace

Activations Activations::first_rows(std::int64_t count) const {
  return {residual.slice(0, count),     normed.slice(0, count),   partial.slice(0, count),
          qkv.slice(0, count),          attended.slice(0, count), gated.slice(0, count),
          router_logits.slice(0, count)};
}

ActivationBuffers::ActivationBuffers(const ModelConfig& config, const ModelOptions& options)
    : memory_(options.device->allocate(bytes(config, options))) {
  options.stream->zero(memory_.get(), lay_out(config, options, memory_.get()));
}

std::size_t ActivationBuffers::bytes(const ModelConfig& config, const ModelOptions& options) {
  return ActivationBuffers().lay_out(config, options, nullptr);
}

std::size_t ActivationBuffers::lay_out(const ModelConfig& config, const ModelOptions& options,
                                       std::byte* start) {
  std::size_t size = 0;
  const auto place = [&](DType type, std::int64_t rows, std::int64_t columns) {
    const Matrix matrix = {start == nullptr ? nullptr : start + size, type, rows, columns};
    size += round_up(matrix.bytes(), kAlignment);
    return matrix;
  };
  const DType type = options.device->activation_type(options.type);
  const auto [rows, sequences] = options.limits;
  tokens = {
      .residual = place(type, rows, config.hidden_size),
      .normed = place(type, rows, config.hidden_size),
      .partial = place(type, rows, config.hidden_size),
      .qkv = place(type, rows, config.query_width() + 2 * config.kv_width()),
      .attended = place(type, rows, config.query_width()),
      .gated = place(type, rows, config.mlp_width()),
      .router_logits = place(DType::kFloat32, rows, config.moe.routing.experts.value),
  };
  chosen = place(type, sequences, config.hidden_size);
  logits = place(DType::kFloat32, sequences, config.vocab_size);
  return size;
}

}  // namespace sailfin
