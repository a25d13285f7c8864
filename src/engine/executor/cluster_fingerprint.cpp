#include "engine/executor/cluster_fingerprint.h"

#include <fmt/format.h>

#include <functional>

#include "core/version.h"

namespace sailfin {
namespace {

std::string show(const auto& value) { return fmt::format("{}", value); }

}  // namespace

Fingerprint cache_fingerprint(const ModelSource& model, const Settings& settings) {
  const EngineOptions& options = model.options;
  return {
      {"the version of Sailfin", kVersion},
      {"--device", settings.device == DeviceKind::kCpu ? "cpu" : "cuda"},
      {"the hash of the model's config.json, with --hf-overrides",
       fmt::format("{:016x}", std::hash<std::string>()(model.file.dump()))},
      {"the speculative method, which --speculative-config can fix,",
       show(name_of(settings.draft.method()))},
      {"the hash of the drafter's config.json",
       show(model.drafter ? std::hash<std::string>()(model.drafter->file().dump()) : 0)},
      {"--load-format",
       show(parse_load_format(options.load_format) == LoadFormat::kDummy ? "dummy"
                                                                         : "safetensors")},
      {"the fingerprint of the model's weights", model.open_weights()->fingerprint()},
      {"--dtype", show(name_of(settings.type))},
      {"--kv-cache-dtype", show(name_of(settings.cache_type()))},
      {"--quantization", options.quantization},
      {"--online-quant-config", options.online_quant_config},
      {"--block-size", show(settings.page_size)},
  };
}

Fingerprint cluster_fingerprint(const ModelSource& model, const Settings& settings) {
  const auto show_size = [&](std::optional<double> size) { return size ? show(*size) : "unset"; };
  const Compression& compression = settings.compression;
  const EngineOptions& options = model.options;
  Fingerprint all = cache_fingerprint(model, settings);
  const Fingerprint more = {
      {"--tensor-parallel-size", show(options.tensor_parallel_size)},
      {"--enable-dp-attention", show(options.enable_dp_attention)},
      {"--data-parallel-size", show(options.data_parallel_size)},
      {"--enable-expert-parallel", show(settings.layout.is_expert_parallel)},
      {"--speculative-config", options.speculative_config},
      {"--max-model-len", show(settings.max_length)},
      {"the hash of the image processor's settings, or 0 without images,",
       show(model.config.vision ? std::hash<std::string>()(model.config.vision->settings) : 0)},
      {"--max-num-seqs", show(settings.max_num_seqs)},
      {"--max-num-batched-tokens", show(settings.limits.rows)},
      {"--num-gpu-blocks-override", show(settings.blocks.value_or(0))},
      {"--kv-cache-memory-bytes", show(settings.cache_bytes.value_or(0))},
      {"--kv-offloading-size", show_size(settings.host_tier.gibibytes)},
      {"--hicache-ratio", show_size(settings.host_tier.ratio)},
      {"--enable-prefix-caching", show(options.enable_prefix_caching)},
      {"--max-loras", show(settings.lora.slots)},
      {"--max-lora-rank", show(settings.lora.rank)},
      {"--max-logprobs", show(settings.max_logprobs)},
      {"--logprobs-mode", options.logprobs_mode},
      {"--enforce-eager", show(settings.graphs.empty())},
      {"--deterministic", show(settings.is_deterministic)},
      {"the number of steps in flight", show(settings.steps_in_flight)},
      {"--disable-custom-all-reduce", show(options.disable_custom_all_reduce)},
      {"--enable-tbo", show(name_of(settings.overlap.steps))},
      {"--all-reduce-quantization",
       compression.codec == Codec::kOff
           ? "none"
           : fmt::format("{} from {} to {} bytes{}", name_of(compression.codec),
                         compression.min_bytes, compression.max_bytes,
                         compression.casts_to_float16 ? ", in float16" : "")},
  };
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

}  // namespace sailfin
