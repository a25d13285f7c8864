#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "models/sublayer.h"

namespace sailfin {

/// Llama's name for the norm before a layer's MLP, or before what takes its place.
inline constexpr std::string_view kFeedForwardNorm = "post_attention_layernorm";

/// down(gating(gate(x), up(x)))
struct MlpSpec {
  std::int32_t intermediate_size = 0;
  Gating gating;
  NormSpec norm;
  bool has_bias = false;
  /// What a checkpoint may call it in place of "mlp".
  std::string_view alias = "mlp";
  std::string_view norm_name = kFeedForwardNorm;

  std::optional<std::string> obstacle(const Partition& partition) const;
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
};

/// This rank's share of the weights. The names are as for a GatedMlp.
GatedPair<WeightRequest> mlp_requests(const Builder& builder, const std::string& name,
                                      const std::string& module, const MlpSpec& spec);

/// The two GEMMs of an MLP, for a sublayer that is one or has one.
class GatedMlp {
 public:
  /// `name` is as in WeightRequest, and `module` is what the files call it.
  GatedMlp(Builder& builder, const std::string& name, const std::string& module,
           const MlpSpec& spec);

  /// Asks for the memory that one would need, and for no weights.
  static RowBuffer reserve(Builder& builder, const MlpSpec& spec,
                           const GatedPair<WeightRequest>& requests);

  ActivationFormat input_format() const { return gate_up_proj_.weight->input_format(); }
  /// From MicroBatch::input to MicroBatch::output.
  void run(MicroBatch& batch) const;
  void run(const MicroBatch& batch, const Activation& input, const Matrix& output) const;

 private:
  Projection gate_up_proj_;
  Projection down_proj_;
  RowBuffer gated_;
};

/// The norm of that name in a layer, which is as wide as the model.
RmsNorm layer_norm(Builder& builder, const std::string& layer, std::string_view name,
                   const NormSpec& spec);

}  // namespace sailfin
