#include "options/compat/foreign_flags.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <sstream>
#include <string_view>

#include "core/error.h"
#include "core/log.h"

namespace sailfin {
namespace {

using Takes = Foreign::Takes;
using Treatment = Foreign::Treatment;

/// Flags that are treated alike, for one reason.
struct Group {
  Treatment treatment;
  const char* reason;
  /// Separated by spaces: `switch`, `name=` with a value or `name=...` with several. Aliases follow
  /// the name after `|`. The values that a refused flag may still have follow the `=`, with commas.
  const char* flags;
};

constexpr Treatment kIgnored = Treatment::kIgnored;
constexpr Treatment kRefused = Treatment::kRefused;

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream{std::string(text)};
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

void refuse_unless_accepted(const std::string& name, const Foreign& foreign, const char* reason,
                            const std::string& value) {
  const auto is_given = [&](const std::string& known) {
    return strcasecmp(known.c_str(), value.c_str()) == 0;
  };
  if (foreign.takes == Takes::kNothing ? is_given("false")
                                       : std::ranges::any_of(foreign.accepted, is_given))
    return;
  if (foreign.accepted.empty()) fail("--{} is not supported: {}; leave it out", name, reason);
  fail("--{} is not supported as '{}': {}; leave it out, or give {}", name, value, reason,
       fmt::join(foreign.accepted, " or "));
}

Flag flag_of(const Group& group, const std::string& entry) {
  const std::size_t equals = entry.find('=');
  Foreign foreign = {group.treatment, Takes::kNothing};
  if (entry.ends_with("=...")) {
    foreign.takes = Takes::kValues;
  } else if (equals != std::string::npos) {
    foreign.takes = Takes::kValue;
    foreign.accepted = split(entry.substr(equals + 1), ',');
  }
  const std::vector<std::string> names = split(entry.substr(0, equals), '|');
  Flag flag = {.name = names.front(),
               .target = foreign,
               .help = fmt::format("{}.", group.reason),
               .aliases = {names.begin() + 1, names.end()}};
  flag.help.front() = static_cast<char>(std::toupper(flag.help.front()));
  flag.convert = [name = flag.name, foreign, reason = group.reason](const std::string& value) {
    if (foreign.treatment == kIgnored) {
      log_info("--{} changes nothing: {}", name, reason);
    } else {
      refuse_unless_accepted(name, foreign, reason, value);
    }
  };
  return flag;
}

std::vector<Flag> flags_of(std::initializer_list<Group> groups) {
  std::vector<Flag> flags;
  for (const Group& group : groups) {
    for (const std::string& entry : split(group.flags, ' ')) flags.push_back(flag_of(group, entry));
  }
  return flags;
}

}  // namespace

std::vector<Flag> foreign_engine_flags() {
  return flags_of({
      {kIgnored, "Sailfin has its own kernels",
       "attention-backend= attention-config= prefill-attention-backend= decode-attention-backend= "
       "sampling-backend= moe-backend= moe-runner-backend= fp8-gemm-backend= "
       "triton-attention-num-kv-splits= triton-attention-reduce-in-fp32 disable-cascade-attn "
       "disable-shared-experts-fusion enable-flashinfer enable-flashinfer-autotune "
       "enable-flashinfer-allreduce-fusion model-impl="},
      {kIgnored, "Sailfin compiles nothing, and picks the sizes of its graphs",
       "compilation-config|-cc= optimization-level|-O= level= enable-torch-compile "
       "torch-compile-max-bs= cuda-graph-max-bs= cuda-graph-bs=... cuda-graph-sizes=... "
       "cudagraph-capture-sizes=... cudagraph-mode= max-cudagraph-capture-size= "
       "max-seq-len-to-capture= disable-cuda-graph-padding enable-piecewise-cuda-graph "
       "disable-piecewise-cuda-graph"},
      {kIgnored, "Sailfin has one scheduler, which chunks prefills and runs ahead of a GPU",
       "enable-chunked-prefill enable-mixed-chunk async-scheduling disable-async-output-proc "
       "disable-overlap-schedule num-scheduler-steps= num-continuous-decode-steps= "
       "schedule-conservativeness= scheduler-delay-factor= "
       "scheduler-recv-interval= long-prefill-token-threshold= max-num-partial-prefills= "
       "stream-interval= sleep-on-idle"},
      {kIgnored, "this command's requests have no priority", "schedule-policy="},
      {kIgnored, "Sailfin keeps one cache on the device, and recomputes what it drops",
       "swap-space= preemption-mode= use-v2-block-manager prefix-caching-hash-algo= "
       "radix-eviction-policy= disable-chunked-prefix-cache disable-hybrid-kv-cache-manager"},
      {kIgnored, "Sailfin starts its own ranks, and picks their collectives",
       "distributed-executor-backend= worker-use-ray data-parallel-backend= "
       "data-parallel-rpc-port= all2all-backend= moe-a2a-backend= "
       "enable-deepep-moe deepep-mode= enable-nccl-nvls enable-symm-mem enable-p2p-check "
       "enable-dp-lm-head moe-dense-tp-size= nccl-port= dist-timeout= load-balance-method= "
       "dbo-decode-token-threshold= dbo-prefill-token-threshold="},
      {kIgnored, "Sailfin has its own loader and tokenizer",
       "max-parallel-loading-workers= model-loader-extra-config= safetensors-load-strategy= "
       "weight-loader-disable-mmap use-tqdm-on-load tokenizer-worker-num= tokenizer-pool-size= "
       "skip-tokenizer-init"},
      {kIgnored, "Sailfin serves text alone",
       "limit-mm-per-prompt= mm-processor-kwargs= mm-processor-cache-gb= mm-processor-cache-type= "
       "disable-mm-preprocessor-cache allowed-local-media-path= mm-encoder-tp-mode= "
       "mm-attention-backend= language-model-only"},
      {kIgnored, "Sailfin has one level of logging, and no profiler to start",
       "log-level= show-time-cost decode-log-interval= torch-profiler-dir= profiler-config= "
       "spec-trace-dir="},
      {kIgnored, "it only tunes a feature that is off",
       "max-loras= max-lora-rank= max-cpu-loras= max-loras-per-batch= lora-backend= "
       "speculative-domino-candidate-pool-size= speculative-dfly-block-size="},
      {kIgnored, "Sailfin picks the drafter's kernels, and what it reads",
       "speculative-attention-mode= speculative-draft-attention-backend= "
       "speculative-dsa-topk-backend= speculative-moe-runner-backend= speculative-moe-a2a-backend= "
       "speculative-enable-w4a4-mxfp4-megamoe speculative-dspark-lm-head-dtype= "
       "speculative-token-map= speculative-draft-window-size= speculative-draft-sink-size= "
       "enable-multi-layer-eagle"},
      {kIgnored, "the drafter follows the target's flags",
       "speculative-draft-load-format= speculative-draft-kv-cache-dtype="},
      {kIgnored, "the number of drafts always adapts",
       "speculative-adaptive speculative-adaptive-config= speculative-dspark-sps-table-path= "
       "speculative-dspark-confidence-sts-path= "
       "speculative-dspark-align-verify-tokens-to-graph-tier dspark-config="},
      {kIgnored, "a draft is accepted when it is the token that the target samples",
       "speculative-use-rejection-sampling speculative-use-block-verification"},
      {kIgnored, "lookup reads only the request's own tokens, and runs a tree as a chain",
       "speculative-ngram-min-bfs-breadth= speculative-ngram-max-bfs-breadth= "
       "speculative-ngram-match-type= speculative-ngram-capacity= "
       "speculative-ngram-external-corpus-path= speculative-ngram-external-sam-budget= "
       "speculative-ngram-external-corpus-max-tokens="},
      {kRefused, "Sailfin has no pipeline or context parallelism",
       "pipeline-parallel-size|pp-size|pp|-pp=1 decode-context-parallel-size|-dcp=1 "
       "prefill-context-parallel-size|-pcp=1"},
      {kRefused, "Sailfin spans nodes with --nnodes, --node-rank and --master-addr",
       "headless data-parallel-address= data-parallel-size-local= data-parallel-start-rank=0 "
       "data-parallel-rank="},
      {kRefused, "Sailfin does not move or repeat experts",
       "enable-eplb ep-num-redundant-experts=0"},
      {kRefused, "Sailfin has no lossy acceptance of drafts",
       "speculative-accept-threshold-single=1,1.0 speculative-accept-threshold-acc=1,1.0"},
      {kRefused, "Sailfin has no LoRA adapters",
       "enable-lora lora-modules=... lora-paths=... uno-lora-path="},
      {kRefused, "Sailfin does not offload or transfer weights or the KV cache",
       "cpu-offload-gb=0 kv-offloading-size=0 kv-transfer-config= kv-events-config= "
       "enable-hierarchical-cache enable-lmcache disaggregation-mode=null enable-sleep-mode "
       "enable-memory-saver"},
      {kRefused, "Sailfin only generates text from text",
       "task=auto,generate runner=auto,generate convert=auto,none is-embedding enable-multimodal "
       "enable-prompt-embeds enable-return-hidden-states"},
      {kRefused, "Sailfin reads config.json and tokenizer.json",
       "config-format=auto,hf tokenizer-mode=auto,hf,slow hf-config-path="},
      {kRefused, "Sailfin takes cache scales from the checkpoint, and quantizes by --quantization",
       "calculate-kv-scales quantization-param-path= torchao-config= index-cache-dtype=auto,bf16"},
      {kRefused, "Sailfin sizes the cache by --gpu-memory-utilization or --num-gpu-blocks-override",
       "kv-cache-memory-bytes="},
      {kRefused, "Sailfin computes as the model's config says",
       "disable-sliding-window enable-fp32-lm-head"},
  });
}

std::vector<Flag> foreign_server_flags() {
  return flags_of({
      {kIgnored, "that is always on",
       "enable-reasoning enable-metrics enable-cache-report enable-prompt-tokens-details "
       "enable-tokenizer-info-endpoint"},
      {kIgnored, "Sailfin logs no requests",
       "disable-log-requests enable-log-requests enable-log-outputs log-requests "
       "log-requests-level= max-log-len= log-level-http= uvicorn-log-level= "
       "disable-uvicorn-access-log"},
      {kIgnored, "Sailfin is one process with its own HTTP server",
       "api-server-count= disable-frontend-multiprocessing disable-fastapi-docs skip-server-warmup "
       "timeout-keep-alive="},
      {kIgnored, "structured output has one back end", "guided-decoding-backend= grammar-backend="},
      {kRefused, "Sailfin serves the lowest priority first", "enable-priority-scheduling"},
      {kRefused, "Sailfin has no settings for structured output",
       "structured-outputs-config= constrained-json-whitespace-pattern= "
       "constrained-json-disable-any-whitespace"},
      {kRefused, "Sailfin gives up to 20 of the model's own logprobs",
       "max-logprobs=20 logprobs-mode=raw_logprobs"},
      {kRefused, "Sailfin runs no plug-ins",
       "middleware= tool-parser-plugin= reasoning-parser-plugin= logits-processors=... "
       "enable-custom-logit-processor tool-server="},
      {kRefused, "that is left to each request",
       "allow-auto-truncate return-tokens-as-token-ids enable-force-include-usage stream-output "
       "response-role=assistant chat-template-content-format=auto,string "
       "preferred-sampling-params="},
      {kRefused, "Sailfin's HTTP server lacks that setting",
       "root-path= uds= ssl-ca-certs= ssl-cert-reqs=0 allow-credentials "
       R"(allowed-methods=["*"] allowed-headers=["*"])"},
      {kRefused, "Sailfin has no tracing or gRPC", "otlp-traces-endpoint= enable-trace grpc-mode"},
  });
}

std::vector<Flag> foreign_workload_flags() {
  return flags_of({
      {kRefused, "Sailfin's benchmarks lack that feature",
       "profile apply-chat-template lora-name=... pd-separated return-logprob prompt-suffix= "
       "ramp-up-strategy="},
  });
}

}  // namespace sailfin
