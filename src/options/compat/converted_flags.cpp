#include "options/compat/converted_flags.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "checkpoint/hub/settings.h"
#include "core/error.h"
#include "core/json_field.h"
#include "core/json_text.h"
#include "core/log.h"
#include "core/parse_number.h"
#include "options/compat/json_flags.h"

namespace sailfin {
namespace {

using Conversion = void (*)(EngineOptions& options, const std::string& value);

void convert_dtype(EngineOptions& options, const std::string& value) {
  if (value == "half" || value == "fp16") options.dtype = "float16";
  if (value == "float" || value == "fp32") options.dtype = "float32";
  if (value == "bf16") options.dtype = "bfloat16";
}

void convert_cache_dtype(EngineOptions& options, const std::string& value) {
  if (value != "bf16" && value != "bfloat16" && value != "float16") return;
  log_info("--kv-cache-dtype {} is taken as auto: an unquantized cache has the type of --dtype",
           value);
  options.kv_cache_dtype = "auto";
}

void convert_load_format(EngineOptions& options, const std::string& value) {
  if (value.ends_with("safetensors") || value == "hf" || value == "runai_streamer")
    options.load_format = "auto";
}

void convert_block_size(EngineOptions& options, const std::string& /*value*/) {
  if (options.block_size != 1) return;
  log_info("A page size of 1 is taken as auto: a page has at least 16 tokens");
  options.block_size.reset();
}

void convert_mem_fraction(EngineOptions& options, const std::string& value) {
  constexpr double kActivationShare = 0.02;
  constexpr double kSafeShare = 0.95;
  const double share = parse_number<double>(value).value_or(0);
  if (!(share > 0 && share <= 1))
    fail("--mem-fraction-static must be above 0 and at most 1, not '{}'", value);
  options.gpu_memory_utilization = std::max(share, std::min(share + kActivationShare, kSafeShare));
  log_info(
      "--mem-fraction-static {} is taken as --gpu-memory-utilization {:.4g}, which counts "
      "activations too",
      value, options.gpu_memory_utilization);
}

void convert_total_tokens(EngineOptions& options, const std::string& value) {
  // The device, which would choose the page, is not known yet. This is a GPU's choice.
  constexpr int kPageSize = 64;
  const int tokens = parse_count(value, "max-total-tokens");
  const int page_size = options.block_size.value_or(kPageSize);
  if (tokens < page_size)
    fail("--max-total-tokens must be at least one page of {}, not {}", page_size, tokens);
  options.block_size = page_size;
  options.num_gpu_blocks_override = tokens / page_size;
}

void convert_prefill_tokens(EngineOptions& options, const std::string& value) {
  const int tokens = parse_count(value, "max-prefill-tokens");
  options.max_num_batched_tokens =
      std::min(tokens, options.max_num_batched_tokens.value_or(tokens));
}

void convert_running_cap(EngineOptions& options, const std::string& value) {
  const int sequences = parse_count(value, "max-num-active-seqs");
  options.max_num_seqs = std::min(sequences, options.max_num_seqs.value_or(sequences));
}

/// Makes `size` DP ranks out of the ranks of --tp, as `flag` asks.
void divide_attention(EngineOptions& options, int size, std::string_view flag) {
  const int ranks = options.tensor_parallel_size;
  if (ranks % size != 0)
    fail("for DP attention, {} {} must divide --tp-size {}, which counts all ranks", flag, size,
         ranks);
  options.enable_dp_attention = size == ranks;
  options.data_parallel_size = size == ranks ? 1 : size;
  if (size == ranks) return;
  options.tensor_parallel_size = ranks / size;
  options.enable_expert_parallel = true;
  log_info(
      "DP attention with --tp-size {} {} {} is taken as -tp {} -dp {} --enable-expert-parallel",
      ranks, flag, size, ranks / size, size);
}

/// Under DP attention SGLang's --dp divides the ranks of --tp, where vLLM's multiplies them.
void convert_dp_size(EngineOptions& options, const std::string& value) {
  const int size = parse_count(value, "data-parallel-size");
  options.data_parallel_size = size;
  if (options.enable_dp_attention && size > 1) divide_attention(options, size, "--dp-size");
}

void convert_attention_dp_size(EngineOptions& options, const std::string& value) {
  const int size = parse_count(value, "attn-dp-size");
  if (size == 1) return;
  if (options.data_parallel_size > 1)
    fail("--attn-dp-size and --dp-size do not go together; leave one out");
  divide_attention(options, size, "--attn-dp-size");
}

void convert_ep_size(EngineOptions& options, const std::string& value) {
  const int size = parse_count(value, "ep-size");
  if (size == 1) return;
  const std::int64_t ranks =
      std::int64_t{options.tensor_parallel_size} * options.data_parallel_size;
  if (size != ranks)
    fail(
        "--ep-size must be 1 or the number of all ranks, {}, not {}: experts are divided among all "
        "or none",
        ranks, size);
  options.enable_expert_parallel = true;
}

void convert_base_gpu(EngineOptions& options, const std::string& value) {
  constexpr std::int64_t kMostGpus = 1024;
  const std::int64_t first = parse_number<int>(value).value_or(-1);
  if (first < 0) fail("--base-gpu-id must be the number of a GPU, not '{}'", value);
  if (first == 0) return;
  const std::int64_t ranks =
      std::int64_t{options.tensor_parallel_size} * options.data_parallel_size / options.nnodes;
  options.devices = value;
  for (std::int64_t rank = 1; rank < std::min(ranks, kMostGpus); ++rank)
    options.devices += fmt::format(",{}", first + rank);
}

void convert_load_dummy(EngineOptions& options, const std::string& value) {
  if (value != "empty" && value != "xavier")
    fail("--load-dummy must be empty or xavier, not '{}': dummy weights are always random", value);
  options.load_format = "dummy";
}

void convert_sampling_defaults(EngineOptions& options, const std::string& value) {
  if (value != "model" && value != "openai")
    fail("--sampling-defaults must be model or openai, not '{}'", value);
  options.generation_config = value == "model" ? "auto" : "vllm";
}

void convert_rope_scaling(EngineOptions& options, const std::string& value) {
  options.hf_overrides =
      with_json_key(options.hf_overrides, "rope_scaling", value, "--hf-overrides");
}

void convert_rope_theta(EngineOptions& options, const std::string& value) {
  options.hf_overrides = with_json_key(options.hf_overrides, "rope_theta", value, "--hf-overrides");
}

/// Most of its keys choose kernels.
void check_attention_config(EngineOptions& /*options*/, const std::string& value) {
  const JsonField config =
      JsonField::of_file(parse_json(value, "--attention-config"), "--attention-config");
  if (config.boolean("use_non_causal").value_or(false))
    fail(
        "use_non_causal in --attention-config is not supported: attention is causal; leave it out");
  const std::string type = config.text("indexer_kv_dtype").value_or("auto");
  if (type != "auto" && type != "bf16") {
    fail(
        "indexer_kv_dtype in --attention-config is not supported as '{}': the index cache is not "
        "quantized; leave it out",
        type);
  }
  log_info("--attention-config changes nothing: Sailfin has its own kernels");
}

/// ATOM's plug-ins find their own flag in a key of the other engine's.
void take_online_config(EngineOptions& options, const JsonField& field) {
  if (options.online_quant_config.empty()) options.online_quant_config = to_text(field.json());
}

void convert_loader_config(EngineOptions& options, const std::string& value) {
  constexpr const char* kFlag = "--model-loader-extra-config";
  const JsonField config = JsonField::of_file(parse_json(value, kFlag), kFlag);
  for (const auto& [key, field] : config.members()) {
    if (key == "online_quant_config") {
      take_online_config(options, field);
    } else {
      log_info("{} in {} changes nothing: Sailfin has its own loader", key, kFlag);
    }
  }
}

void check_structured_config(EngineOptions& /*options*/, const std::string& value) {
  constexpr const char* kFlag = "--structured-outputs-config";
  const JsonField config = JsonField::of_file(parse_json(value, kFlag), kFlag);
  for (const auto& [key, field] : config.members()) {
    const bool is_off =
        !field.is_present() || field.json() == false || (field.is_text() && field.text().empty());
    if (key == "backend" || is_off) continue;
    fail("{} in {} is not supported; leave it out{}", key, kFlag,
         key == "reasoning_parser" ? ", and give --reasoning-parser" : "");
  }
  log_info("{} changes nothing: structured output has one back end", kFlag);
}

void check_local_dp_size(EngineOptions& options, const std::string& value) {
  const std::int64_t size = parse_count(value, "data-parallel-size-local");
  if (size * options.nnodes == options.data_parallel_size) return;
  fail(
      "--data-parallel-size-local is not supported as {}: each of --nnodes has the same share of "
      "--data-parallel-size; span nodes with --nnodes, --node-rank and --master-addr",
      size);
}

void convert_task(EngineOptions& options, const std::string& task) {
  if (task == "auto" || task == "generate") {
    options.runner = task;
  } else if (task == "embed" || task == "embedding") {
    options.convert = "embed";
  } else if (task == "score" || task == "classify") {
    options.convert = "classify";
  } else {
    fail("--task is '{}'; use auto, generate, embed or score", task);
  }
}

void check_headless(EngineOptions& options, const std::string& value) {
  if (options.node_rank > 0 || value == "false") return;
  fail(
      "--headless is not supported on node 0, which takes the requests; span nodes with --nnodes, "
      "--node-rank and --master-addr");
}

/// A platform's plug-in may give any key a meaning, so an unknown one is refused.
void convert_additional_config(EngineOptions& options, const std::string& value) {
  const JsonField config =
      JsonField::of_file(parse_json(value, "--additional-config"), "--additional-config");
  for (const auto& [key, field] : config.members()) {
    if (key == "online_quant_config") {
      take_online_config(options, field);
    } else if (key.starts_with("gdn_") || key.starts_with("kda_") || key == "enable_cpu_binding") {
      log_info("{} in --additional-config changes nothing: it only tunes another engine", key);
    } else {
      fail("{} in --additional-config is not supported; leave it out", key);
    }
  }
}

void check_tokenizer(EngineOptions& options, const std::string& value) {
  std::error_code not_a_folder;
  if (value == options.model || std::filesystem::equivalent(value, options.model, not_a_folder))
    return;
  fail("--tokenizer must be the model, {}, not '{}'; put its files in the model's folder",
       options.model, value);
}

void check_tokenizer_revision(EngineOptions& options, const std::string& value) {
  if (value == options.revision) return;
  fail("--tokenizer-revision must be that of --revision, {}, not '{}'", options.revision, value);
}

// No thread has started when these two run.
void convert_download_dir(EngineOptions& /*options*/, const std::string& value) {
  setenv("HF_HUB_CACHE", value.c_str(), /*replace=*/1);
}

void convert_hf_token(EngineOptions& /*options*/, const std::string& value) {
  hub::set_token_flag(value);
}

struct Row {
  const char* name;
  std::vector<std::string> aliases;
  Conversion conversion;
  const char* stands_for;
  const char* help;
  std::vector<std::string> choices = {};
  bool outlasts_that = false;
  Foreign::Takes takes = Foreign::Takes::kValue;
};

}  // namespace

std::vector<Flag> converted_engine_flags(EngineOptions& options) {
  // They run in this order, and the later ones count the ranks.
  const std::vector<Row> rows = {
      {"task",
       {},
       convert_task,
       "runner",
       "--runner, for `generate`, `embed`, `score` or `classify`."},
      {.name = "is-embedding",
       .conversion =
           [](EngineOptions& engine, const std::string& value) {
             if (value == "true") engine.runner = "pooling";
           },
       .stands_for = "runner",
       .help = "--runner pooling.",
       .takes = Foreign::Takes::kNothing},
      {"tokenizer", {"tokenizer-path"}, check_tokenizer, "", "Must be the model."},
      {"tokenizer-revision", {}, check_tokenizer_revision, "", "Must be the model's."},
      {"download-dir", {}, convert_download_dir, "", "Sets HF_HUB_CACHE."},
      {"hf-token",
       {},
       convert_hf_token,
       "",
       "The hub's token, whatever the environment says. `true` sends the stored one, and `false` "
       "none."},
      {"load-dummy",
       {},
       convert_load_dummy,
       "load-format",
       "`--load-format dummy`.",
       {"empty", "xavier", "zero"}},
      {"rope-scaling", {}, convert_rope_scaling, "", "Sets rope_scaling in --hf-overrides."},
      {"rope-theta", {}, convert_rope_theta, "", "Sets rope_theta in --hf-overrides."},
      {"additional-config",
       {},
       convert_additional_config,
       "",
       "Sets --online-quant-config from that key. Choices of kernels and cores are ignored, and "
       "other keys refused."},
      {"model-loader-extra-config",
       {},
       convert_loader_config,
       "",
       "Sets --online-quant-config from that key. Other keys are ignored."},
      {"structured-outputs-config",
       {},
       check_structured_config,
       "",
       "Its `backend` is ignored. Other keys are refused, unless they are false."},
      {"attention-config",
       {"-ac"},
       check_attention_config,
       "",
       "Ignored, unless it asks for use_non_causal or a quantized indexer_kv_dtype, which are "
       "refused."},
      {"sampling-defaults",
       {},
       convert_sampling_defaults,
       "generation-config",
       "`model` is `--generation-config auto`, and `openai` is `vllm`."},
      {"mem-fraction-static",
       {},
       convert_mem_fraction,
       "gpu-memory-utilization",
       "--gpu-memory-utilization, with 0.02 added for activations as far as 0.95."},
      {"max-total-tokens",
       {},
       convert_total_tokens,
       "num-gpu-blocks-override",
       "--num-gpu-blocks-override, in tokens. Pages have 64 unless --block-size is given."},
      {"max-prefill-tokens",
       {"max-num-scheduled-tokens"},
       convert_prefill_tokens,
       "max-num-batched-tokens",
       "--max-num-batched-tokens. If both are given, the smaller counts.",
       {},
       /*outlasts_that=*/true},
      {"max-num-active-seqs",
       {"max-running-requests-cap"},
       convert_running_cap,
       "max-num-seqs",
       "--max-num-seqs. If both are given, the smaller counts.",
       {},
       /*outlasts_that=*/true},
      {"dp-size",
       {"dp"},
       convert_dp_size,
       "data-parallel-size",
       "--data-parallel-size, but with --enable-dp-attention it divides the ranks of --tp, as in "
       "SGLang."},
      {"data-parallel-size-local",
       {"-dpl"},
       check_local_dp_size,
       "",
       "Must be --data-parallel-size divided by --nnodes."},
      {.name = "headless",
       .conversion = check_headless,
       .stands_for = "",
       .help = "Needs a --node-rank above 0, since only node 0 takes requests.",
       .takes = Foreign::Takes::kNothing},
      {"attn-dp-size",
       {"attention-data-parallel-size"},
       convert_attention_dp_size,
       "",
       "DP attention, with so many DP ranks made of the ranks of --tp."},
      {"ep-size",
       {"ep", "expert-parallel-size"},
       convert_ep_size,
       "enable-expert-parallel",
       "--enable-expert-parallel, unless it is 1. It must then count all ranks.",
       {},
       /*outlasts_that=*/true},
      {"base-gpu-id", {}, convert_base_gpu, "devices", "--devices, counting up from this one."},
  };
  std::vector<Flag> flags;
  flags.reserve(rows.size());
  for (const Row& row : rows) {
    flags.push_back({.name = row.name,
                     .target = Foreign{Foreign::Treatment::kConverted, row.takes},
                     .help = row.help,
                     .aliases = row.aliases,
                     .choices = row.choices,
                     .convert = std::bind_front(row.conversion, std::ref(options)),
                     .stands_for = row.stands_for,
                     .outlasts_that = row.outlasts_that});
  }
  return flags;
}

void accept_foreign_values(std::vector<Flag>& flags, EngineOptions& options) {
  const std::map<std::string, Conversion> conversions = {{"dtype", convert_dtype},
                                                         {"kv-cache-dtype", convert_cache_dtype},
                                                         {"load-format", convert_load_format},
                                                         {"block-size", convert_block_size}};
  for (Flag& flag : flags) {
    if (conversions.contains(flag.name))
      flag.convert = std::bind_front(conversions.at(flag.name), std::ref(options));
  }
}

}  // namespace sailfin
