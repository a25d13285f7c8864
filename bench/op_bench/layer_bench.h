#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "ops/ops.h"
#include "random_weight.h"

namespace sailfin::bench {

/// The defaults are Llama-3.1-8B's.
struct LayerShape {
  int hidden = 4096;
  /// Of one expert, if there are any.
  int intermediate = 14336;
  int experts = 0;
  int top_k = 2;
  int vocab = 128256;
  AttentionShape attention = {.query_heads = 32,
                              .kv_heads = 8,
                              .head_dim = 128,
                              .page_size = 64,
                              .sparse = {.block_size = 128, .local_blocks = 1}};
  bool is_gated = false;
  DeltaNetShape delta_net = {
      .key_heads = 16, .value_heads = 48, .key_dim = 128, .value_dim = 128, .taps = 4};
};

struct Workload {
  LayerShape shape;
  /// As random_weight() names them. The head and the router stay in bfloat16.
  std::string weights = "bf16";
  DType cache_type = DType::kBFloat16;
  /// Names of ops, to run in this order.
  std::vector<std::string> ops;
  /// Only `query_count` and `context_length`, which is the true one, matter.
  std::vector<SequenceSpan> sequences;
  /// By how much the plan overestimates the length of each decode.
  int slack = 0;
  /// The least Step::decode_rows, as in a graph that was captured for longer spans.
  int decode_rows = 0;
  /// The first keys that decodes have in common, in groups of so many, or else all of them.
  int shared = 0;
  int sharers = 0;
  /// As in Step, if there are any.
  bool shares_keys = true;
  bool is_contended = false;
  /// How long to go on timing, after a warm-up of a third of that.
  double seconds = 0.03;
};

/// The mean for one pass through a workload's ops.
struct Measurement {
  double seconds = 0;
  double bytes = 0;
  double flops = 0;
  /// Those that got a row, whose weights alone count as bytes.
  double chosen_experts = 0;
};

/// Times ops of a layer with bfloat16 activations in a graph, on random data. Each pass has other
/// weights and another cache than the pass before, so nothing is found in L2.
class LayerBench {
 public:
  explicit LayerBench(Device& device);

  /// `tuned` is the same GPU, opened with the tuning that chooses the launches.
  Measurement measure(Device& tuned, const Workload& workload);
  double bandwidth_ceiling();

 private:
  class Run;

  /// Random values that caches are cut from.
  std::byte* pool(DType type);
  const Weight& weight(const WeightKind& kind, int pass);
  /// `kind` is that of one of them.
  const ExpertWeights& experts(const WeightKind& kind, int count, int pass);

  Device& device_;
  std::unique_ptr<Stream> stream_;
  std::map<DType, Buffer> pools_;
  std::map<std::pair<WeightKind, int>, std::unique_ptr<Weight>> weights_;
  std::map<std::tuple<WeightKind, int, int>, std::unique_ptr<ExpertWeights>> experts_;
};

}  // namespace sailfin::bench
