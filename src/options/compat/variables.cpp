#include "options/compat/variables.h"

#include <initializer_list>
#include <string_view>

#include "core/environment.h"
#include "core/error.h"
#include "core/log.h"
#include "engine/config/communication.h"
#include "options/compat/speculative_flags.h"

namespace sailfin {
namespace {

void turn_on_by(const char* name, bool& option) {
  option = environment_flag(name).value_or(false) || option;
}

void read_quick_reduce(EngineOptions& options) {
  constexpr const char* kCodec = "AITER_QUICK_REDUCE_QUANTIZATION";
  std::string& codec = options.all_reduce_quantization;
  const bool has_flag = !codec.empty();
  if (!has_flag) codec = environment_variable(kCodec).value_or("none");
  if (parse_codec(has_flag ? "--all-reduce-quantization" : kCodec, codec) == Codec::kOff) return;
  if (!options.all_reduce_in_float16) {
    options.all_reduce_in_float16 = environment_flag("AITER_QUICK_REDUCE_CAST_BF16_TO_FP16");
  }
  if (!options.all_reduce_max_mebibytes) {
    options.all_reduce_max_mebibytes = environment_count("AITER_QUICK_REDUCE_MAX_SIZE_BYTES_MB");
  }
}

void log_if_set(std::initializer_list<const char*> names, std::string_view reason) {
  for (const char* name : names) {
    if (environment_variable(name)) log_info("{} changes nothing: {}", name, reason);
  }
}

}  // namespace

EngineOptions with_foreign_variables(EngineOptions options) {
  turn_on_by("VLLM_BATCH_INVARIANT", options.deterministic);
  turn_on_by("VLLM_TEST_ENABLE_EP", options.enable_expert_parallel);
  turn_on_by("VLLM_MARLIN_USE_ATOMIC_ADD", options.use_atomic_add);
  if (options.enable_tbo != "off" && !options.tbo_prefill_min_tokens) {
    options.tbo_prefill_min_tokens = environment_count("ATOM_TBO_PREFILL_MIN_TOKENS");
  }
  read_quick_reduce(options);
  pin_acceptance_by_variables(options);
  return options;
}

void review_foreign_variables() {
  for (const char* name : {"VLLM_USE_MODELSCOPE", "SGLANG_USE_MODELSCOPE"}) {
    if (!environment_flag(name).value_or(false)) continue;
    fail("{} is not supported; unset it, and name a folder or set HF_ENDPOINT", name);
  }
  log_if_set({"ATOM_FORCE_ATTN_TRITON", "VLLM_ATTENTION_BACKEND"},
             "Sailfin has its own attention kernels");
  review_acceptance_variables();
  log_if_set({"SGLANG_SIMULATE_ACC_TOKEN_MODE", "SGLANG_SIMULATE_ACC_GREEDY"},
             "Sailfin pins acceptance in one way");
  log_if_set({"VLLM_LOGGING_LEVEL"}, "Sailfin has one level of logging");
  log_if_set({"VLLM_ALLOW_LONG_MAX_MODEL_LEN", "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"},
             "a longer context needs --hf-overrides");
  log_if_set({"VLLM_TORCH_PROFILER_DIR", "SGLANG_TORCH_PROFILER_DIR", "ATOM_TORCH_PROFILER_DIR"},
             "Sailfin has no profiler to start");
}

}  // namespace sailfin
