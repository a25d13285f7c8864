#include "options/compat/foreign_flags.h"

#include "options/compat/flag_group.h"

// A flag is ignored only if the other engine gives the same replies without it, rounding aside.
// scripts/peer_flags.py names the flags of vLLM and SGLang that are missing here.
namespace sailfin {

using enum Foreign::Treatment;

std::vector<Flag> foreign_engine_flags() {
  return flags_of({
      {kIgnored, "Sailfin has its own kernels",
       "attention-backend= prefill-attention-backend= decode-attention-backend= "
       "sampling-backend= moe-backend= moe-runner-backend= fp8-gemm-backend= "
       "triton-attention-num-kv-splits= triton-attention-reduce-in-fp32 disable-cascade-attn "
       "disable-shared-experts-fusion enable-flashinfer enable-flashinfer-autotune "
       "enable-flashinfer-allreduce-fusion model-impl= kernel-config= linear-backend= "
       "ir-op-priority= monokernel sparse-indexer-topk-backend= performance-mode= "
       "gdn-prefill-backend= kda-prefill-backend= kda-decode-backend= linear-attn-backend= "
       "linear-attn-decode-backend= linear-attn-prefill-backend= linear-attn-verify-backend= "
       "mamba-backend= mamba-ssu-algorithm= mamba-prefill-backend= use-replayssm "
       "replayssm-buffer-len= enable-linear-replayssm enable-linear-replayssm-spec "
       "linear-replayssm-cache-len= enable-tf32-matmul enable-lean-attention "
       "enable-nvidia-megakernel enable-amd-monokernel fp4-gemm-backend= bf16-gemm-backend= "
       "dsa-prefill-backend= dsa-triton-union= dsa-decode-backend= "
       "dsa-paged-mqa-logits-backend= dsa-topk-backend= dsv4-prefill-backend= "
       "dsv4-attn-backend= enable-dsa-fused-indexer enable-flashmla-prefill-token-packing "
       "disable-flashinfer-autotune flashinfer-autotune-skip-ops=... "
       "flashinfer-mla-disable-ragged triton-attention-split-tile-size= "
       "enable-fused-qk-norm-rope enable-fused-moe-sum-all-reduce enforce-shared-experts-fusion "
       "attn-prefill-chunk-size="},
      {kIgnored, "Sailfin compiles nothing, and picks the sizes of its graphs",
       "compilation-config|-cc= optimization-level|-O= level= enable-torch-compile "
       "torch-compile-max-bs= cuda-graph-max-bs= cuda-graph-bs=... cuda-graph-sizes=... "
       "cudagraph-capture-sizes=... cudagraph-mode= max-cudagraph-capture-size= "
       "max-seq-len-to-capture= disable-cuda-graph-padding enable-piecewise-cuda-graph "
       "disable-piecewise-cuda-graph cuda-graph-config= cuda-graph-backend-decode= "
       "cuda-graph-backend-prefill= cuda-graph-max-bs-decode= cuda-graph-max-bs-prefill= "
       "cuda-graph-max-seq-len-prefill= cuda-graph-bs-decode=... cuda-graph-bs-prefill=... "
       "cuda-graph-prefill-max-context|context-bucket= cuda-graph-persistence= "
       "cuda-graph-persistence-config= disable-prefill-cuda-graph enable-cudagraph-gc "
       "debug-cuda-graph enable-torch-compile-debug-mode jit-monitor-mode= jit-monitor-verbose"},
      {kIgnored, "Sailfin has one scheduler, which chunks prefills and runs ahead of a GPU",
       "enable-chunked-prefill enable-mixed-chunk async-scheduling disable-async-output-proc "
       "disable-overlap-schedule num-scheduler-steps= num-continuous-decode-steps= "
       "schedule-conservativeness= scheduler-delay-factor= scheduler-recv-interval= "
       "long-prefill-token-threshold= max-num-partial-prefills= stream-interval= sleep-on-idle "
       "async-scheduling-depth= long-prefill-token-threshold-adaptive "
       "scheduler-reserve-full-isl watermark= prefill-schedule-interval= enable-prefill-hold "
       "prefill-hold-ttft-weight= prefill-hold-max-wait= cache-aware-admission-window= "
       "cache-aware-admission-threshold= prefill-decode-interval= "
       "prefill-decode-interval-min-bs= prefill-max-requests= enable-prefill-delayer "
       "prefill-delayer-max-delay-passes= prefill-delayer-token-usage-low-watermark= "
       "prefill-delayer-forward-passes-buckets=... prefill-delayer-wait-seconds-buckets=... "
       "prefill-delayer-queue-min-ratio= prefill-delayer-max-delay-ms= prefill-delayer-mode= "
       "prefill-delayer-fill-ratio= prefill-delayer-stall-ticks= prefill-delayer-ttft-ticks= "
       "prefill-delayer-kv-high-watermark= min-free-slots-delay= shortest-prefill-aging-factor= "
       "uniboost-gamma= enable-uniboost-gamma-ada retraction-policy= "
       "disable-priority-preemption"},
      {kIgnored, "this command's requests have no priority", "schedule-policy="},
      {kIgnored, "Sailfin has its own cache and host tier",
       "hicache-write-policy= hicache-io-backend= hicache-mem-layout= "
       "swap-space= preemption-mode= use-v2-block-manager prefix-caching-hash-algo= "
       "radix-eviction-policy= disable-chunked-prefix-cache disable-hybrid-kv-cache-manager "
       "enable-extensible-kv-cache enable-cumem-allocator prefix-cache-retention-interval= "
       "prefix-match-unit= radix-eviction-policy-config= enable-page-major-kv-layout "
       "enable-unified-memory enable-session-radix-cache strip-thinking-cache "
       "swa-full-tokens-ratio= swa-prefix-tails= disable-hybrid-swa-memory mamba-block-size= "
       "mamba-cache-mode= mamba-radix-cache-strategy|mamba-scheduler-strategy= "
       "mamba-track-interval= mamba-max-states-per-path= mamba-full-memory-ratio= "
       "max-mamba-cache-size= enable-mamba-shared-prefix-checkpoint "
       "hybrid-cache-checkpoints-level= state-checkpoint-interval-tokens="},
      {kIgnored, "the matrix of a recurrent state stays in float32",
       "mamba-cache-dtype= mamba-ssm-cache-dtype= mamba-ssm-dtype= "
       "enable-mamba-cache-stochastic-rounding"},
      {kIgnored, "it only cuts the context down to a model's window, as --max-model-len can",
       "disable-sliding-window"},
      {kIgnored, "Sailfin starts its own ranks, and picks their collectives",
       "distributed-executor-backend= worker-use-ray data-parallel-backend|-dpb= "
       "data-parallel-rpc-port|-dpp= all2all-backend= moe-a2a-backend= enable-deepep-moe "
       "deepep-mode= enable-nccl-nvls enable-symm-mem enable-p2p-check enable-dp-lm-head "
       "moe-dense-tp-size= nccl-port= dist-timeout= load-balance-method= "
       "dbo-decode-token-threshold= dbo-prefill-token-threshold= use-ray numa-bind "
       "numa-bind-nodes=... numa-bind-cpus=... numa-node=... distributed-timeout-seconds= "
       "cpu-distributed-timeout-seconds= all2all-timeout-seconds= "
       "data-parallel-coordinator-startup-timeout-seconds= dp-sync-interval= dp-load-balance= "
       "disable-nccl-for-dp-synchronization enable-batch-sharded-sampling "
       "enable-shm-tensor-arena expert-placement-strategy= ubatch-size= dbo-schedule= "
       "enable-single-batch-overlap tbo-token-distribution-threshold= enable-mscclpp "
       "enable-torch-symm-mem pre-warm-nccl boundary-reduction= "
       "enforce-disable-flashinfer-allreduce-fusion flashinfer-allreduce-fusion-backend= "
       "flashinfer-a2a-dispatch-type= disable-flashinfer-cutlass-moe-fp4-allgather "
       "enable-aiter-allreduce-fusion|enable-rocm-allreduce-fusion "
       "disable-aiter-allreduce-fusion-in-prefill disable-aiter-allreduce-fusion-in-decode "
       "deepep-v2-mode= deepep-dispatcher-output-dtype= deepep-config= enable-waterfill "
       "enable-dp-attention-local-control-broadcast enable-tp-lm-head-all-to-all "
       "lm-head-vp-size= enable-attn-tp-input-scattered disable-attn-tp-gather "
       "enable-shared-experts-attn-tp shared-experts-tp-size= enable-dense-mlp-attn-tp "
       "enable-layernorm-sp layernorm-sp-min-tokens= engine-info-bootstrap-port="},
      {kIgnored, "Sailfin has its own loader and tokenizer",
       "max-parallel-loading-workers= safetensors-load-strategy= "
       "weight-loader-disable-mmap use-tqdm-on-load tokenizer-worker-num= tokenizer-pool-size= "
       "skip-tokenizer-init code-revision= allow-deprecated-quantization ignore-patterns=... "
       "pt-load-map-location= safetensors-prefetch-num-threads= "
       "safetensors-prefetch-block-size= shuffle-safetensors-files release-weight-page-cache "
       "enable-ep-weight-filter startup-weight-load-mode= weight-loader-prefetch-checkpoints "
       "weight-loader-prefetch-num-threads= weight-loader-drop-cache-after-load "
       "renderer-num-workers= tokenizer-backend= detokenizer-worker-num= "
       "enable-dynamic-batch-tokenizer dynamic-batch-tokenizer-batch-size= "
       "dynamic-batch-tokenizer-batch-timeout= enable-tokenizer-batch-encode "
       "disable-tokenizer-batch-decode"},
      {kIgnored, "Sailfin has one way to take images, and takes no video or audio",
       "mm-processor-cache-type= disable-mm-preprocessor-cache "
       "mm-encoder-tp-mode= mm-attention-backend= mm-hasher-algorithm= "
       "mm-shm-cache-max-object-size-mb= mm-shm-cache-buffer-name= mm-encoder-attn-backend= "
       "mm-encoder-attn-dtype= mm-encoder-fp8-scale-path= mm-encoder-fp8-scale-save-path= "
       "mm-encoder-fp8-scale-save-margin= mm-encoder-fp8-scale-save-every-wrap mm-tensor-ipc= "
       "mm-processor-device= mm-ipc-gpu-memory-gb= mm-device-do-normalize "
       "mm-tensor-refs-config= mm-enable-dp-encoder mm-processor-worker-num= "
       "mm-io-worker-num= mm-preprocess-cache-size-mb= mm-global-cache-backend= "
       "mm-feature-transport= media-io-kwargs= "
       "video-pruning-rate= video-pruning-method= "
       "interleave-mm-strings skip-mm-profiling disable-chunked-mm-input encoder-cache-size= "
       "enable-multimodal enable-broadcast-mm-inputs-process enable-prefix-mm-cache "
       "enable-mm-global-cache enable-token-space-processor "
       "enable-precise-embedding-interpolation trust-mm-content-hashes trust-request-mm-kwargs "
       "image-processor-backend= asr-max-buffer-seconds= "
       "asr-max-concurrent-sessions="},
      {kRefused, "use --mm-processor-kwargs", "mm-process-config="},
      {kRefused, "name one folder in --allowed-local-media-path",
       "allowed-local-media-paths=... allow-local-media-files"},
      {kIgnored, "Sailfin has one level of logging, and no profiler to start",
       "log-level= show-time-cost decode-log-interval= torch-profiler-dir= profiler-config= "
       "spec-trace-dir= logging-config= aggregate-engine-logging "
       "enable-logging-iteration-details log-schedule-decisions enable-layerwise-nvtx-tracing "
       "enable-layerwise-nvtx-marker enable-profile-cuda-graph ray-workers-use-nsight "
       "mark-trace watchdog-config= soft-watchdog-timeout= crash-dump-folder= "
       "debug-tensor-dump-output-folder= debug-tensor-dump-layers=... "
       "debug-tensor-dump-input-file= msprobe-dump-config= kv-canary-real-data= kv-canary= "
       "kv-canary-sweep-interval= expert-distribution-recorder-mode= "
       "expert-distribution-recorder-buffer-size= expert-balancedness-report-mode= "
       "fail-on-environ-validation"},
      {kIgnored, "Sailfin has one way to run LoRA adapters, and refuses those that it cannot",
       "lora-backend= lora-split-k-reduction= lora-dtype= lora-eviction-policy= "
       "lora-use-virtual-experts lora-strict-loading lora-drain-wait-threshold= "
       "max-expert-lora-rank= max-lora-cls-labels= max-lora-chunk-size= max-loaded-loras= "
       "max-host-loras= max-device-loras= device-lora-eviction-policy= fully-sharded-loras "
       "specialize-active-lora enable-lora-embedding-modules enable-lora-overlap-loading "
       "enable-mixed-moe-lora-format enable-moe-shared-loras experts-shared-outer-loras"},
      {kIgnored, "it only tunes a feature that is off",
       "speculative-domino-candidate-pool-size= speculative-dfly-block-size= "
       "sleep-mode-backend= sleep-mode-offload-cudagraph sleep-preserve-parameter-names=... "
       "enable-nccl-comm-suspend enable-weights-cpu-backup enable-draft-weights-cpu-backup "
       "dcp-comm-backend= dcp-q-replicate dcp-kv-cache-interleave-size= dcp-replicate-q-proj "
       "dcp-config= cp-kv-cache-interleave-size= cp-strategy= cp-kv-layout= "
       "enable-cp-decode-attn-tp pp-microbatch-min-tokens= pp-max-micro-batch-size= "
       "pp-async-batch-depth= enable-dynamic-chunking eplb-config= eplb-algorithm= "
       "eplb-rebalance-num-iterations= eplb-rebalance-layers-per-chunk= "
       "eplb-min-rebalancing-utilization-threshold= ep-dispatch-algorithm= "
       "elastic-ep-max-dp-size= elastic-ep-scale-timeout= elastic-ep-retiree-lifecycle= "
       "elastic-ep-reuse-cuda-graph elastic-ep-join-rank-offset= elastic-ep-initial-size= "
       "max-ep-size= fault-tolerance-config= mooncake-ib-device= "
       "offload-backend= offload-num-in-group= offload-prefetch-step= offload-params=... "
       "offload-mode= cpu-offload-params=... paged-experts-num-resident= "
       "paged-experts-enable-disk paged-experts-host-memory-gb= kt-method= kt-cpuinfer= "
       "kt-threadpool-count= kt-num-gpu-experts= kt-max-deferred-experts-per-token= "
       "hicache-storage-prefetch-policy= hicache-storage-backend-extra-config= "
       "hicache-storage-prefetch-retry-poll-interval= "
       "hicache-storage-prefetch-retry-max-attempts= hicache-storage-key-scheme= "
       "hicache-storage-head-partition= hicache-storage-layer-partition= "
       "unified-cache-external-linker-backend= unified-cache-external-linker-config= "
       "enable-linker-mla-dedup hisparse-config|hierarchical-sparse-attention-extra-config= "
       "hi-engram-config= lmcache-config-file= flexkv-config-file= "
       "disaggregation-decode-allocation-policy= disaggregation-decode-first-token-stream= "
       "disaggregation-transfer-backend= disaggregation-enable-kv-checksum "
       "disaggregation-bootstrap-port= disaggregation-ib-device= "
       "disaggregation-max-top-logprobs-num= disaggregation-decode-enable-radix-cache "
       "disaggregation-decode-radix-cache-prompt-only disaggregation-decode-retraction-backup= "
       "disaggregation-decode-extra-slots= disaggregation-decode-polling-interval= "
       "disaggregation-decode-host-receive-threshold= disagg-prefill-max-num-seqs= "
       "disagg-constrained num-reserved-decode-tokens= optimistic-prefill-attempts= "
       "max-num-inflight-kv-loads= max-async-kv-loads-per-step= decoupled-spec-bind-endpoint= "
       "decoupled-spec-connect-endpoints= decoupled-spec-rank= encoder-transfer-backend= "
       "encoder-urls=... encoder-bootstrap-port= encoder-register-urls=... "
       "enable-adaptive-dispatch-to-encoder ec-manager-config= "
       "remote-instance-weight-loader-seed-instance-ip= "
       "remote-instance-weight-loader-seed-instance-service-port= "
       "remote-instance-weight-loader-send-weights-group-ports= "
       "remote-instance-weight-loader-backend= modelexpress-config= weight-cache-socket= "
       "weight-cache-timeout= weight-cache-transport= watermark-algorithm= "
       "return-aux-hidden-state-layer-ids=... sampling-mask-max-tokens= dllm-algorithm-config= "
       "dllm-fdfo disable-normalize-embedding enable-flash-late-interaction "
       "prefill-kv-cache-dequant-dtype= mamba-cache-philox-rounds= int8-mamba-ckpt-size= "
       "collect-detailed-traces=... trace-modules= otlp-service-name= "
       "forward-pass-metrics-worker-id= forward-pass-metrics-ipc-name= "
       "export-metrics-to-file-dir= data-parallel-supervisor-port= "
       "dp-supervisor-probe-interval-s= dp-supervisor-probe-timeout-s= "
       "dp-supervisor-probe-failure-threshold= grpc-response-timeout-secs= "
       "http2-max-concurrent-streams= http2-initial-connection-window-size= sidecar-args= "
       "endpoint-plugin-stop-timeout= fingerprint-value= file-storage-path= "
       "schedule-low-priority-values-first priority-scheduling-preemption-threshold="},
      {kIgnored, "Sailfin picks the drafter's kernels, and what it reads",
       "speculative-attention-mode= speculative-draft-attention-backend= "
       "speculative-dsa-topk-backend= speculative-moe-runner-backend= "
       "speculative-moe-a2a-backend= speculative-enable-w4a4-mxfp4-megamoe "
       "speculative-dspark-lm-head-dtype= speculative-token-map= speculative-draft-window-size= "
       "speculative-draft-sink-size= enable-multi-layer-eagle"},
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
      {kIgnored, "Sailfin has no Python garbage to collect",
       "gc-threshold=... gc-freeze-on-idle-secs= gc-warning-threshold-secs="},
      {kIgnored, "Sailfin has a fixed set of metrics",
       "show-hidden-metrics-for-version= kv-cache-metrics kv-cache-metrics-sample= "
       "custom-histogram-buckets= cudagraph-metrics enable-mfu-metrics "
       "enable-metrics-for-all-schedulers extra-metric-labels= "
       "tokenizer-metrics-custom-labels-header= tokenizer-metrics-allowed-custom-labels=... "
       "bucket-time-to-first-token=... bucket-inter-token-latency=... "
       "bucket-e2e-request-latency=... prompt-tokens-buckets=... generation-tokens-buckets=... "
       "load-snapshot-publish-interval="},
      {kIgnored, "it is for a model or a device that Sailfin does not serve",
       "enable-hc-sp swa-bounded-replay enable-encoder-swa-bounded-replay "
       "enable-decoder-swa-bounded-replay engram-config= ple-offload-embedding "
       "ple-offload-backend= ple-offload-dir= enable-scattered-sconv "
       "enable-megamoe-for-layernorm-sp c128-page-size= fuseep-mode= moe-ascend-ops-config= "
       "mlx-enable-sampling cohere-is-reasoning-model cohere-format="},
      {kRefused, "Sailfin has no pipeline or context parallelism",
       "pipeline-parallel-size|pp-size|pp|-pp=1 decode-context-parallel-size|dcp-size|-dcp=1 "
       "prefill-context-parallel-size|-pcp=1 attn-cp-size|attention-context-parallel-size=1 "
       "enable-prefill-cp enable-kv-cache-sharding enable-dsa-cache-layer-split"},
      {kRefused, "Sailfin spans nodes with --nnodes, --node-rank and --master-addr",
       "data-parallel-address|-dpa= "
       "data-parallel-start-rank|-dpr=0 data-parallel-rank|-dpn= data-parallel-hybrid-lb|-dph "
       "data-parallel-external-lb|-dpe data-parallel-multi-port-external-lb|-dpm "
       "headless-client-handshake-address= gated-launch-port="},
      {kRefused, "Sailfin keeps each weight on fixed ranks",
       "enable-eplb|eplb-enable ep-num-redundant-experts=0 moe-dp-size|moe-data-parallel-size=1 "
       "dwdp-size=1 dense-dwdp-size|kda-dwdp-size=1 shared-experts-dwdp-size=1 "
       "init-expert-location=trivial enable-elastic-ep elastic-ep-backend= "
       "elastic-ep-join-mode= enable-elastic-expert-backup enable-fault-tolerance fake-eplb"},
      {kRefused, "Sailfin has no lossy acceptance of drafts",
       "speculative-accept-threshold-single=1,1.0 speculative-accept-threshold-acc=1,1.0"},
      {kRefused, "an adapter applies only to the language model, and to requests that name it",
       "uno-lora-path= enable-tower-connector-lora default-mm-loras="},
      {kRefused, "only `sailfin serve` joins a fleet", "kv-transfer-config= kv-events-config="},
      {kRefused, "Sailfin offloads only the KV cache, and only to the host's memory",
       "cpu-offload-gb=0 kv-offloading-backend=native "
       "hicache-storage-backend= hicache-host-memory-mode=cache "
       "enable-lmcache disaggregation-mode=null "
       "enable-sleep-mode enable-memory-saver offload-group-size=0,-1 enable-paged-experts "
       "kt-weight-path= enable-flexkv enable-hisparse enable-hi-engram "
       "enable-unified-cache-external-linker disaggregation-decode-enable-offload-kvcache "
       "enable-pd-role-switch decoupled-spec-role=null ec-transfer-config= ec-events-config= "
       "weight-transfer-config= model-share-config= checkpoint-prepare-on-startup "
       "checkpoint-engine-wait-weights-before-ready weight-cache-mode=off "
       "remote-instance-weight-loader-start-seed-via-transfer-engine enable-rapidserve"},
      {kRefused, "Sailfin generates only text, from text and images",
       "enable-prompt-embeds enable-return-hidden-states "
       "enable-mm-embeds mm-encoder-only encoder-only language-only enable-mis "
       "prefill-only-disable-kv-cache diffusion-config|-dc= dllm-algorithm="},
      {kRefused, "Sailfin reads config.json and tokenizer.json",
       "config-format=auto,hf tokenizer-mode=auto,hf,slow hf-config-path= "
       "model-config-parser=auto,hf decrypted-config-file= decrypted-draft-config-file="},
      {kRefused,
       "Sailfin takes cache scales from the checkpoint, and quantizes by --quantization or "
       "--online-quant-config",
       "calculate-kv-scales quantization-param-path= torchao-config= "
       "quantization-config= modelopt-quant= "
       "modelopt-checkpoint-restore-path= quantize-and-serve rl-quant-profile= "
       "enable-quant-communications"},
      {kRefused, "Sailfin computes as the model's config says",
       "enable-fp32-lm-head training-free-loop= "
       "inkling2-loop-num-passes= inkling2-loop-share-cache enable-flashindexer "
       "kv-sharing-fast-prefill rl-on-policy-target="},
      {kRefused, "Sailfin returns only tokens and their logprobs",
       "enable-return-routed-experts return-sampling-mask return-hidden-states-mode= "
       "enable-return-aux-hidden-states enable-return-indexer-topk "
       "enable-prefill-weight-versions aux-output-config="},
      {kRefused, "Sailfin's sampler lacks that",
       "masked-token-ids=... use-fp64-gumbel enable-trace-replay enable-watermark "
       "watermark-config="},
      {kRefused, "Sailfin only reads a checkpoint, and checks no checksum list",
       "model-checksum= delete-ckpt-after-loading modelopt-checkpoint-save-path= "
       "modelopt-export-path="},
      {kRefused, "Sailfin lacks that number format",
       "index-cache-dtype=auto,bf16 "
       "kv-cache-dtype-skip-layers=... indexer-kv-cache-dtype= qsa-indexer-dtype=auto "
       "enable-deepseek-v4-fp4-indexer enable-fp4-indexer enable-dsa-fp4-indexer "
       "enable-w4a4-mxfp4-megamoe flashinfer-mxfp4-moe-precision=default,bf16 "
       "enable-int8-mamba-checkpoint"},
      {kRefused, "Sailfin runs no Python of yours",
       "model-class-overrides= worker-cls=auto worker-extension-cls= scheduler-cls= "
       "io-processor-plugin= custom-weight-loader=... forward-hooks= radix-cache-backend="},
      {kRefused, "Sailfin takes its GPUs from --devices", "gpu-id-step=1"},
  });
}

std::vector<Flag> foreign_server_flags() {
  return flags_of({
      {kIgnored, "that is always on",
       "enable-reasoning enable-metrics enable-cache-report enable-prompt-tokens-details "
       "enable-tokenizer-info-endpoint enable-server-load-tracking"},
      {kIgnored, "Sailfin logs no prompts, and its access log is --access-log",
       "disable-log-requests enable-log-requests enable-log-outputs log-requests "
       "log-requests-level= max-log-len= log-level-http= uvicorn-log-level= "
       "enable-log-deltas log-error-stack log-requests-format= "
       "log-requests-target=... "
       "uvicorn-access-log-exclude-prefixes=... enable-request-time-stats-logging"},
      {kIgnored, "Sailfin is one process with its own HTTP server",
       "api-server-count|-asc= disable-frontend-multiprocessing disable-fastapi-docs "
       "skip-server-warmup timeout-keep-alive= h11-max-incomplete-event-size= "
       "h11-max-header-count= enable-offline-docs enable-http-worker-reuseport warmups= "
       "batch-notify-size="},
      {kIgnored, "structured output has one back end", "guided-decoding-backend= grammar-backend="},
      {kRefused, "Sailfin serves the lowest priority first", "enable-priority-scheduling"},
      {kRefused, "Sailfin has no settings for structured output",
       "constrained-json-whitespace-pattern= "
       "constrained-json-disable-any-whitespace constrained-json-max-whitespace-cnt= "
       "tool-strict-level=auto enable-strict-thinking="},
      {kRefused, "Sailfin runs no plug-ins",
       "middleware= tool-parser-plugin= reasoning-parser-plugin= logits-processors=... "
       "enable-custom-logit-processor tool-server= sidecar="},
      {kRefused, "that is left to each request",
       "allow-auto-truncate stream-output response-role=assistant "
       "chat-template-content-format=auto,string preferred-sampling-params= "
       "exclude-tools-when-tool-choice-none "
       "anthropic-disabled-thinking-effort=auto default-priority-value=0 return-input-ids "
       "return-output-ids incremental-streaming-output"},
      {kRefused, "Sailfin's HTTP server lacks that setting",
       "ssl-ca-certs= ssl-cert-reqs=0 allow-credentials allowed-methods=[\"*\"] "
       "allowed-headers=[\"*\"] enable-ssl-refresh ssl-ciphers= ssl-keyfile-password= "
       "admin-api-key= enable-http2 max-num-queued-tokens= "
       "abort-on-priority-when-disabled"},
      {kRefused, "Sailfin has no tracing or gRPC, and pushes no metrics",
       "otlp-traces-endpoint= enable-trace grpc-mode grpc grpc-port= load-publish-endpoint=off "
       "enable-forward-pass-metrics export-metrics-to-file"},
      {kRefused,
       "Sailfin takes the template from --chat-template, and the markers from --reasoning-parser",
       "hf-chat-template-name= completion-template= "
       "reasoning-config= inkling2-tool-call-author-name-mode="},
      {kRefused, "Sailfin's API lacks those routes or fields",
       "tokens-only enable-scale-out enable-response-store "
       "enable-streaming-session "
       "per-request-spec-decode-metrics=none fingerprint-mode=none weight-version=default"},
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
