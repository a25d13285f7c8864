#pragma once

#include <string>
#include <vector>

#include "models/loader.h"
#include "models/micro_batch.h"

namespace sailfin {

/// Where an MLP is, and how much of it a rank has.
struct MlpPlace {
  /// As in WeightRequest::name.
  std::string name;
  /// What the files call it.
  std::string module;
  std::int64_t width = 0;
  Range share;
};

/// A layer's MLP, or its shared expert.
class GatedMlp {
 public:
  GatedMlp(Loader& loader, const MlpPlace& place, const ModelSpec& config);

  /// Those that the constructor loads: gate and up, and then down.
  static std::vector<WeightRequest> weights(const MlpPlace& place, const ModelSpec& config);

  /// Writes MicroBatch::output.
  void run(MicroBatch& batch) const;

  // As in MoeLayer.
  void add_stages(std::vector<Stage>& stages) const;
  SublayerInput input() const { return {gate_up_proj_->input_format()}; }

 private:
  const Weight* gate_up_proj_ = nullptr;
  const Weight* down_proj_ = nullptr;
};

}  // namespace sailfin
