#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "sailfin/error.h"
#include "sailfin/output.h"
#include "sailfin/request.h"

namespace sailfin {

/// Each field is the command-line flag of the same name (docs/flags.md).
struct EngineOptions {
  /// A folder, or a name on the Hugging Face hub.
  std::string model;
  std::string revision = "main";
  std::string device = "auto";
  std::string dtype = "auto";
  std::string kv_cache_dtype = "auto";
  /// Empty goes by the checkpoint.
  std::string quantization;
  /// A JSON object that says which layers to quantize while they load, or empty.
  std::string online_quant_config;
  std::string load_format = "auto";
  /// A JSON object that is merged into config.json.
  std::string hf_overrides;
  /// "auto" takes the defaults of sampling from generation_config.json, and "vllm" does not.
  std::string generation_config = "auto";
  /// A JSON object of such defaults, which win.
  std::string override_generation_config;

  // Unset limits are chosen for the model and the device.
  std::optional<int> max_model_len;
  std::optional<int> max_num_seqs;
  std::optional<int> max_num_batched_tokens;
  std::optional<int> block_size;
  std::optional<int> num_gpu_blocks_override;
  double gpu_memory_utilization = 0.9;

  bool enable_prefix_caching = true;
  bool enforce_eager = false;
  /// Seeds the requests that bring no seed of their own.
  std::int64_t seed = 0;

  // See docs/parallelism.md. An Engine is always the first node; the others run `sailfin serve`.
  int tensor_parallel_size = 1;
  int data_parallel_size = 1;
  bool enable_expert_parallel = false;
  bool enable_dp_attention = false;
  /// Such as "0,1". Empty takes the first GPUs.
  std::string devices;
  std::string enable_tbo = "off";
  /// Empty goes by the environment.
  std::string all_reduce_quantization;
  int nnodes = 1;
  std::int64_t node_rank = 0;
  std::string master_addr;
  std::int64_t master_port = 29501;
  std::string dist_init_addr;
  /// Has the secret that admits nodes. Empty takes SAILFIN_KV_TRANSFER_SECRET, if that is set.
  std::string kv_transfer_secret_file;
  /// In seconds.
  double watchdog_timeout = 300;

  /// A Jinja file or its text. Empty takes the model's own.
  std::string chat_template;
  /// A JSON object of template variables, which a Conversation's own override; or empty.
  std::string default_chat_template_kwargs;

  /// See docs/determinism.md. VLLM_BATCH_INVARIANT=1 turns it on too.
  bool deterministic = false;
  /// GPUs reach each other through NCCL alone. NCCL_P2P_DISABLE=1 chooses that too.
  bool disable_custom_all_reduce = false;

  // These have no flag. Where one is unset or false, it goes by the environment variable.
  /// ATOM_TBO_PREFILL_MIN_TOKENS (docs/parallelism.md).
  std::optional<int> tbo_prefill_min_tokens;
  /// AITER_QUICK_REDUCE_CAST_BF16_TO_FP16.
  std::optional<bool> all_reduce_in_float16;
  /// AITER_QUICK_REDUCE_MAX_SIZE_BYTES_MB.
  std::optional<int> all_reduce_max_mebibytes;
  /// VLLM_MARLIN_USE_ATOMIC_ADD (docs/quantization.md).
  bool use_atomic_add = false;

  /// Empty for the default, "none", or a JSON object in vLLM's shape (docs/speculation.md).
  std::string speculative_config;

  /// For each rank. It wins over gpu_memory_utilization, and num_gpu_blocks_override over it.
  std::optional<std::uint64_t> kv_cache_memory_bytes;
  /// The most alternatives that a request may ask for, or -1 for the whole vocabulary.
  std::int64_t max_logprobs = 20;
  /// "raw_logprobs", "processed_logprobs", "raw_logits" or "processed_logits" (docs/api.md).
  std::string logprobs_mode = "raw_logprobs";

  /// The GiB of host memory that keep what the KV cache evicts, for the TP ranks of each DP rank
  /// together. Zero turns this host tier off.
  std::optional<double> kv_offloading_size;
  /// Without that size, the host tier is so many times as large as the KV cache.
  std::optional<double> hicache_ratio;
  /// The most of the host's available memory that the tier takes.
  double hicache_host_memory_fraction = 0.8;
  /// Whether GPUs get a host tier if neither size is given. It has no flag: `serve` sets it.
  bool offloads_kv_by_default = false;

  /// The estimated milliseconds that a step may take while sequences decode, or zero for no limit.
  /// If it is unset, it is chosen for the model and the load.
  std::optional<double> max_step_ms;

  // See docs/embeddings.md.
  /// "generate", "pooling", or "auto" to go by the checkpoint.
  std::string runner = "auto";
  /// "embed" or "classify" makes such a model of any. "auto" and "none" leave it as it is.
  std::string convert = "auto";
  /// A JSON object in vLLM's shape, or empty.
  std::string pooler_config;

