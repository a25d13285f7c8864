// Serves one request, and prints a line of JSON with the drafter's logits for each of its passes,
// and then one with the reply.
//
//   draft_probe DEVICE DTYPE MODEL SPECULATIVE_CONFIG '{"prompt": [...], "favoured": [...]}'

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <future>
#include <nlohmann/json.hpp>
#include <variant>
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

/// Of the one sequence that runs.
class PassPrinter {
 public:
  void see(const Context& context, const TopTokensArgs& args) {
    for (int row = 0; row < args.logits.matrix.rows; ++row) {
      std::vector<float>& own =
          logits_.emplace_back(download(context, args.logits.row<float>(row), args.logits.count));
      if (args.bias.data == nullptr) continue;
      const auto bias = download(context, static_cast<const float*>(args.bias.data), own.size());
      std::ranges::transform(own, bias, own.begin(), std::plus());
    }
  }

  void see(const Context& context, const StoreDraftsArgs& args) {
    const SlotState& state = args.state;
    const int slot = download(context, args.sequences.slots, 1).front();
    const int drafted = download(context, state.drafted + slot, 1).front();
    logits_.erase(logits_.begin(), logits_.end() - args.table.drafts);
    const Json line = {{"position", download(context, state.lengths + slot, 1).front()},
                       {"newest", download(context, state.newest_of(slot), 1 + drafted)},
                       {"logits", std::exchange(logits_, {})}};
    fmt::print("{}\n", line.dump());
  }

  void see(const Context& /*context*/, const auto& /*args*/) {}

 private:
  std::vector<std::vector<float>> logits_;
};

void serve(const EngineOptions& options, const Json& wish) {
  HostResources resources = gather_resources(options);
  const std::unique_ptr<Device> device = std::move(resources.devices.front().device);
  PassPrinter printer;
  resources.devices.front().device =
      std::make_unique<WatchedDevice>(*device, [&](const Context& context, const Op& op) {
        device->ops().run(context, op);
        std::visit([&](const auto& args) { printer.see(context, args); }, op);
      });

  // Each token is the toss of a coin, so that some drafts pass whatever the weights are.
  Request request = {
      .prompt = wish["prompt"].get<std::vector<TokenId>>(),
      .sampling = {.temperature = 1000, .seed = 1, .max_tokens = 40, .ignore_eos = true}};
  request.sampling.allowed_token_ids = wish["favoured"].get<std::vector<TokenId>>();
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
                    .enforce_eager = true,
                    .speculative_config = words.at(4)},
                   sailfin::Json::parse(words.at(5)));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
