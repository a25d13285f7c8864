#include "options/engine_flags.h"

#include <algorithm>
#include <iterator>

#include "core/error.h"
#include "core/log.h"
#include "options/compat/converted_flags.h"
#include "options/compat/foreign_flags.h"
#include "options/compat/host_tier_flags.h"
#include "options/compat/speculative_flags.h"
#include "options/compat/variables.h"
#include "options/config_file.h"

namespace sailfin {
namespace {

bool trusts_remote_code = false;
/// The parser reads the file.
std::string config_path;

std::vector<Flag> parallel_flags(EngineOptions& options) {
  return {
      {"tensor-parallel-size",
       &options.tensor_parallel_size,
       "The ranks that divide the model's weights.",
       {"tp", "tp-size", "-tp"}},
      {"data-parallel-size",
       &options.data_parallel_size,
       "Replicas of those ranks, behind one port.",
       {"-dp"}},
      {"enable-expert-parallel",
       &options.enable_expert_parallel,
       "Keep each expert whole, on one of all the ranks.",
       {"enable-ep-moe", "-ep"}},
      {"enable-dp-attention", &options.enable_dp_attention,
       "Give each rank its own requests and cache, and divide only the experts."},
      {"devices",
       &options.devices,
       "The GPU of each of this node's ranks, as in `0,1` or `0,0`.",
       {"device-ids"}},
      {.name = "enable-tbo",
       .target = &options.enable_tbo,
       .help = "The steps to split so that one half computes while the other communicates: "
               "`prefill`, which the bare flag means, `all`, or `off`.",
       .aliases = {"enable-two-batch-overlap", "enable-dbo"},
       .choices = {"prefill", "all", "off"}},
      {"all-reduce-quantization", &options.all_reduce_quantization,
       "`none`, `fp`, `fp8`, `int6` or `int4`. The default is AITER_QUICK_REDUCE_QUANTIZATION, or "
       "`none`."},
      {"disable-custom-all-reduce", &options.disable_custom_all_reduce,
       "Join GPUs through NCCL alone. NCCL_P2P_DISABLE=1 does too."},
      {"nnodes", &options.nnodes, "The nodes that the ranks are spread over.", {"-n"}},
      {"node-rank", &options.node_rank, "This node's number. Node 0 takes the requests.", {"-r"}},
      {"master-addr", &options.master_addr, "The address at which the other nodes reach node 0."},
      {"master-port", &options.master_port, "The port at which they do."},
      {"dist-init-addr",
       &options.dist_init_addr,
       "Both of those, as HOST:PORT.",
       {"nccl-init-addr"}},
      {"kv-transfer-secret-file", &options.kv_transfer_secret_file,
       "A file with the secret that admits nodes, and signs hand-overs between servers. The "
       "default is SAILFIN_KV_TRANSFER_SECRET."},
      {"watchdog-timeout", &options.watchdog_timeout,
       "The seconds after which a step that has not ended fails the engine."},
  };
}

std::vector<Flag> image_flags(EngineOptions& options) {
  return {
      {"language-model-only",
       &options.language_model_only,
       "Leave the vision tower out, and refuse images.",
       {"disable-multimodal"}},
      {"limit-mm-per-prompt",
       &options.limit_mm_per_prompt,
       "The most images in a request, as in `{\"image\": 4}`. The default is 256, and 0 leaves the "
       "tower out.",
       {"limit-mm-data-per-request"}},
      {"mm-processor-kwargs", &options.mm_processor_kwargs,
       "A JSON object to merge into the settings of the image processor, such as "
       "`{\"max_pixels\": 1000000}`."},
      {"mm-processor-cache-gb", &options.mm_processor_cache_gb,
       "The GiB of host memory that keep decoded images."},
      {"max-image-pixels", &options.max_image_pixels, "The most pixels in an image as it is sent."},
      {.name = "allowed-media-domains",
       .target = &options.allowed_media_domains,
       .help = "The hosts that images may be fetched from, or `*` for all public ones. By default "
               "there are none.",
       .may_be_empty = true},
      {"allow-private-media-hosts", &options.allow_private_media_hosts,
       "Let those names stand for loopback and private addresses."},
      {"allowed-local-media-path", &options.allowed_local_media_path,
       "The folder that `file:` URLs may read. By default there is none."},
      {"media-url-timeout", &options.media_url_timeout,
       "The seconds that all downloads of a request may take."},
      {"media-url-max-file-size-mb", &options.media_url_max_file_size_mb,
       "The most MiB in an image that is fetched or read from a file."},
  };
}

std::vector<Flag> lora_flags(EngineOptions& options) {
  const auto refuse_with_lora = [&options](const std::string& /*value*/) {
    if (options.enable_lora || !options.lora_modules.empty()) {
      fail("--lora-target-modules is not supported: all of an adapter is applied; leave it out");
    }
    log_info("--lora-target-modules changes nothing: it only tunes a feature that is off");
  };
  return {
      {"enable-lora", &options.enable_lora, "Keep room for LoRA adapters."},
      {"lora-modules",
       &options.lora_modules,
       "The adapters to load, each as NAME=PATH. A path is a folder, or a name on the hub.",
       {"lora-paths"}},
      {"max-loras",
       &options.max_loras,
       "The most adapters in one step. The default is 8, and fewer above rank 16.",
       {"max-loras-per-batch"}},
      {"max-lora-rank", &options.max_lora_rank, "The highest rank that an adapter may have."},
      {"max-cpu-loras", &options.max_cpu_loras,
       "The most adapters that the host's memory keeps. The others are read again when they are "
       "asked for. By default they may take a tenth of it."},
      {.name = "lora-target-modules",
       .target = Foreign{Foreign::Treatment::kConverted, Foreign::Takes::kValues},
       .help = "Refused with --enable-lora, as all of an adapter is applied.",
       .convert = refuse_with_lora},
  };
}

}  // namespace

std::vector<Flag> with_model_flags(EngineOptions& options, const std::vector<Flag>& own) {
  std::vector<Flag> flags = {
      {"model",
       &options.model,
       "A folder, or a name on the Hugging Face hub.",
       {"model-path"},
       /*is_positional=*/true},
      {"revision", &options.revision, "The branch, tag or commit to take from the hub."},
      {"device", &options.device, "`cuda`, `cpu`, or `auto` for the GPU if there is one."},
      {"dtype", &options.dtype, "`auto`, `bfloat16`, `float16`, or on the CPU `float32`."},
      {"quantization",
       &options.quantization,
       "`fp8`, `fp8_per_block` or `mxfp8` quantizes a model while it loads. A quantized "
       "checkpoint needs no flag.",
       {"-q"}},
      {"online-quant-config", &options.online_quant_config,
       "A JSON object that says which layers to quantize while they load, and how."},
      {"kv-cache-dtype", &options.kv_cache_dtype, "`auto` for the model's type, or `fp8`."},
      {"load-format", &options.load_format, "`auto`, or `dummy` for random weights."},
      {"hf-overrides",
       &options.hf_overrides,
       "A JSON object to merge into config.json.",
       {"json-model-override-args"}},
  };
  // As in vLLM, `-q` is the question in `chat`.
  for (const Flag& flag : own) {
    for (const std::string& alias : flag.aliases) {
      for (Flag& shared : flags) std::erase(shared.aliases, alias);
    }
  }
  flags.insert(flags.end(), own.begin(), own.end());
  accept_foreign_values(flags, options);
  return flags;
}

std::vector<Flag> with_engine_flags(EngineOptions& options, const std::vector<Flag>& own) {
  std::vector<Flag> flags = {
      {"runner", &options.runner,
       "`generate`, `pooling` for embeddings and scores, or `auto` to go by the checkpoint."},
      {"convert", &options.convert,
       "`embed` or `classify` serves the model as an embedding model or a reranker."},
      {"pooler-config",
       &options.pooler_config,
       "A JSON object of `pooling_type`, `use_activation` and `dimensions`, in place of the "
       "checkpoint's.",
       {"override-pooler-config"}},
      {"max-model-len",
       &options.max_model_len,
       "The most tokens in a prompt and its reply together.",
       {"context-length"}},
      {"max-num-seqs",
       &options.max_num_seqs,
       "The most sequences that run at once.",
       {"max-running-requests"}},
      {"max-num-batched-tokens",
       &options.max_num_batched_tokens,
       "The most tokens in one step. Longer prompts are cut into chunks.",
       {"chunked-prefill-size"}},
      {"max-step-ms", &options.max_step_ms,
       "The estimated time to which steps are cut while requests decode, or 0 for no limit. The "
       "default depends on the model and the load."},
      {"block-size",
       &options.block_size,
       "Tokens in a page of the KV cache, from 16 to 256.",
       {"page-size"}},
      {"num-gpu-blocks-override", &options.num_gpu_blocks_override,
       "The number of pages in the KV cache, on any device."},
      {"gpu-memory-utilization",
       &options.gpu_memory_utilization,
       "The share of the GPU's memory to use. The KV cache gets what the model leaves.",
       {"device-memory-utilization"}},
      {"kv-cache-memory-bytes", &options.kv_cache_memory_bytes,
       "The size of each rank's KV cache, such as `20G`, in place of that share."},
      {"kv-offloading-size", &options.kv_offloading_size,
       "The GiB of host memory that keep what the KV cache evicts, for each DP rank. 0 turns this "
       "host tier off. On a GPU, `serve` has one by default."},
      {"hicache-ratio", &options.hicache_ratio,
       "The host tier's size as a multiple of the KV cache's, in place of that."},
      {"hicache-host-memory-fraction", &options.hicache_host_memory_fraction,
       "The most of the available host memory that the host tier takes."},
      {"enable-prefix-caching",
       &options.enable_prefix_caching,
       "Reuse the KV cache of prompts that begin alike.",
       {"!disable-radix-cache", "!disable-radix"}},
      {"enforce-eager",
       &options.enforce_eager,
       "Run without CUDA graphs.",
       {"disable-cuda-graph", "disable-decode-cuda-graph"}},
      {"seed",
       &options.seed,
       "Seeds the requests that bring no seed of their own. Without it or --deterministic, `serve` "
       "draws a new one at each start.",
       {"random-seed"}},
      {.name = "deterministic",
       .target = &options.deterministic,
       .help =
           "Give a request the same bits whatever else is served. VLLM_BATCH_INVARIANT=1 does too.",
       .aliases = {"enable-deterministic-inference"}},
      {.name = "speculative-config",
       .target = &options.speculative_config,
       .help = "`none`, or a JSON object in vLLM's shape that chooses the drafter. Without it, "
               "`bench` does not speculate, and the other commands use the checkpoint's MTP head "
               "or lookup.",
       .aliases = {"-sc"}},
      {"max-logprobs", &options.max_logprobs,
       "The most alternatives that a request may ask for, or -1 for the whole vocabulary."},
      {"logprobs-mode", &options.logprobs_mode,
       "`raw_logprobs`, `processed_logprobs`, `raw_logits` or `processed_logits`. Processed values "
       "are those that the token is drawn from."},
      trust_remote_code_flag(),
      {.name = "generation-config",
       .target = &options.generation_config,
       .help = "`auto` takes the defaults of sampling from the model's generation_config.json, and "
               "`vllm` does not."},
      {.name = "override-generation-config",
       .target = &options.override_generation_config,
       .help = "A JSON object of such defaults, which win."},
      {.name = kConfigFlag,
       .target = &config_path,
       .help = "A YAML file of flags. The command line wins."},
  };
  std::ranges::move(lora_flags(options), std::back_inserter(flags));
  std::ranges::move(parallel_flags(options), std::back_inserter(flags));
  std::ranges::move(image_flags(options), std::back_inserter(flags));
  flags.insert(flags.end(), own.begin(), own.end());
  for (const auto& group : {converted_engine_flags(options), converted_host_tier_flags(options),
                            speculative_flags(options), foreign_engine_flags()}) {
    // A command may act on what the others ignore.
    std::ranges::copy_if(group, std::back_inserter(flags), [&](const Flag& flag) {
      return std::ranges::count(own, flag.name, &Flag::name) == 0;
    });
  }
  return with_model_flags(options, flags);
}

std::vector<Flag> scheduling_flags(bool& honours_priority) {
  const Foreign converted = {Foreign::Treatment::kConverted, Foreign::Takes::kValue};
  const auto from_vllm = [&honours_priority](const std::string& policy) {
    if (policy != "priority" && policy != "fcfs") {
      fail("--scheduling-policy must be priority or fcfs, not '{}'", policy);
    }
    honours_priority = policy == "priority";
  };
  const auto from_sglang = [&honours_priority](const std::string& policy) {
    if (policy == "fcfs") {
      honours_priority = false;
    } else {
      log_info("--schedule-policy {} changes nothing: Sailfin has one scheduler", policy);
    }
  };
  return {{.name = "scheduling-policy",
           .target = converted,
           .help = "Under `fcfs` a request's `priority` does not count. The default is `priority`.",
           .convert = from_vllm},
          {.name = "schedule-policy",
           .target = converted,
           .help = "`fcfs` is `--scheduling-policy fcfs`, and the others change nothing.",
           .convert = from_sglang,
           .stands_for = "scheduling-policy"}};
}

Flag trust_remote_code_flag() {
  return {"trust-remote-code", &trusts_remote_code,
          "Has no effect: Sailfin never runs a model's code."};
}

void check_peer_settings() {
  review_foreign_variables();
  if (trusts_remote_code) {
    log_info("--trust-remote-code changes nothing: no code from a checkpoint ever runs");
  }
}

}  // namespace sailfin
