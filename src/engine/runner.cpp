#include "engine/runner.h"

#include <algorithm>
#include <exception>

#include "core/log.h"
#include "engine/graph_buckets.h"
#include "engine/model_loading.h"

namespace sailfin {
namespace {

int count_rows(std::span<const Chunk> chunks) {
  int rows = 0;
  for (const Chunk& chunk : chunks) rows += chunk.count;
  return rows;
}

/// Throws Error before it reads any weight if the runner's steps cannot fit beside them.
std::unique_ptr<Model> load_with_room(Device& device, Stream& stream, const ModelConfig& config,
                                      TensorSource& tensors, const Settings& settings) {
  const ModelOptions options = model_options(device, stream, settings);
  const std::vector<AttentionShape> shapes = attention_shapes(config, options);
  const std::size_t weights = weight_bytes(config, tensors, options);
  const auto need = [&](const StepLimits& limits) {
    Settings trial = settings;
    trial.limits = limits;
    return weights + step_bytes(config, model_options(device, stream, trial)) +
           Sampler::bytes(trial, config.vocab_size) +
           StepPacker(device.ops(), {}, shapes, trial).capacity();
  };
  check_steps_fit(settings, cache_bytes_per_token(config, settings.cache_type()), device.kind(),
                  device.memory(), need);
  return load_model(device, stream, config, tensors, settings);
}

}  // namespace

Runner::Runner(Device& device, const ModelConfig& config, TensorSource& tensors,
               const Settings& settings)
    : device_(device),
      limits_(settings.limits),
      memory_at_start_(device.memory()),
      stream_(device.create_stream()),
      model_(load_with_room(device, *stream_, config, tensors, settings)),
      workspace_(device.ops().create_workspace(model_->workspace_needs())),
      context_{.stream = stream_.get(), .workspace = workspace_.get()},
      sampler_(device, context_, settings, config.vocab_size),
      packer_(device.ops(), context_, model_->attention_shapes(), settings),
      step_buffer_(device.allocate(packer_.capacity())),
      flights_(create_flights(settings.steps_in_flight)),
      cache_plan_(plan_cache(
          settings, cache_bytes_per_token(config, settings.cache_type()),
          {.device = device.kind(), .before = memory_at_start_, .after = device.memory()})),
      cache_(device, *model_, settings, cache_plan_.page_count) {
  if (settings.uses_graphs) capture_graphs();
  stream_->synchronize();
}

Runner::~Runner() {
  // Steps in flight still use the buffers.
  try {
    device_.attach_thread();
    stream_->synchronize();
  } catch (const std::exception& error) {
    log_warning("The device did not finish its last steps: {}", error.what());
  }
}

void Runner::launch(std::span<const Chunk> chunks) {
  Flight& flight = flights_[launched_++ % flights_.size()];
  const DecodeGraph* decode = graph_for(chunks);
  const PackedStep& packed =
      upload(chunks, decode != nullptr ? decode->rows : count_rows(chunks), flight);
  for (const History& history : packed.histories) sampler_.rebuild_counts(history);
  if (decode != nullptr) {
    stream_->replay(*decode->graph);
    sampler_.sample(packed, 0, decode->logits.slice(0, packed.sample_count), flight.first_result());
  } else {
    run_eagerly(packed, flight.first_result());
  }
  flight.result_count = packed.sample_count;
  stream_->record(*flight.done);

  // If the step before has ended, the device ran dry at some time since it was last seen at work.
  const Clock::time_point now = Clock::now();
  const bool follows_a_step = launched_ - finished_ > 1;
  if (follows_a_step && flights_[(launched_ - 2) % flights_.size()].done->is_done()) {
    host_wait_ += now - last_seen_busy_;
  }
  last_seen_busy_ = now;
}

std::span<const SampleResult> Runner::finish() {
  const Flight& flight = flights_[finished_++ % flights_.size()];
  const bool was_busy = !flight.done->is_done();
  flight.done->wait();
  if (was_busy) last_seen_busy_ = Clock::now();
  return {flight.first_result(), static_cast<std::size_t>(flight.result_count)};
}

std::vector<Runner::Flight> Runner::create_flights(int count) const {
  std::vector<Flight> flights(count);
  for (Flight& flight : flights) {
    flight.inputs = device_.allocate_host(packer_.capacity());
    flight.results = device_.allocate_host(sizeof(SampleResult) * limits_.rows);
    flight.done = device_.create_event();
  }
  return flights;
}

void Runner::capture_graphs() {
  for (const int rows : graph_buckets(limits_.sequences)) {
    stream_->synchronize();  // The previous bucket's upload reads the same host memory.
    const PackedStep& packed = upload({}, rows, flights_.front());
    DecodeGraph& decode = graphs_.emplace_back(DecodeGraph{.rows = rows});
    const auto run = [&] {
      forward(packed);
      decode.logits = model_->logits(context_, nullptr, rows);
    };
    // A first launch may load kernels and pick algorithms, which a capture does not allow.
    run();
    decode.graph = stream_->capture(run);
  }
}

const Runner::DecodeGraph* Runner::graph_for(std::span<const Chunk> chunks) const {
  const auto is_decode = [](const Chunk& chunk) { return chunk.count == 1 && chunk.samples; };
  if (graphs_.empty() || !std::ranges::all_of(chunks, is_decode)) return nullptr;
  return &*std::ranges::lower_bound(graphs_, std::ssize(chunks), {}, &DecodeGraph::rows);
}

const PackedStep& Runner::upload(std::span<const Chunk> chunks, int rows, const Flight& flight) {
  const PackedStep& packed = packer_.pack(chunks, rows, flight.inputs.get(), step_buffer_.get());
  stream_->copy(step_buffer_.get(), flight.inputs.get(), packed.bytes);
  return packed;
}

void Runner::forward(const PackedStep& packed,
                     std::optional<std::span<const std::int32_t>> kept_rows) {
  model_->forward(context_, {.step = packed.step,
                             .plans = packed.plans,
                             .caches = cache_.layers(),
                             .last_tokens = sampler_.last_tokens(),
                             .kept_rows = kept_rows});
}

void Runner::run_eagerly(const PackedStep& packed, SampleResult* results) {
  // Scoring a prompt can want more rows of logits than there is room for.
  const bool fits = packed.sample_count <= limits_.sequences;
  if (fits && packed.sample_count < packed.step.rows) {
    forward(packed, std::span(packed.logit_rows, packed.sample_count));
  } else {
    forward(packed);
  }
  for (int first = 0; first < packed.sample_count; first += limits_.sequences) {
    const int count = std::min(packed.sample_count - first, limits_.sequences);
    const Matrix logits =
        model_->logits(context_, fits ? nullptr : packed.logit_rows + first, count);
    sampler_.sample(packed, first, logits, results);
  }
}

}  // namespace sailfin
