#include "engine/draft/model_drafter.h"

#include <algorithm>

#include "core/error.h"
#include "engine/config/model_loading.h"
#include "ops/carver.h"

namespace sailfin {
namespace {

std::size_t buffer_capacity(const AttentionPlans& plans, const StepLimits& limits) {
  return plans.bytes(limits.rows) + plans.bytes(limits.sequences) +
         SectionWriter::bytes<std::int32_t>(limits.sequences);
}

void check_layout(const ModelSpec& drafter, const ModelSpec& target, int own_tp_size, int tp_size) {
  if (drafter.borrows_embeddings && own_tp_size != tp_size) {
    fail("the drafter uses the model's embeddings, but {}; lower --tensor-parallel-size",
         *obstacle(drafter, {.tp_size = tp_size}));
  }
  if (own_tp_size > 1 && drafter.hidden_size > target.hidden_size) {
    fail("the drafter is wider than the model, which --tensor-parallel-size does not allow");
  }
}

ModelOptions loading_options(const ModelSpec& drafter, const Drafter::Rank& rank) {
  ModelOptions options = drafter_options(
      drafter, model_options(rank.device, rank.context.stream, rank.settings, rank.partition));
  options.embeddings = rank.target.embeddings();
  return options;
}

}  // namespace

ModelOptions drafter_options(const ModelSpec& drafter, ModelOptions target) {
  const Partition divided = {.tp_size = target.partition.tp_size,
                             .rank = target.partition.tp_rank()};
  target.partition = obstacle(drafter, divided) ? Partition() : divided;
  target.overlaps = false;
  return target;
}

std::size_t ModelDrafter::Scratch::lay_out(const DraftModelSpec& spec, std::int64_t tap_width,
                                           const ModelOptions& options, std::byte* start) {
  Carver carver(start);
  const DType type = options.planner->activation_type(options.type);
  const auto [rows, sequences] = options.limits;
  taps = carver.matrix(type, std::ssize(spec.taps) * rows, tap_width);
  fed_back = carver.matrix(type, sequences, spec.model.hidden_size);
  next_tokens = carver.array<std::int32_t>(rows);
  last_rows = carver.array<std::int32_t>(sequences);
  sample_rows = carver.array<SampleRow>(sequences);
  return carver.size();
}

ModelDrafter::ModelDrafter(const Rank& rank)
    : rank_(rank),
      spec_(rank.settings.draft.source->spec()),
      options_(loading_options(spec_.model, rank)),
      model_(spec_.model, *rank.settings.draft.source->open_weights(), options_),
      workspace_(rank.device.ops().create_workspace(model_.workspace_needs())),
      context_{.stream = rank.context.stream, .workspace = workspace_.get()},
      results_(rank.device.allocate_host(sizeof(SampleResult) * options_.limits.sequences)),
      plans_(rank.device.planner(), context_, model_.attention_shapes(), options_.limits),
      capacity_(buffer_capacity(plans_, options_.limits)),
      step_buffer_(rank.device.allocate(capacity_)),
      placing_{.placing = rank.slots.placing(),
               .token_offsets = model_.token_offsets(),
               .lag = is_head() ? 1 : 0} {
  const std::int64_t tap_width = rank.target.spec().hidden_size;
  memory_ = rank.device.allocate(scratch_.lay_out(spec_, tap_width, options_, nullptr));
  scratch_.lay_out(spec_, tap_width, options_, memory_.get());
  context_.stream->zero(scratch_.fed_back.data, scratch_.fed_back.bytes());
  const std::vector<SampleRow> greedy(options_.limits.sequences);
  context_.stream->copy(scratch_.sample_rows, greedy.data(), std::span(greedy).size_bytes());
  for (const std::int32_t layer : spec_.taps) {
    const std::int64_t rows = options_.limits.rows;
    taps_.push_back({layer, scratch_.taps.slice(std::ssize(taps_) * rows, rows)});
  }
  for (int step = 0; step < rank.settings.steps_in_flight; ++step) {
    host_buffers_.push_back(rank.device.allocate_host(capacity_));
  }
}

std::size_t ModelDrafter::step_memory(const Settings& settings, const ModelSpec& target,
                                      const ModelOptions& target_options) {
  const DraftModelSpec& spec = settings.draft.source->spec();
  const ModelOptions options = drafter_options(spec.model, target_options);
  check_layout(spec.model, target, options.partition.tp_size, target_options.partition.tp_size);
  const AttentionPlans plans(*options.planner, {}, attention_shapes(spec.model, options),
                             options.limits);
  return step_bytes(spec.model, options) + buffer_capacity(plans, options.limits) +
         Scratch().lay_out(spec, target.hidden_size, options, nullptr);
}

void ModelDrafter::join(Mesh& mesh) {
  mesh_ = &mesh;
  if (options_.partition.tp_size > 1) model_.join({.tp_group = mesh.tp_group()});
}

void ModelDrafter::use_cache(std::span<const CachePlanes> layers) {
  caches_ = layers.last(model_.cache_needs().size());
}

void ModelDrafter::capture_graphs() {
  // All ranks of a mesh must replay collectives together, and DP ranks draft each on their own.
  if (options_.partition.tp_size > 1 && rank_.partition.dp_size > 1) return;
  for (const auto& [span_rows, rows] : rank_.settings.graphs) {
    // A sequence drafts only if the next step has two rows for it.
    if (span_rows > 1 || 2 * rows > kMostRowsWithDrafts) break;
    SectionWriter writer(host_buffers_.front().get(), step_buffer_.get(), capacity_);
    later_ = part_for({}, {.rows = rows, .decode_rows = 1}, writer);
    context_.stream->copy(step_buffer_.get(), host_buffers_.front().get(), writer.used());
    rank_.device.ops().place_drafts(context_, {.placing = placing_.placing, .rows = rows});
    graphs_[rows].capture(*context_.stream, [this] { return run_later_pass(); });
  }
}

void ModelDrafter::prepare(const StepOrder& order) {
  first_ = {};
  if (order.rows() == 0) return;
  std::byte* const host = host_buffers_[prepared_++ % host_buffers_.size()].get();
  SectionWriter writer(host, step_buffer_.get(), capacity_);
  const int count = static_cast<int>(order.draft_slots.size());
  // A graph finds its plans at the start of the buffer.
  const auto graph = graphs_.lower_bound(count);
  const int rows = graph == graphs_.end() || count == 0 ? count : graph->first;
  later_ = part_for(order.draft_spans, {.rows = rows, .decode_rows = 1}, writer);
  first_ = part_for(order.sequences, {.rows = order.rows()}, writer);
  first_.shape.kept = {is_head() ? count : 0};
  placing_.slots = writer.put(std::span(order.draft_slots));
  placing_.slot_count = count;
  source_count_ = static_cast<int>(order.sequences.size());
  drafts_ = order.next_drafts;
  context_.stream->copy(step_buffer_.get(), host, writer.used());
}

void ModelDrafter::draft(const PackedStep& step, SampleResult* /*results*/) {
  if (first_.steps.empty()) return;
  run_first_pass(step);
  if (placing_.slot_count == 0) return;
  if (is_head()) draw(finish_pass(placing_.slot_count));

  const int rows = later_.step().rows;
  const auto graph = graphs_.find(rows);
  for (placing_.index = is_head() ? 1 : 0;; ++placing_.index) {
    placing_.drawn = placing_.index == 0 ? nullptr : rank_.slots.drawn();
    placing_.rows = placing_.index == drafts_ ? 0 : rows;
    rank_.device.ops().place_drafts(context_, placing_);
    if (placing_.index == drafts_) return;
    const bool is_eager = graph == graphs_.end();
    draw(is_eager ? run_later_pass()
                  : graph->second.replay(*context_.stream,
                                         options_.partition.tp_size > 1 ? mesh_ : nullptr));
  }
}

StepPart ModelDrafter::part_for(std::span<const SequenceSpan> spans, Step step,
                                SectionWriter& writer) const {
  step.fit_to_spans(spans);
  return {.shape = {.rows = {step.rows}},
          .steps = rank_.slots.steps_from(step, 0),
          .plans = plans_.write(spans, step, writer)};
}

void ModelDrafter::run_first_pass(const PackedStep& step) {
  if (is_head()) {
    rank_.device.ops().shift_tokens(context_, {.state = rank_.slots.state(),
                                               .sources = step.placing.sources,
                                               .source_count = source_count_,
                                               .tokens = step.placing.tokens,
                                               .positions = step.placing.positions,
                                               .next_tokens = scratch_.next_tokens,
                                               .last_rows = scratch_.last_rows});
    for (Step& own : first_.steps) own.tokens = scratch_.next_tokens;
  }
  model_.forward(context_, {.parts = {&first_, 1},
                            .caches = caches_,
                            .kept_rows = scratch_.last_rows,
                            .features = {scratch_.taps, /*are_taps=*/true}});
}

Matrix ModelDrafter::run_later_pass() {
  model_.forward(context_,
                 {.parts = {&later_, 1}, .caches = caches_, .features = {scratch_.fed_back}});
  return finish_pass(later_.step().rows);
}

Matrix ModelDrafter::finish_pass(int rows) {
  if (is_head()) {
    rank_.device.ops().gather_rows(context_, {.input = model_.output(spec_.feeds_back_normed),
                                              .output = scratch_.fed_back.slice(0, rows)});
  }
  return model_.logits(context_, nullptr, rows);
}

/// The other TP ranks take the first one's drafts, as their own arithmetic might choose others.
void ModelDrafter::draw(const Matrix& logits) {
  const Slots& slots = rank_.slots;
  if (rank_.partition.tp_rank() == 0) {
    rank_.device.ops().sample(context_,
                              {.logits = logits.slice(0, placing_.slot_count),
                               .rows = scratch_.sample_rows,
                               .positions = slots.placing().positions,
                               .drawn = slots.drawn(),
                               .results = reinterpret_cast<SampleResult*>(results_.get())});
  }
  if (rank_.partition.tp_size == 1) return;
  mesh_->tp_group()->broadcast(context_,
                               {slots.drawn(), static_cast<std::size_t>(placing_.slot_count)});
}

}  // namespace sailfin
