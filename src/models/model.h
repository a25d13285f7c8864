#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "checkpoint/config/config.h"
#include "checkpoint/tensors/tensor_source.h"
#include "models/forward.h"
#include "models/lora/lora_layout.h"
#include "models/model_spec.h"
#include "models/partition.h"

// From a folder to a model:
//
//   Config file = read_config(folder, hf_overrides);
//   ModelSpec spec = describe_model(file);
//   GenerationConfig generation = read_generation_config(folder, file, spec.vocab_size);
//   auto tensors = open_tensor_source(folder, load_format, read_format(folder, file));
//   Model model(spec, *tensors, {.planner = ..., .device = ..., .stream = ..., ...});

namespace sailfin {

struct LoraPiece;

/// Finds the family that config.json names, and reads the file as that family does.
/// Throws Error for a model that cannot be served as it is meant.
ModelSpec describe_model(const Config& config);
/// Gives that model its VisionSpec, or else a note if the config has a tower that cannot be served.
/// `overrides` are as in read_processor_config(). Throws Error.
void describe_vision(const std::filesystem::path& folder, const Config& config,
                     std::string_view overrides, ModelSpec& model);

struct ModelOptions {
  const Planner* planner = nullptr;
  /// Must outlive the model. Sizing and checking need none.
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
  /// As in DeltaNetShape.
  std::int32_t undo_rows = 1;
  Partition partition;
  /// Whether steps may come in halves.
  bool overlaps = false;
  LoraLimits lora;
  // Those of the target, for a drafter that borrows them.
  const Weight* embeddings = nullptr;
  const Weight* head = nullptr;
  std::vector<CacheScales> cache_scales;

  DType cache_type() const { return has_fp8_cache ? DType::kFloat8 : type; }
};

/// What one rank keeps in the cache, for each sublayer that keeps anything.
std::vector<CacheNeed> cache_needs(const ModelSpec& model, const ModelOptions& options);

/// As Model::attention_shapes(). Throws Error if the back end does not support them.
std::vector<AttentionShape> attention_shapes(const ModelSpec& model, const ModelOptions& options);

/// One rank's matrices, by what reads them.
struct WeightCensus {
  struct Part {
    double values = 0;
    std::size_t bytes = 0;
  };

  /// Every row of a step is multiplied with these.
  Part dense;
  Part experts;
  /// Unless they are the head too.
  Part embeddings;

  std::size_t bytes() const { return dense.bytes + experts.bytes + embeddings.bytes; }
};

// Together they are the device memory that a Model and its workspace take, give or take the back
// end's padding. Only the second depends on the limits. Both throw Error for what the back end has
// no kernels for.
WeightCensus count_weights(const ModelSpec& model, const TensorSource& tensors,
                           const ModelOptions& options);
std::size_t step_bytes(const ModelSpec& model, const ModelOptions& options);

/// What this rank keeps of one weight. Throws Error if the back end has no kernels for it.
std::size_t checked_weight_bytes(const WeightRequest& request, const TensorSource& tensors,
                                 const ModelOptions& options);

/// Where one rank keeps an adapter, without the entries' orders. It is empty unless the options
/// have room for any.
LoraLayout lora_layout(const ModelSpec& model, const TensorSource& tensors,
                       const ModelOptions& options);

/// Throws the Error that loading would for a tensor that is missing, misshapen or left over. It
/// reads no matrix, and uses no device.
void check_tensors(const ModelSpec& model, TensorSource& tensors, ModelOptions options);

/// One rank's share of a model's weights, and its activation buffers, on a device.
///
/// forward() and logits() only queue ops. They neither allocate nor wait, so a graph can capture
/// them. Calls share the buffers, and so must all go to one stream.
class Model {
 public:
  /// Asks the back end whether it supports the model, loads it, and waits for the stream.
  /// `tensors` may go away afterwards. Throws Error.
  Model(const ModelSpec& spec, TensorSource& tensors, const ModelOptions& options);
  ~Model();
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const ModelSpec& spec() const;
  /// The distinct shapes among the layers.
  const std::vector<AttentionShape>& attention_shapes() const;
  WorkspaceNeeds workspace_needs() const;
  const std::vector<CacheNeed>& cache_needs() const;
  // As in Vocabulary.
  const Weight* embeddings() const;
  const Weight* head() const;
  /// One for each of cache_needs().
  const std::vector<CacheScales>& cache_scales() const;

  /// Comes before the first step, if the partition has several ranks. The groups must outlast the
  /// last. From then on all ranks call forward() together, and those of a TP group logits() too.
  void join(const Groups& groups);

  /// Queues a copy to the adapter's slot, which later steps find there.
  void load_lora(Stream& stream, std::int32_t slot, const LoraPiece& piece);

  /// Runs all layers and the final norm on at most `limits.rows` rows, and fills the cache.
  void forward(const Context& context, const ForwardArgs& args);

  /// The rows that the latest pass kept, before the final norm or after it. It must not be split.
  Matrix output(bool is_normed) const;

  /// The float32 logits of `count` rows of the latest forward pass, at most `limits.sequences`.
  /// `rows` is on the device; null means the first `count` rows, and saves the gather.
  /// It may be called several times for one pass. Every call writes the same buffer. Only the
  /// first TP rank gets any.
  Matrix logits(const Context& context, const std::int32_t* rows, std::int32_t count);

  // For drafters.
  /// Gives ForwardArgs::features for the rows of a whole step. A drafter whose cache follows from
  /// them alone fills it too.
  Matrix read_taps(const Context& context, ForwardArgs args, std::span<const Tap> taps);
  /// Takes the place of logits(), after a forward() on that pass. Only the first TP rank's table is
  /// filled.
  DraftTable choose_drafts(const Context& context, const DraftPass& pass);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace sailfin
