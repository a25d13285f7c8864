// Adapters on the path that a GPU takes. tests/lora holds the plain path to peft.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <fstream>
#include <random>
#include <variant>

#include "backends/cpu/cpu_device.h"
#include "engine/deferred_device.h"
#include "engine/lone_replies.h"
#include "ops/watched_device.h"

namespace sailfin {
namespace {

constexpr int kAdapters = 3;
/// Of the tiny model's projections that are adapted here.
constexpr int kWidth = 64;

class LoraTest : public testing::Test {
 protected:
  void SetUp() override {
    write(0, 4, {"self_attn.q_proj", "mlp.up_proj"});
    write(1, 20, {"self_attn.o_proj", "mlp.gate_proj", "mlp.down_proj"});
    write(2, 16, {"self_attn.q_proj"});
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  EngineOptions with_adapters(EngineOptions options) const {
    for (int index = 0; index < kAdapters; ++index) {
      options.lora_modules.push_back(fmt::format("{0}={1}/{0}", index, folder_.string()));
    }
    options.max_lora_rank = 20;
    return options;
  }

  static Replies::Joined replies(EngineCore& core) {
    std::vector<Request> requests = mixed_requests();
    for (std::size_t i = 0; i < requests.size(); ++i) {
      requests[i].lora = core.loras().find(std::to_string(i % (kAdapters + 1)));
    }
    return Replies(core, requests).wait();
  }

 private:
  void write(int index, int rank, const std::vector<const char*>& modules) const {
    const std::filesystem::path folder = folder_ / std::to_string(index);
    std::filesystem::create_directories(folder);
    std::ofstream(folder / "adapter_config.json")
        << fmt::format(R"({{"r": {0}, "lora_alpha": {0}}})", rank);
    std::mt19937 random(index);
    std::vector<float> values;
    std::string header;
    for (int layer = 0; layer < 2; ++layer) {
      for (const char* module : modules) {
        for (const char side : {'A', 'B'}) {
          const std::size_t start = sizeof(float) * values.size();
          for (int i = 0; i < rank * kWidth; ++i)
            values.push_back(random() % 1000 / 2000.0F - 0.25F);
          header += fmt::format(
              R"({}"model.layers.{}.{}.lora_{}.weight": {{"dtype": "F32", "shape": [{}, {}], )"
              R"("data_offsets": [{}, {}]}})",
              header.empty() ? '{' : ',', layer, module, side, side == 'A' ? rank : kWidth,
              side == 'A' ? kWidth : rank, start, sizeof(float) * values.size());
        }
      }
    }
    header += '}';
    const std::uint64_t size = header.size();
    std::ofstream file(folder / "adapter_model.safetensors", std::ios::binary);
    file.write(reinterpret_cast<const char*>(&size), sizeof(size)) << header;
    file.write(reinterpret_cast<const char*>(values.data()),
               static_cast<std::streamsize>(sizeof(float) * values.size()));
  }

  std::filesystem::path folder_ = tiny_folder().string() + "-adapters";
};

TEST_F(LoraTest, GraphsDraftsAndSlotsThatChangeHandsChangeNoReply) {
  const auto alone = start_tiny_model(
      with_adapters({.max_num_seqs = 1, .enable_prefix_caching = false}), create_cpu_device());
  const Replies::Joined due = replies(*alone);
  const std::string drafter = fmt::format(R"({{"model": "{}"}})", tiny_folder().string());
  for (const auto& [slots, speculation] : {std::pair(3, std::string("none")), {2, drafter}}) {
    EngineOptions options = with_adapters({.max_num_seqs = 21, .max_num_batched_tokens = 50});
    options.max_loras = slots;
    options.speculative_config = speculation;
    DeviceProbe probe;
    const auto core = start_tiny_model(options, create_deferred_device(probe));
    for (const auto& [key, reply] : replies(*core)) {
      EXPECT_EQ(reply.tokens, due.at(key).tokens) << "request " << key.first;
      EXPECT_EQ(reply.finish_reason, due.at(key).finish_reason) << reply.error;
    }
    EXPECT_GT(probe.replays, 0);
    expect_to_become_idle(*core);
  }
}

TEST_F(LoraTest, StepsWithoutAdaptersRunNoneOfTheirOps) {
  const std::unique_ptr<Device> device = create_cpu_device();
  std::atomic<int> adapted = 0;
  const auto count = [&](const Context& context, const Op& op) {
    adapted += std::holds_alternative<LoraLinearArgs>(op) ? 1 : 0;
    device->ops().run(context, op);
  };
  const auto core =
      start_tiny_model(with_adapters({}), std::make_unique<WatchedDevice>(*device, count));
  expect_replies_as_if_alone(*core, mixed_requests());
  EXPECT_EQ(adapted, 0);
  replies(*core);
  EXPECT_GT(adapted, 0);
}

TEST_F(LoraTest, AnotherEnginesAdapterIsRefused) {
  const auto core = start_tiny_model(with_adapters({}), create_cpu_device());
  const auto other = start_tiny_model(with_adapters({}), create_cpu_device());
  EXPECT_THROW(Replies(*core, {{.prompt = {1}, .lora = other->loras().find("0")}}), RequestError);
}

}  // namespace
}  // namespace sailfin