  // See docs/images.md.
  bool language_model_only = false;
  /// A JSON object such as {"image": 4}, or empty.
  std::string limit_mm_per_prompt;
  /// A JSON object that is merged into the settings of the image processor, or empty.
  std::string mm_processor_kwargs;
  double mm_processor_cache_gb = 2;
  std::int64_t max_image_pixels = 1 << 26;
  std::vector<std::string> allowed_media_domains;
  bool allow_private_media_hosts = false;
  std::string allowed_local_media_path;
  /// In seconds, for all downloads of a request together.
  double media_url_timeout = 10;
  double media_url_max_file_size_mb = 32;

  // See docs/lora.md.
  bool enable_lora = false;
  /// Each is NAME=PATH, or a JSON object with `name` and `path`. Any turns `enable_lora` on.
  std::vector<std::string> lora_modules;
  std::optional<int> max_loras;
  int max_lora_rank = 16;
  std::optional<int> max_cpu_loras;
};

/// What a model does. One that embeds also scores, by cosines.
enum class Task : std::uint8_t { kGenerate, kEmbed, kScore };

/// What one rank holds.
struct RankInfo {
  std::int64_t weight_bytes = 0;
  /// In each layer that has experts, whether whole or in part.
  int local_experts = 0;
};

/// What an Engine settled on at its start. With several schedulers, each has these limits.
struct EngineInfo {
  std::string device;
  std::string dtype;
  int vocab_size = 0;
  int max_model_len = 0;
  int max_num_seqs = 0;
  int max_num_batched_tokens = 0;
  int block_size = 0;
  std::int64_t kv_cache_tokens = 0;
  bool has_tokenizer = false;
  std::vector<RankInfo> ranks;
  /// The text of `eos_token` and its like, and of `chat_template`, where the model has them.
  std::map<std::string, std::string> tokenizer_config;
  /// vLLM's name for what drafts tokens, such as "ngram" or "eagle3"; or "none".
  std::string speculative_method = "none";
  /// The most drafts that a sequence verifies in a step.
  int num_speculative_tokens = 0;
  /// At most the size of the vocabulary.
  int max_logprobs = 20;
  std::string logprobs_mode = "raw_logprobs";
  /// What the host tier holds once all of it is pinned.
  std::int64_t host_cache_tokens = 0;
  /// The DP ranks of all replicas, each of which has a scheduler and a KV cache.
  int dp_ranks = 1;
  Task task = Task::kGenerate;
  bool takes_images = false;
  /// The text that stands for an image in a prompt, if the model takes them and has a tokenizer.
  std::string image_placeholder;
  /// The LoRA adapters that one step may mix. Zero without `enable_lora`.
  int max_loras = 0;
};

/// The pages that have been copied one way between the KV cache and its host tier.
struct TransferStats {
  /// Both are summed over the ranks.
  std::int64_t bytes = 0;
  double seconds = 0;
};

/// The load after the latest step.
struct EngineStats {
  int running = 0;
  int waiting = 0;
  /// The share of the KV cache that running requests hold, from 0 to 1.
  double kv_cache_usage = 0;
  std::int64_t preemptions = 0;
  /// An upper bound on how long a GPU has stood idle because the next step came late.
  double host_wait_seconds = 0;
  /// The steps so far that ran as two halves.
  std::int64_t tbo_split_steps = 0;
  /// And those that read a prefix once for all the sequences that share it.
  std::int64_t shared_prefix_steps = 0;
  /// For each rank, the choices so far that it was given to serve.
  std::vector<std::int64_t> requests_by_rank;
  /// How often a choice has sat out a step because its constraint's mask was not ready.
  std::int64_t late_masks = 0;
  /// How often a sequence has verified any drafts, how many, and how many of those were accepted.
  std::int64_t drafts = 0;
  std::int64_t draft_tokens = 0;
  std::int64_t accepted_tokens = 0;
  /// How often the first draft was accepted, the second, and so on.
  std::vector<std::int64_t> accepted_tokens_by_position;
  /// How often a sequence was decoded, with drafts or without. A step gives a sequence
  /// 1 + accepted_tokens / decode_steps tokens.
  std::int64_t decode_steps = 0;
  /// The tokens of prompts that all steps have computed, and those that they have generated.
  std::int64_t step_tokens = 0;
  /// How many steps had at most 1 of those, 2, 3 or 4, 5 to 8, and so on.
  std::vector<std::int64_t> steps_by_tokens;

  /// The tokens of admitted prompts, and those of them that were cached on the device or the host.
  std::int64_t queried_tokens = 0;
  std::int64_t device_hit_tokens = 0;
  std::int64_t host_hit_tokens = 0;
  // Shares of the host tier: what is pinned so far, what has content, and what copies are using.
  double host_cache_pinned = 0;
  double host_cache_resident = 0;
  double host_cache_usage = 0;
  TransferStats saved;
  TransferStats loaded;
  /// How many choices were cancelled while their pages were on their way back.
  std::int64_t cancelled_loads = 0;

  /// The images that were not in their cache, and the tokens that the vision tower has made.
  std::int64_t decoded_images = 0;
  std::int64_t encoded_image_tokens = 0;

