#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/activations.h"
#include "models/model.h"
#include "models/rope/rope_config.h"

namespace sailfin {

/// RopeCacheArgs::rotations of a layer.
struct RopeTableNeed {
  RopeConfig rope;
  std::int32_t width = 0;
  /// After those of the positions, for MixAxesArgs.
  std::int64_t spare_rows = 0;

  std::size_t bytes(std::int32_t length) const {
    return sizeof(float) * (length + spare_rows) * width;
  }
  bool operator==(const RopeTableNeed&) const = default;
};

/// All that one rank's sublayers have asked for, but their weights.
struct ModelNeeds {
  std::vector<BufferNeed> buffers;
  std::vector<CacheNeed> caches;
  std::vector<AttentionShape> attention_shapes;
  std::vector<RopeTableNeed> rope_tables;
  LoraLayout lora;
  WorkspaceNeeds workspace;
};

/// The two projections of a gated expert, or of all local ones.
template <typename T>
struct GatedPair {
  T gate_up = {};
  T down = {};
};

/// A small tensor that ops read as float32.
struct FloatsRequest {
  std::string tensor;
  std::vector<std::int64_t> shape;
  /// The values to keep, if not all.
  std::vector<Range> runs;
  float dummy_value = 0;
  /// Multiplies them.
  float gain = 1;
};

/// Gives those of the expert with that global index. It is not called unless they are wanted.
using ExpertRequests = std::function<GatedPair<WeightRequest>(std::int32_t)>;

/// What a sublayer asks for its weights, buffers, cache and workspace. Sizing, checking and loading
/// all construct the same sublayers, so they cannot disagree.
///
/// This class notes the needs, and gives null for all that is on a device. Those that derive from
/// it list or load the weights too.
class Builder {
 public:
  /// The partition must have no obstacle(). All arguments must outlive the builder.
  Builder(const ModelSpec& model, const ModelOptions& options,
          const TensorSource* tensors = nullptr);
  virtual ~Builder() = default;

  const ModelSpec& model() const { return model_; }
  const ModelOptions& options() const { return options_; }
  const Partition& partition() const { return options_.partition; }
  const ModelNeeds& needs() const { return needs_; }

  // As in TensorSource, and false without one.
  bool holds(const std::string& module) const;
  bool differ(const std::string& module, const std::string& other) const;
  bool is_quantized(const WeightRequest& request) const;
  /// True without one.
  bool have_one_scheme(const WeightRequest& request, const WeightRequest& other) const;
  virtual void skip(const std::string& /*module*/) {}

  /// The part of weight() that asks for workspace.
  void reserve(const WeightRequest& request);
  /// The request needs no type.
  const Weight* weight(const WeightRequest& request);
  /// The same for one that LoRA adapters may add to, through MicroBatch::project().
  Projection projection(const WeightRequest& request);
  /// Throws Error unless the experts share a scheme.
  virtual GatedPair<const ExpertWeights*> experts(const Range& /*local*/,
                                                  const ExpertRequests& /*requests*/) {
    return {};
  }
  /// Cuts a weight that has the rows of one head after another: its key's, and then its value's.
  virtual LatentProjections latent_projections(const WeightRequest& request,
                                               const LatentShape& /*shape*/) {
    load_weight(request);
    return {};
  }
  virtual RmsNorm norm(const std::string& /*module*/, std::int64_t /*size*/,
                       const NormSpec& /*spec*/) {
    return {};
  }
  /// A norm that has no weight.
  RmsNorm unit_norm(std::int64_t size, float epsilon) {
    return {constants(std::vector<float>(size, 1)), epsilon};
  }
  virtual const float* floats(const FloatsRequest& /*request*/) { return nullptr; }
  virtual CacheScales cache_scales(const std::string& /*module*/) { return {}; }
  virtual const std::int32_t* upload(const std::vector<std::int32_t>& /*values*/) {
    return nullptr;
  }
  virtual const float* constants(const std::vector<float>& /*values*/) { return nullptr; }
  /// Gives none unless it reads the checkpoint.
  virtual std::vector<std::int64_t> integers(const std::string& /*tensor*/, std::int64_t /*size*/) {
    return {};
  }

  /// Layers that ask for one name share its memory, which is as wide as the widest needs it.
  RowBuffer buffer(const BufferNeed& need);
  /// An index into ForwardArgs::caches.
  std::size_t cache(const CacheNeed& need, const CacheScales& scales = {});
  /// By that index. For a drafter without caches they are its target's, once that is loaded.
  const std::vector<CacheScales>& scales_of_caches() const {
    return scales_.empty() ? options_.cache_scales : scales_;
  }
  /// The same for a recurrent state.
  std::size_t state(const DeltaNetShape& shape, const HeadShare& value_heads);
  /// An index into StepPart::plans. Layers of one shape share a plan.
  std::size_t attention_plan(const AttentionShape& shape);
  /// Layers with equal RoPE share a table.
  const float* rotations(const RopeConfig& rope, std::int32_t head_dim);
  /// For what only the sublayer knows. The other methods add what follows from them.
  WorkspaceNeeds& workspace() { return needs_.workspace; }

 protected:
  virtual const Weight* load_weight(const WeightRequest& /*request*/) { return nullptr; }
  /// Is called once for each distinct table.
  virtual const float* load_rotations(const RopeTableNeed& /*need*/) { return nullptr; }

 private:
  const ModelSpec& model_;
  const ModelOptions& options_;
  const TensorSource* tensors_;
  ModelNeeds needs_;
  std::vector<CacheScales> scales_;
  /// One for each of the needs' tables.
  std::vector<const float*> rotations_;
};

}  // namespace sailfin
