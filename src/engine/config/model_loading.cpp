#include "engine/config/model_loading.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "checkpoint/quant/formats/format.h"
#include "checkpoint/quant/online_source.h"
#include "core/error.h"
#include "engine/config/model_fetching.h"
#include "engine/pooling/pooling_source.h"
#include "models/vision/tower.h"

namespace sailfin {
namespace {

constexpr auto kMethods = std::to_array<std::string_view>(
    {"fp8", "auto-round", "awq", "awq_marlin", "compressed-tensors", "fbgemm_fp8", "fp8_per_block",
     "fp8_per_channel", "gpt_oss_mxfp4", "gptq", "gptq_marlin", "modelopt", "modelopt_fp4",
     "modelopt_mixed", "modelopt_mxfp8", "mxfp4", "mxfp8", "quark"});

/// What a method makes of an unquantized checkpoint, if anything.
std::optional<OnlineFormat> online_format_of(std::string_view method) {
  if (method == "fp8" || method == "fp8_per_channel") return find_online_format("ptpc_fp8");
  return find_online_format(method == "fp8_per_block" ? "per_block_fp8" : method);
}

/// vLLM names its kernels in the flag too.
bool is_method_of(std::string_view method, const Format& format) {
  if (method.starts_with("fp8_per_")) return false;
  if (method == "gpt_oss_mxfp4") return format.name() == "mxfp4";
  if (method == "auto-round") return format.name() == "gptq" || format.name() == "awq";
  return method == format.name() || method.substr(0, method.find('_')) == format.name();
}

std::optional<OnlineConfig> online_config_of(const EngineOptions& options, const Format* format) {
  const std::string& method = options.quantization;
  const auto made = format == nullptr ? online_format_of(method) : std::nullopt;
  if (!method.empty() && !made && (format == nullptr || !is_method_of(method, *format))) {
    fail("--quantization is {}, but the checkpoint is {}; leave the flag out", method,
         format != nullptr ? format->name() : "not quantized, and only FP8 is made while loading");
  }
  if (!options.online_quant_config.empty()) return parse_online_config(options.online_quant_config);
  if (made) return OnlineConfig{.format = made};
  return std::nullopt;
}

ModelSpec describe_generator(const EngineOptions& options, const std::filesystem::path& folder,
                             const Config& file) {
  if (is_pooling(options, folder))
    fail("the model embeds or reranks, and this command needs one that generates");
  return describe_model(file);
}

}  // namespace

void check_quantization(const EngineOptions& options) {
  if (!options.quantization.empty() && std::ranges::count(kMethods, options.quantization) == 0) {
    fail("--quantization is '{}'; use one of {}", options.quantization, fmt::join(kMethods, ", "));
  }
  if (options.online_quant_config.empty()) return;
  if (!options.quantization.empty()) {
    fail("--quantization and --online-quant-config do not go together; leave one out");
  }
  parse_online_config(options.online_quant_config);
}

std::optional<DType> parse_dtype(std::string_view name) {
  if (name == "auto") return std::nullopt;
  for (const DType type : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
    if (name == name_of(type)) return type;
  }
  fail("--dtype is '{}'; use auto, bfloat16, float16 or float32", name);
}

void check_max_model_len(const EngineOptions& options, const ModelSpec& model) {
  if (options.max_model_len > model.max_length) {
    fail(
        "--max-model-len is {}, but the model is made for {} tokens; lower it, or extend the "
        "context with --hf-overrides",
        *options.max_model_len, model.max_length);
  }
}

HostResources gather_resources(const EngineOptions& options) {
  check_options(options);
  HostResources resources;
  // A device that was named can be wrong, which should show before the hub is asked. What "auto"
  // logs for one rank would only bury an error about the model's name.
  if (options.device != "auto" || device_indices(options) != std::vector{0}) {
    resources.devices = open_devices(options);
  }
  resources.folder = fetch_model(options, resources.devices);
  if (resources.devices.empty()) resources.devices = open_devices(options);
  return resources;
}

ModelSource::ModelSource(EngineOptions options, std::filesystem::path folder)
    : options(std::move(options)),
      folder(std::move(folder)),
      file(read_config(this->folder, this->options.hf_overrides)),
      config(with_vision(describe_generator(this->options, this->folder, file), this->options,
                         this->folder, file)),
      drafter(DraftSource::find(this->options, files(), config)) {}

std::unique_ptr<TensorSource> ModelSource::open_weights() const {
  return sailfin::open_weights(options, folder, file);
}

std::unique_ptr<TensorSource> open_weights(const EngineOptions& options,
                                           const std::filesystem::path& folder,
                                           const Config& file) {
  std::shared_ptr<const Format> format = read_format(folder, file);
  std::optional<OnlineConfig> online = online_config_of(options, format.get());
  std::unique_ptr<TensorSource> tensors =
      open_tensor_source(folder, parse_load_format(options.load_format), std::move(format));
  if (!online) return tensors;
  return create_online_source(std::move(tensors), std::move(*online));
}

GenerationConfig ModelSource::read_defaults() const {
  return read_generation_config(
      folder, file, config.vocab_size,
      {options.generation_config == "auto", options.override_generation_config});
}

void ModelSource::check_weights(const ModelOptions& model_options) const {
  if (files().load_format != LoadFormat::kDummy) {
    check_tensors(config, *files().open(), model_options);
    if (config.vision) Tower::check_tensors(*config.vision, *files().open(), model_options);
  }
}

void ModelSource::check_drafter(const Settings& settings, const ModelOptions& model_options) const {
  const auto& source = settings.draft.source;
  if (source && files().load_format != LoadFormat::kDummy) {
    check_tensors(source->spec().model, *source->open_weights(), model_options);
  }
}

ModelOptions model_options(const Planner& planner, const Settings& settings,
                           const Partition& partition) {
  return {.planner = &planner,
          .type = settings.type,
          .has_fp8_cache = settings.has_fp8_cache,
          .limits = settings.limits,
          .page_size = settings.page_size,
          .max_length = settings.max_length,
          .undo_rows = 1 + settings.draft.most_drafts,
          .partition = partition,
          .overlaps = settings.overlaps(),
          .lora = settings.lora};
}

ModelOptions model_options(Device& device, Stream* stream, const Settings& settings,
                           const Partition& partition) {
  ModelOptions options = model_options(device.planner(), settings, partition);
  options.device = &device;
  options.stream = stream;
  return options;
}

MeshOptions mesh_options(const ModelSpec& config, const Settings& settings, int rank) {
  const Layout& layout = settings.layout;
  return {.dp_size = layout.dp_size,
          .tp_size = layout.tp_size,
          .first_local_rank = static_cast<int>(layout.local_ranks_of_replica(rank).first),
          .name = fmt::format("replica{}", rank / layout.ranks_in_replica()),
          .type = settings.type,
          .limits = settings.limits,
          .hidden = config.hidden_size,
          .vocab_size = config.vocab_size,
          .compression = settings.compression,
          .patience = settings.patience,
          .peer_use = settings.peer_use};
}

}  // namespace sailfin
