#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "checkpoint/quant/formats/format.h"
#include "checkpoint/quant/formats/settings.h"
#include "core/ascii.h"
#include "core/error.h"

namespace sailfin {
namespace {

/// auto-round packs integers as GPTQ or AWQ does.
std::unique_ptr<Format> read_auto_round_format(const Config& settings) {
  const auto packing = settings.one_of(
      "packing_format", {"auto_round", "auto_round:auto_gptq", "auto_round:gptq",
                         "auto_round:gptqmodel", "auto_round:auto_awq", "auto_round:awq"});
  // Old versions named the layout there, in other words.
  if (!packing && settings.text("backend").value_or("auto") != "auto") {
    settings.refuse("packing_format", "it must say how the weights are packed");
  }
  return packing.value_or("").ends_with("awq") ? read_awq_format(settings)
                                               : read_gptq_format(settings);
}

struct Method {
  std::string_view name;
  std::unique_ptr<Format> (*read)(const Config&);
};

constexpr auto kMethods = std::to_array<Method>({
    {"auto-round", read_auto_round_format},
    {"awq", read_awq_format},
    {"compressed-tensors", read_compressed_tensors_format},
    {"fbgemm_fp8", read_fbgemm_format},
    {"fp8", read_fp8_format},
    {"gptq", read_gptq_format},
    {"modelopt", read_modelopt_format},
    {"mxfp4", read_mxfp4_format},
    {"mxfp8", read_mxfp8_format},
    {"quark", read_quark_format},
});

/// The method that the settings name, or else that which their keys give away, or else `implied`.
std::string method_of(const Config& settings, std::string_view implied) {
  std::optional<std::string> name = settings.text(settings.spelling("quant_method", "method"));
  if (name) {
    name = lower_case(*name);
    if (name == "compressed_tensors") return "compressed-tensors";
    // ModelOpt's variants are vLLM's names for its kernels.
    return name->starts_with("modelopt") ? "modelopt" : *name;
  }
  if (settings.has("quant_algo") || settings.has("quantization")) return "modelopt";
  if (settings.has("zero_point")) return "awq";
  return std::string(implied);
}

std::unique_ptr<Format> read_method(const Config& settings, std::string_view implied) {
  const std::string name = method_of(settings, implied);
  if (settings.has("method") && settings.has("quant_method")) settings.one_of("method", {name});
  const auto* method = std::ranges::find(kMethods, name, &Method::name);
  if (method != kMethods.end()) return method->read(settings);
  std::string names;
  for (const Method& known : kMethods) {
    names += fmt::format("{}{}", names.empty() ? "" : ", ", known.name);
  }
  settings.refuse("quant_method", "the supported ones are " + names);
}

bool describes_weights(const Config& settings) {
  return std::ranges::any_of(std::array{"bits", "w_bit", "quant_algo", "quantization"},
                             [&](const char* key) { return settings.has(key); });
}

/// Where AutoGPTQ, AutoAWQ and ModelOpt keep their settings. Tools for ONNX use these names too,
/// for files that say nothing of the safetensors.
std::optional<Config> read_side_file(const std::filesystem::path& folder) {
  for (const char* name : {"quantize_config.json", "quant_config.json", "hf_quant_config.json"}) {
    const std::filesystem::path path = folder / name;
    // A dangling link is a damaged model, not one without the file.
    if (!exists(symlink_status(path))) continue;
    Config settings(read_json_object(path), path.string());
    if (describes_weights(settings) || !method_of(settings, "").empty()) return settings;
  }
  return std::nullopt;
}

}  // namespace

std::shared_ptr<const Format> read_format(const std::filesystem::path& folder,
                                          const Config& config) {
  if (const auto settings = config.section("quantization_config")) {
    const std::string method = method_of(*settings, "");
    const bool may_have_side_file = method == "gptq" || method == "awq" || method == "modelopt";
    if (!may_have_side_file || describes_weights(*settings)) return read_method(*settings, "");
    const std::optional<Config> side_file = read_side_file(folder);
    // Nothing else reads these settings then.
    if (side_file) check_keys(*settings, "desc_act group_size producer sym version zero_point");
    return read_method(side_file.value_or(*settings), method);
  }
  if (config.is_overridden("quantization_config")) return nullptr;
  if (const auto settings = config.section("compression_config")) {
    return read_method(*settings, "compressed-tensors");
  }
  const std::optional<Config> side_file = read_side_file(folder);
  return side_file ? read_method(*side_file, "gptq") : nullptr;
}

}  // namespace sailfin