  /// The names of the LoRA adapters that running and waiting choices have. They may repeat.
  std::vector<std::string> running_loras;
  std::vector<std::string> waiting_loras;

  /// The same for each DP rank alone. Empty if there is only one.
  std::vector<EngineStats> by_dp_rank;
};

/// What a router has decided for the requests of one submission.
struct Assignment {
  /// Below EngineInfo::dp_ranks. If it is unset, the engine chooses for each request.
  std::optional<int> dp_rank;
  /// Another server will continue them, so a recurrent state is saved as late as it can be used.
  bool is_handed_over = false;
};

/// The arguments of the model's chat template. JSON is passed as text.
struct Conversation {
  /// An array of messages in OpenAI's shape. A part {"type": "image"} becomes a placeholder.
  std::string messages;
  /// An object of further template variables, or empty.
  std::string variables;
  bool add_generation_prompt = true;
  bool continue_final_message = false;
  /// The text of a Jinja template to use in place of the model's, or empty.
  std::string chat_template;
};

// In sailfin/pooling.h.
struct PoolingRequest;
struct PoolingResult;

/// Not for use outside Sailfin.
struct ParsedConversation;
class CacheAccess;

/// Owns submitted requests: destroying it cancels those that have not finished.
/// An Output that was already on its way may still reach the callback afterwards.
class Submission {
 public:
  virtual ~Submission() = default;
  /// The DP rank that serves the request at this place in the call to Engine::submit.
  virtual int dp_rank_of(int /*request*/) const { return 0; }
};

/// A model being served. Every method may be called from any thread.
class __attribute__((visibility("default"))) Engine {
 public:
  /// Downloads the model if need be and loads it. Throws Error.
  explicit Engine(const EngineOptions& options);
  /// Ends unfinished requests with FinishReason::kError.
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// Queues all the requests, or throws RequestError and queues none. `on_output` is called on
  /// one thread that all requests share, so it must not block. If `stop` is requested while a
  /// constraint compiles, this throws Error at once.
  [[nodiscard]] std::unique_ptr<Submission> submit(std::vector<Request> requests,
                                                   std::function<void(Output)> on_output,
                                                   const std::stop_token& stop = {});
  [[nodiscard]] std::unique_ptr<Submission> submit(std::vector<Request> requests,
                                                   std::function<void(Output)> on_output,
                                                   const std::stop_token& stop,
                                                   const Assignment& assignment);

  /// Queues texts to embed or to score, or throws RequestError. `on_result` is called once, on a
  /// thread of the engine, so it must not block.
  [[nodiscard]] std::unique_ptr<Submission> pool(const PoolingRequest& request,
                                                 std::function<void(PoolingResult)> on_result);

  // These throw RequestError if the input is bad or the model has no tokenizer.
  std::vector<TokenId> tokenize(std::string_view text, bool add_special_tokens) const;
  /// The same ids, but quickly for what earlier texts with this `cache_salt` had too.
  std::vector<TokenId> tokenize(std::string_view text, bool add_special_tokens,
                                std::string_view cache_salt) const;
  std::string detokenize(std::span<const TokenId> tokens, bool skip_special_tokens) const;
  std::string apply_chat_template(const Conversation& conversation) const;
  std::string apply_chat_template(ParsedConversation&& conversation) const;

  /// Fetches, decodes and resizes a request's images, or finds those that came before with this
  /// `cache_salt`. Throws RequestError.
  std::vector<Image> read_images(std::span<const ImageSource> sources,
                                 std::string_view cache_salt = {}) const;
  /// Replaces each of a prompt's placeholders with the tokens of its image. Throws RequestError
  /// unless there is one for each image.
  std::vector<TokenId> expand_placeholders(std::vector<TokenId> prompt,
                                           std::span<const Image> images) const;

  /// A token's bytes in the middle of a text. Empty if the tokenizer lacks it or there is none.
  std::string token_bytes(TokenId token) const;
  /// The same token as tokenizer.json spells it, such as "Ġthe".
  std::string token_spelling(TokenId token) const;

  /// Reads a PEFT adapter from a folder or the hub. Throws RequestError if it cannot be served, or
  /// if the name is taken and it is not to replace that one. Each load has its own prefix cache.
  std::shared_ptr<const LoraAdapter> load_lora(const std::string& name, const std::string& path,
                                               bool replaces = false);
  /// Frees the name. Requests that have the adapter go on. False if there is none.
  bool unload_lora(std::string_view name);
  /// Null if there is none.
  std::shared_ptr<const LoraAdapter> find_lora(std::string_view name) const;
  /// By name.
  std::vector<std::shared_ptr<const LoraAdapter>> loras() const;

  /// Later requests find nothing that earlier ones have cached. Those go on undisturbed.
  void reset_prefix_cache();
  /// Not for use outside Sailfin.
  CacheAccess& cache_access();

  const EngineInfo& info() const;
  EngineStats stats() const;
  /// Why the engine can serve no more, such as a device error; nothing while it is healthy.
  std::optional<std::string> failure() const;

 private:
  struct __attribute__((visibility("hidden"))) Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace sailfin
