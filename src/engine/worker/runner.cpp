#include "engine/worker/runner.h"

#include <algorithm>
#include <exception>

#include "core/log.h"
#include "engine/config/alternatives.h"
#include "engine/config/model_loading.h"
#include "engine/draft/model_drafter.h"

namespace sailfin {

Runner::Runner(Device& device, const ModelSpec& config, TensorSource& tensors,
               const Settings& settings, const Partition& partition)
    : device_(device),
      settings_(settings),
      partition_(partition),
      stream_(device.create_stream()),
      images_(settings.images.vision
                  ? std::make_unique<ImageRunner>(
                        config, tensors, settings_,
                        model_options(device, stream_.get(), settings, partition))
                  : nullptr),
      model_(config, tensors, model_options(device, stream_.get(), settings, partition)),
      workspace_(device.ops().create_workspace(model_.workspace_needs())),
      context_{.stream = stream_.get(), .workspace = workspace_.get()},
      cache_spec_(cache_spec(device.planner(), config, settings, partition)),
      slots_(device, *stream_, settings, cache_spec_.groups()),
      sampler_(device, context_, settings, config.vocab_size, slots_),
      drafter_(
          create_drafter({device, context_, settings_, partition_, model_, slots_, cache_spec_})),
      packer_(device.planner(),
              {device.planner(), context_, model_.attention_shapes(), settings.limits}, settings,
              cache_spec_),
      order_bytes_(packer_.capacity() + (drafter_ ? drafter_->order_bytes() : 0)),
      step_buffer_(device.allocate(order_bytes_)),
      in_flight_(create_in_flight_steps(settings.steps_in_flight)) {
  stream_->synchronize();
}

// Steps in flight still use the buffers.
Runner::~Runner() { drain(); }

RankWeights Runner::count_weights(const Planner& planner, const ModelSpec& config,
                                  const TensorSource& tensors, const Settings& settings,
                                  const Partition& partition) {
  const ModelOptions options = model_options(planner, settings, partition);
  RankWeights weights = {sailfin::count_weights(config, tensors, options)};
  if (const auto& source = settings.draft.source) {
    const ModelSpec& model = source->spec().model;
    weights.drafter =
        sailfin::count_weights(model, *source->open_weights(), drafter_options(model, options));
  }
  if (config.vision) weights.tower_bytes = ImageRunner::weight_bytes(tensors, settings, options);
  return weights;
}

std::vector<CacheNeed> Runner::all_cache_needs(const Planner& planner, const ModelSpec& config,
                                               const Settings& settings,
                                               const Partition& partition) {
  const ModelOptions options = model_options(planner, settings, partition);
  std::vector<CacheNeed> needs = cache_needs(config, options);
  add_cache_needs(settings, options, needs);
  return needs;
}

CacheSpec Runner::cache_spec(const Planner& planner, const ModelSpec& config,
                             const Settings& settings, const Partition& partition) {
  return {all_cache_needs(planner, config, settings, partition), settings.page_size,
          settings.max_length};
}

std::size_t Runner::step_memory(const Planner& planner, const ModelSpec& config,
                                const Settings& settings, const Partition& partition) {
  const ModelOptions options = model_options(planner, settings, partition);
  const CacheSpec cache = cache_spec(planner, config, settings, partition);
  const StepPacker packer(
      planner, {planner, {}, attention_shapes(config, options), settings.limits}, settings, cache);
  return step_bytes(config, options) + Sampler::bytes(settings, config.vocab_size) +
         Slots::bytes(settings, cache.groups()) + packer.capacity() +
         (config.vision ? ImageRunner::step_memory(config, settings, options) : 0) +
         (settings.draft.source ? ModelDrafter::step_memory(settings, config, options) : 0);
}

void Runner::join(Mesh& mesh) {
  mesh_ = &mesh;
  model_.join({mesh.tp_group(), mesh.dp_group()});
  if (drafter_) drafter_->join(mesh);
}

void Runner::allocate_cache(int blocks) {
  cache_.emplace(device_, cache_spec_, blocks);
  if (!drafter_) return;
  drafter_->use_cache(cache_->layers());
  slots_.cache_tokens(drafter_->token_cache());
}

void Runner::capture_graphs() {
  for (const GraphSize& size : settings_.graphs) {
    StepOrder padding = padding_order(size, settings_);
    for (const bool has_loras : {false, true}) {
      if (has_loras ? settings_.lora.slots == 0 : settings_.always_adapts()) continue;
      padding.shape.has_loras = has_loras;
      upload(padding, in_flight_.front());
      forward_in_graph(size, padding.shape);
      for (std::size_t index = 0; index < replayed_->endings.size(); ++index) end_in_graph(index);
      stream_->synchronize();
    }
  }
  if (drafter_) {
    drafter_->capture_graphs([this](const StepOrder& order) { upload(order, in_flight_.front()); });
  }
  if (mesh_ != nullptr) mesh_->check();
}

void Runner::launch(const StepOrder& order) {
  const std::size_t index = launched_++ % in_flight_.size();
  if (images_) image_rows_ = images_->launch(order.images, index);
  upload(order, in_flight_[index]);
  if (samples()) {
    for (const PackedHistory& history : packed_->histories) sampler_.rebuild_counts(history);
  }
  const GraphSize size = {order.shape.graph_span_rows, order.shape.rows(partition_.dp_rank())};
  if (size.span_rows > 0) {
    forward_in_graph(size, order.shape);
  } else {
    replayed_ = nullptr;
    forward();
  }
  if (!packed_->has_masks) end_step();

  // If the step before has ended, the device ran dry at some time since it was last seen at work.
  const Clock::time_point now = Clock::now();
  const bool follows_a_step = launched_ - finished_ > 1;
  if (follows_a_step && in_flight_[(launched_ - 2) % in_flight_.size()].done->is_done()) {
    host_wait_ += now - last_seen_busy_;
  }
  last_seen_busy_ = now;
}

void Runner::sample(const StepMasks& masks) {
  if (samples()) sampler_.upload_masks(masks);
  end_step();
}

StepResults Runner::finish() {
  const InFlightStep& step = in_flight_[finished_++ % in_flight_.size()];
  const bool was_busy = !step.done->is_done();
  step.done->wait();
  if (was_busy) last_seen_busy_ = Clock::now();
  if (mesh_ != nullptr) mesh_->check();
  return step.filled;
}

void Runner::read_logits(const Range& rows, std::vector<float>& logits) {
  const Matrix own = model_.logits(context_, packed_->logit_rows + rows.first,
                                   static_cast<std::int32_t>(rows.count));
  logits.resize(own.rows * own.columns);
  stream_->copy(logits.data(), own.data, own.bytes());
  stream_->synchronize();
}

void Runner::drain() noexcept {
  try {
    device_.attach_thread();
    stream_->synchronize();
  } catch (const std::exception& error) {
    log_warning("The device did not finish its last steps: {}", error.what());
  }
}

std::vector<Runner::InFlightStep> Runner::create_in_flight_steps(int count) const {
  std::vector<InFlightStep> steps(count);
  const std::size_t rows = settings_.limits.rows;
  const int per_row = alternatives_per_row(settings_.max_logprobs, settings_.limits.rows);
  for (InFlightStep& step : steps) {
    step.inputs = device_.allocate_host(order_bytes_);
    step.results = device_.allocate_host(sizeof(SampleResult) * rows);
    if (samples()) step.alternatives = device_.allocate_host(sizeof(ScoredToken) * rows * per_row);
    step.newest = device_.allocate_host(slots_.newest().size_bytes());
    step.done = device_.create_event();
  }
  return steps;
}

void Runner::upload(const StepOrder& order, const InFlightStep& step) {
  SectionWriter writer(step.inputs.get(), step_buffer_.get(), order_bytes_);
  if (drafter_) drafter_->prepare(order, writer);
  packed_ = &packer_.pack(order, partition_.dp_rank(), slots_, writer);
  stream_->copy(step_buffer_.get(), step.inputs.get(), writer.used());
  device_.ops().place_rows(context_, packed_->placing);
}

void Runner::forward() {
  model_.forward(context_, {.parts = packed_->parts,
                            .caches = cache_->layers().first(model_.cache_needs().size()),
                            .kept_rows = packed_->logit_rows,
                            .taps = drafter_ ? drafter_->taps() : std::span<const Tap>(),
                            .images = image_rows_,
                            .rope_positions = slots_.placing().rope_positions});
}

void Runner::forward_in_graph(const GraphSize& size, const StepShape& shape) {
  replayed_ = &graphs_[{size, shape.has_loras, shape.shares_keys}];
  replayed_->endings.resize(settings_.captures_endings() ? in_flight_.size() : 0);
  replayed_->forward.run(*stream_, mesh_, [&] {
    forward();
    replayed_->logits = model_.logits(context_, nullptr, size.rows);
  });
}

void Runner::end_in_graph(std::size_t index) {
  replayed_->endings[index].run(*stream_, partition_.tp_size > 1 ? mesh_ : nullptr,
                                [&] { queue_ending(in_flight_[index]); });
}

StepResults Runner::InFlightStep::results_of(const PackedStep& packed) const {
  return {std::span(reinterpret_cast<SampleResult*>(results.get()), packed.sample_count),
          std::span(reinterpret_cast<ScoredToken*>(alternatives.get()), packed.alternative_count)};
}

void Runner::end_step() {
  const std::size_t index = (launched_ - 1) % in_flight_.size();
  InFlightStep& step = in_flight_[index];
  if (samples()) step.filled = step.results_of(*packed_);
  if (replayed_ == nullptr || replayed_->endings.empty() || packed_->has_masks) {
    queue_ending(step);
  } else {
    end_in_graph(index);
  }
  if (drafter_) drafter_->draft();
  if (drafter_ && samples() && packed_->has_masks) {
    const std::span newest = slots_.newest();
    step.filled.newest = {reinterpret_cast<TokenId*>(step.newest.get()), newest.size()};
    stream_->copy(step.newest.get(), newest.data(), newest.size_bytes());
  }
  stream_->record(*step.done);
}

void Runner::queue_ending(const InFlightStep& step) {
  const StepResults results = samples() ? step.results_of(*packed_) : StepResults();
  if (replayed_ == nullptr) {
    project_and_sample(results);
  } else if (samples()) {
    sampler_.sample(*packed_, 0, replayed_->logits, results);
  }
  if (packed_->run_count > 0) commit(results.samples.data());
  if (drafter_) drafter_->follow(*packed_, results.samples.data());
}

void Runner::project_and_sample(const StepResults& results) {
  const PackedStep& packed = *packed_;
  int rows = 0;
  for (const StepPart& part : packed.parts) rows += part.step().rows;
  const int most = settings_.limits.sequences;
  const bool are_first = !packed.parts.front().shape.kept.empty() ||
                         (packed.sample_count == rows && rows <= most && !packed.repeats_rows);
  for (int first = 0; first < packed.sample_count; first += most) {
    const Matrix logits = model_.logits(context_, are_first ? nullptr : packed.logit_rows + first,
                                        std::min(packed.sample_count - first, most));
    if (samples()) sampler_.sample(packed, first, logits, results);
  }
}

void Runner::commit(SampleResult* results) {
  // Unless it runs ahead or drafts, the host names every token of the next step.
  const bool reads_slots = in_flight_.size() > 1 || drafter_;
  if (partition_.tp_size > 1 && reads_slots) {
    mesh_->tp_group()->broadcast(context_,
                                 {slots_.drawn(), static_cast<std::size_t>(packed_->sample_count)});
  }
  if (samples() || reads_slots) sampler_.commit(*packed_, results);
}

}  // namespace sailfin
