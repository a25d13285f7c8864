#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/model_config.h"
#include "checkpoint/tensor_source.h"
#include "ops/ops.h"

// From a folder to a model:
//
//   Config file = read_config(folder, hf_overrides);
//   ModelConfig config = describe_model(file);
//   GenerationConfig generation = read_generation_config(folder, file, config.vocab_size);
//   auto tensors = open_tensor_source(folder, load_format, read_format(folder, file));
//   Model model(config, *tensors, {.device = ..., .stream = ..., ...});

namespace sailfin {

/// Finds the family that config.json names, and reads the file as that family does.
/// Throws Error for a model that cannot be served as it is meant.
ModelConfig describe_model(const Config& config);

struct ModelOptions {
  /// Must outlive the model.
  Device* device = nullptr;
  /// Used while loading only.
  Stream* stream = nullptr;
  /// The type of the weights and of the cache, unless they are quantized.
  DType type = DType::kFloat32;
  bool has_fp8_cache = false;
  StepLimits limits;
  std::int32_t page_size = 0;
  /// Every position is below this.
  std::int32_t max_length = 0;
};

/// The keys and values of one token in all layers.
std::size_t cache_bytes_per_token(const ModelConfig& config, DType type);

/// As Model::attention_shapes(). Throws Error if the back end does not support them.
std::vector<AttentionShape> attention_shapes(const ModelConfig& config,
                                             const ModelOptions& options);

// Together they are the device memory that a Model and its workspace take, give or take the back
// end's padding. Only the second depends on the limits.
std::size_t weight_bytes(const ModelConfig& config, const TensorSource& tensors,
                         const ModelOptions& options);
std::size_t step_bytes(const ModelConfig& config, const ModelOptions& options);

/// What a forward pass reads and writes. The spans are on the host, and point to the device.
struct ForwardArgs {
  Step step;
  /// One for each of Model::attention_shapes(), as AttentionArgs::plan.
  std::span<const std::byte* const> plans;
  /// One for each layer.
  std::span<const LayerCache> caches;
  /// As SamplerState::last_tokens.
  const std::int32_t* last_tokens = nullptr;
  /// On the device: the only rows whose logits will be wanted, at most `limits.sequences`. They
  /// become the first rows of the result, and the others skip most of the last layer.
  std::optional<std::span<const std::int32_t>> kept_rows;
};

/// A model's weights and activation buffers on a device.
///
/// forward() and logits() only queue ops. They neither allocate nor wait, so a graph can capture
/// them. Calls share the buffers, and so must all go to one stream.
class Model {
 public:
  /// Asks the back end whether it supports the model, loads it, and waits for the stream.
  /// `tensors` may go away afterwards. Throws Error.
  Model(const ModelConfig& config, TensorSource& tensors, const ModelOptions& options);
  ~Model();
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const ModelConfig& config() const;
  /// The distinct shapes among the layers, which differ in their windows alone.
  const std::vector<AttentionShape>& attention_shapes() const;
  WorkspaceNeeds workspace_needs() const;
  /// For that layer's LayerCache.
  const CacheScales& cache_scales(std::size_t layer) const;

  /// Runs all layers and the final norm on at most `limits.rows` rows, and fills the cache.
  void forward(const Context& context, const ForwardArgs& args);

  /// The float32 logits of `count` rows of the latest forward pass, at most `limits.sequences`.
  /// `rows` is on the device; null means the first `count` rows, and saves the gather.
  /// It may be called several times for one pass. Every call writes the same buffer.
  Matrix logits(const Context& context, const std::int32_t* rows, std::int32_t count);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace sailfin
