// A model with a recurrent state on the deferred device: in graphs, with the host a step ahead.

#include <gtest/gtest.h>

#include <vector>

#include "engine/deferred_device.h"
#include "engine/lone_replies.h"

namespace sailfin {
namespace {

constexpr const char* kHybrid = R"({
  "architectures": ["Qwen3_5ForCausalLM"], "model_type": "qwen3_5_text", "head_dim": 16,
  "linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 16,
  "linear_value_head_dim": 16, "num_hidden_layers": 4, "mtp_num_hidden_layers": 1,
  "max_position_embeddings": 320
})";

/// Prompts and replies that are long enough for snapshots.
std::vector<Request> long_requests() {
  std::vector<Request> requests = mixed_requests();
  requests.resize(18);
  for (std::size_t i = 0; i < requests.size(); ++i) {
    std::vector<TokenId>& prompt = requests[i].prompt;
    SamplingParams& sampling = requests[i].sampling;
    if (i % 5 > 0) prompt.insert(prompt.begin(), 100, static_cast<TokenId>(i / 6));
    // Few tokens make many matches.
    if (i % 2 == 0) sampling.logit_bias = {{10, 30}, {11, 29}};
    if (i % 4 == 2) sampling.max_tokens = 150;
    if (i % 7 == 0) sampling.bad_words = {"d", "ee"};
  }
  return requests;
}

TEST(RecurrentState, NoPathThroughTheEngineChangesAReply) {
  for (const auto& [config, blocks] :
       {std::pair("none", 400), std::pair("none", 70), std::pair(R"({"method": "ngram"})", 70),
        std::pair(R"({"method": "mtp", "enable_adaptive_verification": false})", 60)}) {
    SCOPED_TRACE(testing::Message() << config << " in " << blocks << " blocks");
    DeviceProbe probe;
    const auto core = start_tiny_model({.hf_overrides = kHybrid,
                                        .max_num_seqs = 6,
                                        .max_num_batched_tokens = 53,
                                        .num_gpu_blocks_override = blocks,
                                        .speculative_config = config},
                                       create_deferred_device(probe), /*has_tokenizer=*/true);
    const int allocations = probe.allocations;
    expect_replies_as_if_alone(*core, long_requests(), kHybrid);
    EXPECT_EQ(probe.allocations, allocations);
    EXPECT_GT(probe.replays_ahead, 0);
    EXPECT_EQ(core->stats().preemptions > 0, blocks < 100);
    EXPECT_EQ(core->stats().draft_tokens > 0, config != std::string_view("none"));
  }
}

}  // namespace
}  // namespace sailfin
