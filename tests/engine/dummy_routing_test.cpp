// Benchmarks on dummy weights mean little unless their tokens spread over the experts.

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "engine/deferred_device.h"
#include "engine/tiny_engine.h"

namespace sailfin {
namespace {

constexpr int kLayers = 48;
constexpr int kTokens = 512;
constexpr const char* kDeepQwen = R"({
  "architectures": ["Qwen3MoeForCausalLM"], "num_hidden_layers": 48, "hidden_size": 256,
  "vocab_size": 512, "max_position_embeddings": 1024, "use_sliding_window": false,
  "num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 16, "norm_topk_prob": true
})";
// Its gate has a mean, which every layer adds to all tokens alike.
constexpr const char* kDeepMiniMax = R"({
  "architectures": ["MiniMaxM3VLForCausalLM"], "num_hidden_layers": 48, "hidden_size": 256,
  "vocab_size": 512, "max_position_embeddings": 1024, "head_dim": 16,
  "num_experts": 32, "num_experts_per_tok": 4, "shared_intermediate_size": 64
})";

/// The rows of each expert.
std::vector<int> count_choices(const MoeArgs& args) {
  std::vector<int> counts(args.routing.experts.value);
  std::vector<int> ranking(counts.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  for (std::int64_t row = 0; row < args.logits.rows; ++row) {
    const auto* logits = static_cast<const float*>(args.logits.slice(row, 1).data);
    std::ranges::sort(ranking, std::greater(), [&](int expert) { return logits[expert]; });
    for (const int expert : std::span(ranking).first(args.routing.top_k)) ++counts[expert];
  }
  return counts;
}

void expect_even_routing(const char* overrides) {
  std::vector<std::vector<int>> layers;
  DeviceProbe probe;
  probe.before_moe = [&](const MoeArgs& args) {
    if (args.logits.rows == kTokens) layers.push_back(count_choices(args));
  };
  const auto core = start_tiny_model({.hf_overrides = overrides, .enforce_eager = true},
                                     create_deferred_device(probe));
  Request request = {.prompt = std::vector<TokenId>(kTokens), .sampling = {.max_tokens = 1}};
  std::iota(request.prompt.begin(), request.prompt.end(), 0);
  Replies(*core, {request}).wait();

  ASSERT_EQ(layers.size(), kLayers - 1) << "the last layer keeps one row";
  constexpr int kFairShare = kTokens * 4 / 32;
  for (const std::vector<int>& counts : layers) {
    EXPECT_GT(std::ranges::min(counts), kFairShare / 3);
    EXPECT_LT(std::ranges::max(counts), kFairShare * 2);
  }
}

TEST(DummyWeights, OnePromptSpreadsOverTheExpertsOfEveryLayer) { expect_even_routing(kDeepQwen); }

TEST(DummyWeights, SoItDoesBesideASharedExpert) { expect_even_routing(kDeepMiniMax); }

}  // namespace
}  // namespace sailfin
