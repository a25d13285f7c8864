#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "models/sublayer.h"

namespace sailfin {

/// down(gating(gate(x), up(x)))
struct MlpSpec {
  std::int32_t intermediate_size = 0;
  Gating gating;
  NormSpec norm;
  bool has_bias = false;
  /// What a checkpoint may call it in place of "mlp".
  std::string_view alias = "mlp";

  std::optional<std::string> obstacle(const Partition& partition) const;
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
};

/// The two GEMMs of an MLP, for a sublayer that is one or has one.
class GatedMlp {
 public:
  /// `name` is as in WeightRequest, and `module` is what the files call it.
  GatedMlp(Builder& builder, const std::string& name, const std::string& module,
           const MlpSpec& spec);

  ActivationFormat input_format() const { return gate_up_proj_->input_format(); }
  /// From MicroBatch::input to MicroBatch::output.
  void run(MicroBatch& batch) const;

 private:
  const Weight* gate_up_proj_ = nullptr;
  const Weight* down_proj_ = nullptr;
  RowBuffer gated_;
};

/// The norm before a layer's MLP, or before what takes its place.
RmsNorm feed_forward_norm(Builder& builder, const std::string& layer, const NormSpec& spec);

}  // namespace sailfin
