// Serves one request, and prints a line of JSON with the drafter's logits for each draft, and then
// one with the reply.
//
//   draft_probe DEVICE DTYPE MODEL SPECULATIVE_CONFIG '{"prompt": [...], "favoured": [...]}'

#include <fmt/core.h>

#include <exception>
#include <future>
#include <nlohmann/json.hpp>
#include <vector>

#include "core/json.h"
#include "engine/engine_core.h"
#include "ops/watched_device.h"

namespace sailfin {
namespace {

template <typename T>
std::vector<T> download(const Context& context, const T* values, std::size_t count) {
  std::vector<T> copy(count);
  context.stream->copy(copy.data(), values, count * sizeof(T));
  context.stream->synchronize();
  return copy;
}

void serve(const EngineOptions& options, const Json& wish) {
  HostResources resources = gather_resources(options);
  const std::unique_ptr<Device> device = std::move(resources.devices.front().device);
  Matrix logits;
  resources.devices.front().device =
      std::make_unique<WatchedDevice>(*device, [&](const Context& context, const Op& op) {
        device->ops().run(context, op);
        if (const auto* sample = std::get_if<SampleArgs>(&op)) logits = sample->logits;
        const auto* placed = std::get_if<PlaceDraftsArgs>(&op);
        if (placed == nullptr || placed->drawn == nullptr) return;
        const SlotState& state = placed->placing.state;
        const int slot = download(context, placed->slots, 1).front();
        const Json line = {
            {"position", download(context, state.lengths + slot, 1).front()},
            {"newest", download(context, state.newest_of(slot), placed->index + 1)},
            {"logits", download(context, static_cast<const float*>(logits.data), logits.columns)}};
        fmt::print("{}\n", line.dump());
      });

  Request request = {
      .prompt = wish["prompt"].get<std::vector<TokenId>>(),
      .sampling = {.temperature = 1, .seed = 1, .max_tokens = 40, .ignore_eos = true}};
  for (const TokenId token : wish["favoured"]) request.sampling.logit_bias[token] = 100;
  std::vector<TokenId> reply;
  std::promise<void> done;
  {
    EngineCore core(options, std::move(resources));
    const auto submission = core.submit({request}, [&](const Output& output) {
      reply.insert(reply.end(), output.tokens.begin(), output.tokens.end());
      if (output.finish_reason != FinishReason::kNone) done.set_value();
    });
    done.get_future().wait();
  }
  fmt::print("{}\n", Json(reply).dump());
}

}  // namespace
}  // namespace sailfin

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  try {
    sailfin::serve({.model = words.at(3),
                    .device = words.at(1),
                    .dtype = words.at(2),
                    .max_num_seqs = 2,
                    // The prompt comes in several chunks.
                    .max_num_batched_tokens = 48,
                    .num_gpu_blocks_override = 64,
                    .speculative_config = words.at(4)},
                   sailfin::Json::parse(words.at(5)));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
