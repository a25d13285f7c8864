#include "engine/gpu_costs.h"

#include <nlohmann/json.hpp>

#include "backends/cuda/plans/cuda_planner.h"

namespace sailfin {

StepCost gpu_cost_of(const char* config) {
  const ModelSpec model = describe_model(Config(Json::parse(config), "a test"));
  const cuda::CudaPlanner planner(cuda::kH200, {}, {});
  const ModelOptions options = {
      .planner = &planner, .type = DType::kBFloat16, .page_size = 64, .max_length = 4096};
  return {model, count_weights(model, *open_tensor_source({}, LoadFormat::kDummy), options),
          options};
}

const StepCost& llama_cost() {
  static const StepCost kCost = gpu_cost_of(R"({"model_type": "llama", "vocab_size": 128256,
      "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 8})");
  return kCost;
}

}  // namespace sailfin
