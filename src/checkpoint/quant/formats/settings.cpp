#include "checkpoint/quant/formats/settings.h"

#include <algorithm>

#include "checkpoint/tensors/text_names.h"

namespace sailfin {
namespace {

// How the weights were calibrated, and by what. Their tensors already hold the outcome.
constexpr std::string_view kGptqRecipe =
    "act_group_aware batch_size block_name_to_quantize cache_block_outputs calibration "
    "damp_auto_increment damp_percent dataset fallback foem gptaq hessian meta "
    "model_file_base_name model_name_or_path model_seqlen module_name_preceding_first_block mse "
    "pack_impl pad_token_id parallel_packing preprocessors smooth smoother static_groups tokenizer "
    "true_sequential";
constexpr std::string_view kAutoRoundRecipe =
    "amp autoround_version enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input "
    "gradient_accumulate_steps iters low_gpu_mem_usage lr minmax_lr nsamples provider "
    "quant_block_list scale_dtype seqlen to_quant_block_names train_bs";

/// The kernels that transformers and vLLM would choose.
constexpr std::string_view kOtherEnginesOptions =
    "dequantize device disable_exllama do_fuse exllama_config fuse_max_seq_len max_input_length "
    "modules_to_fuse packed_modules_mapping run_compressed use_cuda_fp16 use_exllama "
    "use_optimized_inference";

/// These announce scales for the cache and for attention, which cache_scales.cpp finds by name.
constexpr std::string_view kAttentionScales =
    "attention_input_activations static_attention_dtype static_attention_granularity "
    "static_kv_dtype static_kv_granularity";

/// Quark adds this to the settings of every format that it writes.
void check_export(const Config& settings) {
  const std::optional<Config> section = settings.section("export");
  if (!section) return;
  section->refuse_other_keys(
      {"kv_cache_group min_kv_scale pack_method weight_format weight_merge_groups"});
  section->one_of("weight_format", {"real_quantized"});
}

bool is_regex(const std::string& name) {
  return name.find_first_of(R"(*+?^$()[]{}|\)") != std::string::npos;
}

}  // namespace

void check_keys(const Config& settings, std::string_view own) {
  // They change the model in ways that leave no tensor in its files.
  for (const char* key : {"activation", "adapter", "rotation", "rotation_config"}) {
    if (settings.is_set(key)) settings.refuse(key, "only plain quantized weights are supported");
  }
  check_export(settings);
  settings.refuse_other_keys({own, "activation adapter export method quant_method rotation",
                              "rotation_config", kGptqRecipe, kAutoRoundRecipe,
                              kOtherEnginesOptions, kAttentionScales});
}

void SchemeTable::add_name(const std::string& module, const std::optional<Scheme>& scheme) {
  by_name_.emplace(without_text_prefix(module), scheme);
}

void SchemeTable::add_pattern(NamePattern matches, const std::optional<Scheme>& scheme) {
  by_pattern_.emplace_back(std::move(matches), scheme);
}

std::optional<Scheme> SchemeTable::operator()(const std::string& module) const {
  for (std::size_t end = module.size(); end != 0 && end != std::string::npos;
       end = module.rfind('.', end - 1)) {
    const auto entry = by_name_.find(std::string_view(module).substr(0, end));
    if (entry != by_name_.end()) return entry->second;
  }
  for (const auto& [matches, scheme] : by_pattern_) {
    if (matches(module)) return scheme;
  }
  return fallback_;
}

SchemeTable read_module_settings(const Config& settings, const Scheme& base, std::string_view own,
                                 const SchemeEdit& edit) {
  constexpr int kUnquantizedBits = 16;
  const auto scheme_in = [&](const std::optional<Config>& changes) -> std::optional<Scheme> {
    if (!changes) return base;
    if (changes->integer("bits") >= kUnquantizedBits) return std::nullopt;
    check_keys(*changes, own);
    return edit(base, *changes);
  };
  SchemeTable table(base);
  auto rules = settings.sections_in("dynamic");
  const auto excludes = [](const auto& rule) { return rule.first.starts_with("-:"); };
  std::ranges::stable_partition(rules, excludes);
  for (const auto& rule : rules) {
    const auto& [key, changes] = rule;
    table.add_pattern(regex_at_start(excludes(rule) || key.starts_with("+:") ? key.substr(2) : key),
                      excludes(rule) ? std::nullopt : scheme_in(changes));
  }
  for (const auto& [key, changes] : settings.sections_in("extra_config")) {
    if (is_regex(key)) {
      table.add_pattern(regex_anywhere(key), scheme_in(changes));
    } else {
      table.add_name(key, scheme_in(changes));
    }
  }
  return table;
}

}  // namespace sailfin
