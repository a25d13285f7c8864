// Times a full prefill step on one rank of a layout, whose other ranks and link are simulated:
//
//   link_bench prefill MODEL --load-format dummy -tp 4 --enable-dp-attention --input-len 8192
//
// It prints a line of JSON with the seconds of a step, whole and split, over a link that is free
// and over one that takes --link-share of the whole step. The results of such steps are wrong.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <vector>

#include "core/error.h"
#include "engine/config/model_loading.h"
#include "engine/request/choice.h"
#include "engine/worker/runner.h"
#include "options/command_line.h"
#include "options/compat/variables.h"
#include "options/engine_flags.h"
#include "scheduler/scheduler.h"
#include "simulated_mesh.h"

namespace sailfin::bench {
namespace {

using Clock = std::chrono::steady_clock;

struct Options {
  EngineOptions engine;
  int input_len = 2048;
  double link_share = 0.2;
  bool moves_bytes = false;
  double seconds = 2;
};

/// As many random prompts as fill a step, in each DP rank.
std::vector<std::vector<Chunk>> schedule_prompts(const Settings& settings, int length,
                                                 int vocab_size, const CacheSpec& cache,
                                                 int blocks) {
  Scheduler scheduler({.max_sequences = settings.limits.sequences,
                       .max_rows = settings.limits.rows,
                       .max_length = settings.max_length,
                       .blocks = blocks},
                      cache);
  for (int index = 0; index < settings.limits.rows / length; ++index) {
    auto request = std::make_shared<AcceptedRequest>(AcceptedRequest{.max_tokens = 1});
    for (int position = 0; position < length; ++position) {
      request->prompt.push_back(static_cast<TokenId>(random_bits(index, position) % vocab_size));
    }
    scheduler.add(std::make_shared<Choice>(request, 0, 0, 0));
  }
  std::vector<Chunk> chunks;
  scheduler.schedule(chunks);
  if (chunks.empty()) fail("--input-len must be at most --max-num-batched-tokens");
  return {static_cast<std::size_t>(settings.layout.dp_size), chunks};
}

class StepTimer {
 public:
  StepTimer(Runner& runner, SimulatedLink& link, double seconds)
      : runner_(runner), link_(link), seconds_(seconds) {}

  void run(const StepOrder& order) {
    runner_.launch(order);
    runner_.finish();
  }

  /// The median of the later steps of a sustained run, by when the power limit has taken hold.
  double time(const StepOrder& order, double seconds_per_byte) {
    link_ = {.fills_other_dp_ranks = true};
    run(order);
    bytes_ = link_.bytes;
    link_ = {.seconds_per_byte = seconds_per_byte};
    std::vector<double> times;
    runner_.launch(order);
    double total = 0;
    while (total < seconds_ || times.size() < 4) {
      const Clock::time_point start = Clock::now();
      run(order);
      times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
      total += times.back();
    }
    runner_.finish();
    times.erase(times.begin(), times.begin() + std::ssize(times) / 3);
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  /// What the latest step received.
  std::size_t bytes() const { return bytes_; }

 private:
  Runner& runner_;
  SimulatedLink& link_;
  double seconds_;
  std::size_t bytes_ = 0;
};

int measure(Options options) {
  options.engine.enable_tbo = "prefill";
  options.engine.speculative_config = "none";
  options.engine.max_model_len = options.input_len + 1;
  options.engine = with_foreign_variables(options.engine);
  check_options(options.engine);
  const ModelSource model(options.engine, options.engine.model);
  const std::unique_ptr<Device> gpu = open_cuda_device();
  Timeline timeline;
  const std::unique_ptr<Device> device = with_timeline(*gpu, timeline);
  Settings settings = settle(options.engine, model.config, device->planner());
  const Partition partition = settings.layout.partition_of(0);

  SimulatedMesh mesh(*device, timeline, partition);
  mesh.moves_bytes = options.moves_bytes;
  Runner runner(*device, model.config, *model.open_weights(), settings, partition);
  if (partition.ranks() > 1) runner.join(mesh);
  const int blocks = 2 * ceil_div(settings.limits.rows, settings.page_size);
  runner.allocate_cache(blocks);
  const auto chunks = schedule_prompts(settings, options.input_len, model.config.vocab_size,
                                       runner.cache_spec(), blocks);
  settings.overlap = {Overlap::Steps::kPrefill};
  const StepOrder split = order_step(chunks, settings).front();
  settings.overlap = {};
  const StepOrder whole = order_step(chunks, settings).front();

  StepTimer timer(runner, mesh.link, options.seconds);
  const double whole_free = timer.time(whole, 0);
  if (partition.ranks() == 1) {
    fmt::print("{{\"whole_free\": {}, \"timeline\": {}}}\n", whole_free,
               timeline.record([&] { timer.run(whole); }));
    return 0;
  }
  const double split_free = timer.time(split, 0);
  const double link = whole_free * options.link_share / (1 - options.link_share);
  const double seconds_per_byte = link / static_cast<double>(timer.bytes());
  const double whole_linked = timer.time(whole, seconds_per_byte);
  const double split_linked = timer.time(split, seconds_per_byte);
  fmt::print(
      "{{\"whole_free\": {}, \"split_free\": {}, \"whole_linked\": {}, \"split_linked\": {}, "
      "\"link\": {}, \"bytes_per_second\": {:.3e}, \"timeline\": {}}}\n",
      whole_free, split_free, whole_linked, split_linked, link, 1 / seconds_per_byte,
      timeline.record([&] { timer.run(split); }));
  return 0;
}

}  // namespace
}  // namespace sailfin::bench

int main(int argc, char** argv) {
  using namespace sailfin;
  try {
    bench::Options options;
    const std::vector<Flag> flags = {
        {"input-len", &options.input_len, "The tokens in each prompt."},
        {"link-share", &options.link_share, "The share of a whole step that the link takes."},
        {"link-traffic", &options.moves_bytes, "Pass the link's bytes through memory too."},
        {"seconds", &options.seconds, "How long each kind of step is run."},
    };
    const std::vector<Command> commands = {{.name = "prefill",
                                            .summary = "Time a step over a simulated link.",
                                            .flags = with_engine_flags(options.engine, flags),
                                            .run = [&] { return bench::measure(options); }}};
    const Command* command = parse_command_line(commands, {argv + 1, argv + argc});
    return command == nullptr ? 0 : command->run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "link_bench: %s\n", error.what());
    return 1;
  }
}
