#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "core/error.h"
#include "models/families/families.h"
#include "models/families/towers.h"
#include "models/model.h"

namespace sailfin {
namespace {

struct Family {
  std::string_view architecture;
  std::string_view model_type;
  ModelSpec (*describe)(const Config&);
  VisionSpec (*describe_vision)(const VisionFiles&) = nullptr;
};

constexpr auto kFamilies = std::to_array<Family>({
    {"LlamaForCausalLM", "llama", describe_llama},
    {"MistralForCausalLM", "mistral", describe_mistral},
    {"MinistralForCausalLM", "ministral", describe_mistral},
    {"MixtralForCausalLM", "mixtral", describe_mixtral},
    {"Qwen2ForCausalLM", "qwen2", describe_qwen2},
    {"Qwen3ForCausalLM", "qwen3", describe_qwen3},
    {"Qwen3MoeForCausalLM", "qwen3_moe", describe_qwen3_moe},
    {"Qwen3NextForCausalLM", "qwen3_next", describe_qwen3_next},
    {"Qwen3_5ForConditionalGeneration", "qwen3_5", describe_qwen3_5, describe_qwen3_5_vision},
    {"Qwen3_5ForCausalLM", "qwen3_5_text", describe_qwen3_5},
    {"Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", describe_qwen3_5_moe,
     describe_qwen3_5_vision},
    {"Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", describe_qwen3_5_moe},
    {"Qwen3VLForConditionalGeneration", "qwen3_vl", describe_qwen3_vl, describe_qwen3_vl_vision},
    {"Qwen3VLMoeForConditionalGeneration", "qwen3_vl_moe", describe_qwen3_vl_moe,
     describe_qwen3_vl_vision},
    {"Idefics3ForConditionalGeneration", "idefics3", describe_idefics3, describe_idefics3_vision},
    {"SmolLM3ForCausalLM", "smollm3", describe_smollm3},
    {"Gemma3ForConditionalGeneration", "gemma3", describe_gemma3},
    {"Gemma3ForCausalLM", "gemma3_text", describe_gemma3},
    {"Gemma4ForConditionalGeneration", "gemma4", describe_gemma4, describe_gemma4_vision},
    {"Gemma4ForCausalLM", "gemma4_text", describe_gemma4},
    {"Gemma4UnifiedForConditionalGeneration", "gemma4_unified", describe_gemma4_unified},
    {"Gemma4UnifiedForCausalLM", "gemma4_unified_text", describe_gemma4_unified},
    {"GptOssForCausalLM", "gpt_oss", describe_gpt_oss},
    {"MiniMaxM2ForCausalLM", "minimax_m2", describe_minimax_m2},
    {"MiniMaxM3SparseForConditionalGeneration", "minimax_m3_vl", describe_minimax_m3,
     describe_minimax_m3_vision},
    {"MiniMaxM3VLForCausalLM", "minimax_m3_vl_text", describe_minimax_m3},
    {"MiniMaxM3SparseForCausalLM", "minimax_m3_vl_text", describe_minimax_m3},
    {"DeepseekV3ForCausalLM", "deepseek_v3", describe_deepseek_v3},
    {"DeepseekV3ForCausalLM", "kimi_k2", describe_deepseek_v3},
    {"KimiK25ForConditionalGeneration", "kimi_k25", describe_kimi_k25},
    {"Kimi_K25ForConditionalGeneration", "kimi_k25", describe_kimi_k25},
});

const Family* find_family(std::string_view Family::* field, std::string_view name) {
  const auto* family = std::ranges::find(kFamilies, name, field);
  return family == kFamilies.end() ? nullptr : family;
}

[[noreturn]] void refuse_unknown(const Config& config, std::string_view key,
                                 std::string_view Family::* field) {
  std::string names;
  for (const Family& family : kFamilies) {
    if (find_family(field, family.*field) != &family) continue;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", family.*field);
  }
  config.refuse(key, "the supported ones are " + names);
}

const Family& family_of(const Config& config) {
  const Family* by_type = find_family(&Family::model_type, config.text("model_type").value_or(""));
  if (!config.is_set("architectures")) {
    if (by_type == nullptr) refuse_unknown(config, "model_type", &Family::model_type);
    return *by_type;
  }
  const std::vector<std::string> names = *config.texts("architectures");
  for (const std::string& name : names) {
    const Family* family = find_family(&Family::architecture, name);
    if (family == nullptr) continue;
    // transformers would go by the one, and vLLM by the other.
    if (by_type != nullptr && by_type->describe != family->describe) {
      config.refuse("model_type", fmt::format("architectures names {}; choose between them by "
                                              "giving one of the two keys in --hf-overrides",
                                              name));
    }
    return *family;
  }
  refuse_unknown(config, "architectures", &Family::architecture);
}

}  // namespace

ModelSpec describe_model(const Config& config) {
  const Family& family = family_of(config);
  ModelSpec model = family.describe(config);
  model.architecture = family.architecture;
  return model;
}

void describe_vision(const std::filesystem::path& folder, const Config& config,
                     std::string_view overrides, ModelSpec& model) {
  const std::optional<Config> tower = config.section("vision_config");
  if (!tower) return;
  const auto describe = family_of(config).describe_vision;
  const std::optional<Config> processor =
      describe != nullptr ? read_processor_config(folder, overrides) : std::nullopt;
  if (!processor) {
    model.notes.push_back(fmt::format("Images will be refused, because {}",
                                      describe != nullptr
                                          ? "the model has no preprocessor_config.json"
                                          : "this family's vision tower is not supported"));
    return;
  }
  VisionSpec vision = describe({config, *tower, *processor, model});
  vision.settings = processor->dump();
  model.vision = std::make_shared<const VisionSpec>(std::move(vision));
}

}  // namespace sailfin
