#include "engine/config/settings.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <string_view>
#include <utility>

#include "checkpoint/tensors/tensor_source.h"
#include "core/environment.h"
#include "core/error.h"
#include "core/log.h"
#include "engine/config/alternatives.h"
#include "engine/config/lora_options.h"
#include "engine/config/model_loading.h"
#include "engine/config/speculation.h"
#include "engine/pooling/pooling_source.h"

namespace sailfin {
namespace {

constexpr double kLongestPatience = 1e6;

/// For tests: takes a GPU's path through the scheduler on a CPU, where it gains nothing.
constexpr const char* kForceRunAhead = "SAILFIN_FORCE_RUN_AHEAD";

struct DeviceDefaults {
  int sequences;
  int rows;
  int page_size;
};

constexpr DeviceDefaults kGpuDefaults = {.sequences = 512, .rows = 8192, .page_size = 64};
// A CPU is at full speed with far fewer rows, and a longer step only stalls the streams in it.
constexpr DeviceDefaults kCpuDefaults = {.sequences = 64, .rows = 512, .page_size = 16};

bool is_fp8_cache(std::string_view name) {
  if (name == "auto") return false;
  if (name == "fp8" || name == "fp8_e4m3") return true;
  fail("--kv-cache-dtype is '{}'; use auto for the model's type, or fp8 or fp8_e4m3", name);
}

DType default_dtype(const ModelSpec& model, bool is_cpu) {
  const DType saved = model.saved_type.value_or(DType::kFloat32);
  return saved == DType::kFloat32 && !is_cpu ? DType::kBFloat16 : saved;
}

void check_positive(std::string_view flag, std::optional<int> value) {
  if (value && *value < 1) fail("{} must be at least 1, not {}", flag, *value);
}

void check_amount(std::string_view flag, std::optional<double> value) {
  if (value && !(std::isfinite(*value) && *value >= 0)) {
    fail("{} must be a number from 0 up, not {}", flag, *value);
  }
}

void check_share(std::string_view flag, double value) {
  if (!(value > 0 && value <= 1)) fail("{} must be above 0 and at most 1, not {}", flag, value);
}

HostTierSize host_tier_of(const EngineOptions& options, bool is_cpu) {
  if (!options.enable_prefix_caching) {
    if (options.kv_offloading_size.value_or(options.hicache_ratio.value_or(0)) > 0) {
      log_warning("There is no host tier, as it needs --enable-prefix-caching");
    }
    return {};
  }
  return {.gibibytes = options.kv_offloading_size,
          .ratio = options.hicache_ratio,
          .has_default = options.offloads_kv_by_default && !is_cpu,
          .most_share = options.hicache_host_memory_fraction};
}

LogprobsMode parse_logprobs_mode(std::string_view name) {
  if (name == "raw_logprobs") return {};
  if (name == "processed_logprobs") return {.is_processed = true};
  if (name == "raw_logits") return {.gives_logits = true};
  if (name == "processed_logits") return {.is_processed = true, .gives_logits = true};
  fail(
      "--logprobs-mode is '{}'; use raw_logprobs, processed_logprobs, raw_logits or "
      "processed_logits",
      name);
}

int sampled_rows(int sequences, int most_drafts) {
  const int with_drafts = std::min(sequences, kMostRowsWithDrafts) * (1 + most_drafts);
  return std::max(sequences, std::min(with_drafts, kMostRowsWithDrafts));
}

/// Says which of the options have nothing to work on.
void drop_needless_communication(Settings& settings) {
  if (settings.overlaps() && settings.layout.ranks_in_replica() == 1) {
    log_info("--enable-tbo changes nothing: no ranks communicate");
    settings.overlap = {};
  }
  if (settings.overlap.min_prefill_rows > settings.limits.rows) {
    log_warning(
        "ATOM_TBO_PREFILL_MIN_TOKENS is above --max-num-batched-tokens, so no prefill is split");
  }
  if (settings.compression.codec != Codec::kOff && settings.layout.tp_size == 1) {
    log_info("Quantizing all-reduces changes nothing: this layout has none");
    settings.compression = {};
  }
  if (settings.compression.codec != Codec::kOff && settings.is_deterministic) {
    log_warning("--deterministic keeps all-reduces exact: only those of large steps are quantized");
    settings.compression = {};
  }
}

}  // namespace

void check_options(const EngineOptions& options) {
  parse_dtype(options.dtype);
  is_fp8_cache(options.kv_cache_dtype);
  check_quantization(options);
  check_pooling_options(options);
  parse_load_format(options.load_format);
  if (options.generation_config != "auto" && options.generation_config != "vllm") {
    fail("--generation-config is '{}'; use auto or vllm, or --override-generation-config",
         options.generation_config);
  }
  check_positive("--max-model-len", options.max_model_len);
  check_positive("--max-num-seqs", options.max_num_seqs);
  check_positive("--max-num-batched-tokens", options.max_num_batched_tokens);
  check_positive("--num-gpu-blocks-override", options.num_gpu_blocks_override);
  if (options.tbo_prefill_min_tokens.value_or(0) < 0 ||
      options.all_reduce_max_mebibytes.value_or(0) < 0) {
    fail("tbo_prefill_min_tokens and all_reduce_max_mebibytes must not be negative");
  }
  const int page_size = options.block_size.value_or(kSmallestPage);
  if (page_size < kSmallestPage || page_size > kLargestPage ||
      !std::has_single_bit(static_cast<unsigned>(page_size))) {
    fail("--block-size must be a power of two from {} to {}, not {}", kSmallestPage, kLargestPage,
         page_size);
  }
  check_share("--gpu-memory-utilization", options.gpu_memory_utilization);
  check_share("--hicache-host-memory-fraction", options.hicache_host_memory_fraction);
  check_amount("--kv-offloading-size", options.kv_offloading_size);
  check_amount("--hicache-ratio", options.hicache_ratio);
  check_amount("--max-step-ms", options.max_step_ms);
  if (!(options.watchdog_timeout > 0 && options.watchdog_timeout <= kLongestPatience)) {
    fail("--watchdog-timeout must be above 0 and at most {} seconds, not {}", kLongestPatience,
         options.watchdog_timeout);
  }
  if (options.max_logprobs < kAllAlternatives) {
    fail("--max-logprobs must be at least 0, or -1 for all tokens, not {}", options.max_logprobs);
  }
  parse_logprobs_mode(options.logprobs_mode);
  read_speculation(options);
  check_image_options(options);
  lora_limits_of(options);
  read_lora_modules(options);
  check_layout_options(options);
  overlap_of(options, 0);
  compression_of(options);
}

void settle_drafts(const EngineOptions& options, const Planner& planner,
                   std::shared_ptr<const DraftSource> drafter, Settings& settings) {
  settings.draft = DraftSettings::settle(options, std::move(drafter));
  const int most_drafts = settings.draft.most_drafts;
  settings.limits.sequences =
      std::min(sampled_rows(settings.max_num_seqs, most_drafts), settings.limits.rows);
  if (planner.is_asynchronous() && !options.enforce_eager) {
    settings.graphs = graph_sizes(settings.slots(), settings.rows_with_drafts(), most_drafts);
  }
}

Settings settle(const EngineOptions& options, const ModelSpec& model, const Planner& planner,
                std::shared_ptr<const DraftSource> drafter) {
  check_max_model_len(options, model);
  const bool is_cpu = planner.kind() == DeviceKind::kCpu;
  const DeviceDefaults& defaults = is_cpu ? kCpuDefaults : kGpuDefaults;
  const int sequences = options.max_num_seqs.value_or(defaults.sequences);
  const int rows = options.max_num_batched_tokens.value_or(std::max(defaults.rows, sequences));
  const bool runs_ahead = planner.is_asynchronous() || environment_variable(kForceRunAhead) == "1";
  Settings settings = {
      .device = planner.kind(),
      .type = parse_dtype(options.dtype).value_or(default_dtype(model, is_cpu)),
      .has_fp8_cache = is_fp8_cache(options.kv_cache_dtype),
      .max_num_seqs = sequences,
      .limits = {.rows = rows},
      .page_size = options.block_size.value_or(defaults.page_size),
      .max_length = options.max_model_len.value_or(model.max_length),
      .is_length_fixed = options.max_model_len.has_value(),
      .blocks = options.num_gpu_blocks_override,
      .cache_bytes = options.kv_cache_memory_bytes,
      .memory_utilization = options.gpu_memory_utilization,
      .max_logprobs = static_cast<int>(std::min<std::int64_t>(
          count_alternatives(options.max_logprobs, model.vocab_size), model.vocab_size)),
      .logprobs_mode = parse_logprobs_mode(options.logprobs_mode),
      .steps_in_flight = runs_ahead ? 2 : 1,
      .layout = lay_out(options, model),
      .overlap = overlap_of(options, rows),
      .compression = compression_of(options),
      .patience = std::chrono::ceil<std::chrono::milliseconds>(
          std::chrono::duration<double>(options.watchdog_timeout)),
      .is_deterministic = options.deterministic,
      .is_recurrent = model.is_recurrent(),
      .host_tier = host_tier_of(options, is_cpu),
      .lora = lora_limits_of(options)};
  if (options.max_step_ms) settings.max_step_seconds = *options.max_step_ms / 1000;
  settle_drafts(options, planner, std::move(drafter), settings);
  settings.images = ImageSettings::settle(model.vision, settings.device, settings.max_length, rows);
  settings.sharing = sharing_rule(planner, model, settings.cache_type(), settings.layout.tp_size);
  if (!is_cpu && settings.layout.ranks_in_replica() > 1) {
    settings.peer_use = peer_use_of(options);
  } else if (options.disable_custom_all_reduce) {
    log_info("--disable-custom-all-reduce changes nothing: no GPUs communicate");
  }
  drop_needless_communication(settings);
  return settings;
}

}  // namespace sailfin
