#include "engine/draft/model_drafter.h"

#include <algorithm>

#include "core/error.h"
#include "engine/config/model_loading.h"
#include "ops/carver.h"

namespace sailfin {
namespace {

/// A pass's graph must find its slots and plans at one place whatever the step, and the step's
/// graphs theirs whatever the pass. So a pass always takes this much of the order's buffer.
std::size_t pass_bytes(const AttentionPlans& plans, const StepLimits& limits) {
  return SectionWriter::bytes<std::int32_t>(limits.sequences) + plans.bytes(limits.sequences);
}

std::size_t order_bytes_of(const AttentionPlans& plans, const StepLimits& limits) {
  return pass_bytes(plans, limits) + plans.bytes(limits.rows);
}

void check_layout(const ModelSpec& drafter, const ModelSpec& target, int own_tp_size, int tp_size) {
  if ((drafter.borrows_embeddings || drafter.borrows_head) && own_tp_size != tp_size) {
    fail("the drafter uses the model's embeddings or head, but {}; lower --tensor-parallel-size",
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
  options.head = rank.target.head();
  options.cache_scales = rank.target.cache_scales();
  return options;
}

}  // namespace

ModelOptions drafter_options(const ModelSpec& drafter, ModelOptions target) {
  const Partition divided = {.tp_size = target.partition.tp_size,
                             .rank = target.partition.tp_rank()};
  target.partition = obstacle(drafter, divided) ? Partition() : divided;
  target.overlaps = false;
  target.lora = {};
  return target;
}

std::size_t ModelDrafter::Scratch::lay_out(const DraftModelSpec& spec, std::int64_t tap_width,
                                           const ModelOptions& options, std::byte* start) {
  Carver carver(start);
  const DType type = options.planner->activation_type(options.type);
  const auto [rows, sequences] = options.limits;
  taps = carver.matrix(type, std::ssize(spec.taps) * rows, tap_width);
  fed_back =
      carver.matrix(type, sequences, spec.model.embedding_size.value_or(spec.model.hidden_size));
  next_tokens = carver.array<std::int32_t>(rows);
  last_rows = carver.array<std::int32_t>(sequences);
  anchors = carver.array<std::int32_t>(sequences);
  return carver.size();
}

ModelDrafter::ModelDrafter(const Rank& rank)
    : rank_(rank),
      spec_(rank.settings.draft.source->spec()),
      options_(loading_options(spec_.model, rank)),
      model_(spec_.model, *rank.settings.draft.source->open_weights(), options_),
      workspace_(rank.device.ops().create_workspace(model_.workspace_needs())),
      context_{.stream = rank.context.stream, .workspace = workspace_.get()},
      plans_(rank.device.planner(), context_, model_.attention_shapes(), options_.limits) {
  const std::int64_t tap_width = rank.target.spec().hidden_size;
  memory_ = rank.device.allocate(scratch_.lay_out(spec_, tap_width, options_, nullptr));
  std::byte* const end =
      memory_.get() + scratch_.lay_out(spec_, tap_width, options_, memory_.get());
  // Padding rows read all but the taps before anything has written them.
  context_.stream->zero(scratch_.fed_back.data,
                        end - static_cast<std::byte*>(scratch_.fed_back.data));
  for (const std::int32_t layer : spec_.taps) {
    const std::int64_t rows = options_.limits.rows;
    taps_.push_back({layer, scratch_.taps.slice(std::ssize(taps_) * rows, rows)});
  }
}

std::size_t ModelDrafter::step_memory(const Settings& settings, const ModelSpec& target,
                                      const ModelOptions& target_options) {
  const DraftModelSpec& spec = settings.draft.source->spec();
  const ModelOptions options = drafter_options(spec.model, target_options);
  check_layout(spec.model, target, options.partition.tp_size, target_options.partition.tp_size);
  const AttentionPlans plans(*options.planner, {}, attention_shapes(spec.model, options),
                             options.limits);
  return step_bytes(spec.model, options) + order_bytes_of(plans, options.limits) +
         Scratch().lay_out(spec, target.hidden_size, options, nullptr);
}

void ModelDrafter::join(Mesh& mesh) {
  mesh_ = &mesh;
  if (options_.partition.tp_size > 1) model_.join({.tp_group = mesh.tp_group()});
}

void ModelDrafter::use_cache(std::span<const CachePlanes> layers) {
  caches_ = spec_.reads_target_cache ? layers : layers.last(model_.cache_needs().size());
}

void ModelDrafter::capture_graphs(const std::function<void(const StepOrder&)>& upload) {
  if (!rank_.settings.captures_endings()) return;
  for (const auto& [span_rows, rows] : rank_.settings.graphs) {
    // A sequence drafts only if the next step has two rows for it.
    if (span_rows > 1 || 2 * rows > rank_.settings.rows_with_drafts()) break;
    StepOrder order = padding_order({1, 1}, rank_.settings);
    order.next_drafts = 1;
    order.draft_slots.assign(rows, RowSource::kPadding);
    upload(order);
    graphs_[rows].front().run(*context_.stream, nullptr, [this] { run_pass(); });
    context_.stream->synchronize();
  }
}

std::size_t ModelDrafter::order_bytes() const { return order_bytes_of(plans_, options_.limits); }

void ModelDrafter::prepare(const StepOrder& order, SectionWriter& writer) {
  SectionWriter own = writer.part(pass_bytes(plans_, options_.limits));
  prepare_passes(order, own);

  const int rows = order.shape.rows(rank_.partition.dp_rank());
  Step step = {.rows = rows,
               .decode_rows = std::min(order.shape.graph_span_rows, rows),
               .shares_keys = order.shape.shares_keys};
  step.fit_to_spans(order.sequences);
  // The last layer only writes its keys and values.
  const bool attends = !spec_.block && !spec_.reads_target_cache && spec_.model.layers.size() > 1;
  followed_ = {.shape = {.rows = {rows}, .kept = {0}},
               .steps = rank_.slots.steps_from(step, 0),
               .plans = attends ? plans_.write(order.sequences, step, writer)
                                : std::vector<const std::byte*>(model_.attention_shapes().size())};
}

void ModelDrafter::prepare_passes(const StepOrder& order, SectionWriter& writer) {
  const int count = static_cast<int>(order.draft_slots.size());
  passes_ = 0;
  if (count == 0) return;
  const auto graph = graphs_.lower_bound(count);
  pass_ = {.sequences = graph == graphs_.end() ? count : graph->first, .anchors = scratch_.anchors};
  if (spec_.block) {
    // A crowd gets shorter blocks, as it verifies fewer drafts.
    pass_.first_row = spec_.block->first_row;
    pass_.block_rows = std::min(rank_.settings.draft.pass_rows(),
                                rank_.settings.rows_with_drafts() / pass_.sequences);
    if (pass_.block_rows <= pass_.first_row) return;
  }
  passes_ = spec_.block ? 1 : order.next_drafts;

  const std::span slots = writer.take(options_.limits.sequences, slots_);
  std::fill(std::ranges::copy(order.draft_slots, slots.begin()).out, slots.end(),
            RowSource::kPadding);
  // One plan serves all passes.
  const int advance = spec_.reads_target_cache ? 0 : passes_ - 1;
  spans_ = order.draft_spans;
  for (SequenceSpan& span : spans_) {
    span.first_row *= pass_.block_rows;
    span.query_count = pass_.block_rows;
    span.context_length += pass_.block_rows - 1 + advance - (spec_.is_head() ? 1 : 0);
    span.slack += advance;
  }
  const Step step = {.rows = pass_.sequences * pass_.block_rows,
                     .decode_rows = pass_.block_rows,
                     .shares_keys = order.shape.shares_keys};
  passed_ = {.shape = {.rows = {step.rows}},
             .steps = rank_.slots.steps_from(step, 0),
             .plans = plans_.write(spans_, step, writer)};
}

void ModelDrafter::follow(const PackedStep& step, SampleResult* /*results*/) {
  if (followed_.step().rows == 0) return;
  Ops& ops = rank_.device.ops();
  ForwardArgs args = {.parts = {&followed_, 1}, .caches = caches_};
  if (!taps_.empty()) args.features = model_.read_taps(context_, args, taps_);
  if (spec_.block) return;
  if (spec_.is_head()) {
    ops.shift_tokens(context_, {.state = rank_.slots.state(),
                                .sources = step.placing.sources,
                                .source_count = step.placing.source_count,
                                .tokens = step.placing.tokens,
                                .positions = step.placing.positions,
                                .next_tokens = scratch_.next_tokens,
                                .last_rows = scratch_.last_rows});
    ops.gather_rows(
        context_, {args.features, scratch_.last_rows, scratch_.fed_back.slice(0, step.run_count)});
    for (Step& own : followed_.steps) own.tokens = scratch_.next_tokens;
  }
  if (!spec_.reads_target_cache) model_.forward(context_, args);
}

void ModelDrafter::draft() {
  const auto graph = graphs_.find(pass_.sequences);
  for (int pass = 0; pass < passes_; ++pass) {
    if (graph == graphs_.end()) {
      run_pass();
    } else {
      graph->second.at(passed_.step().shares_keys ? 1 : 0)
          .run(*context_.stream, rank_.partition.tp_size > 1 ? mesh_ : nullptr,
               [this] { run_pass(); });
    }
  }
}

void ModelDrafter::run_pass() {
  Ops& ops = rank_.device.ops();
  const DraftSlots sequences = {slots_, pass_.sequences};
  ops.place_drafts(context_, {.placing = rank_.slots.placing(),
                              .sequences = sequences,
                              .block_rows = pass_.block_rows,
                              .mask_token = spec_.block ? spec_.block->mask_token : 0,
                              .lag = spec_.is_head() ? 1 : 0,
                              .anchors = scratch_.anchors,
                              .holds_position = spec_.reads_target_cache});
  const Matrix fed_back = scratch_.fed_back.slice(0, pass_.sequences);
  model_.forward(context_, {.parts = {&passed_, 1}, .caches = caches_, .features = fed_back});
  const Matrix output = model_.output(spec_.feeds_back_normed);
  if (spec_.is_head() && !spec_.reads_target_cache && output.data != fed_back.data) {
    ops.gather_rows(context_, {.input = output, .output = fed_back});
  }
  const DraftTable table = model_.choose_drafts(context_, pass_);
  if (rank_.partition.tp_size > 1) {
    // The other TP ranks take the first one's drafts, as their own arithmetic might choose others.
    const int last =
        (pass_.sequences - 1) * table.sequence_stride + (table.drafts - 1) * table.draft_stride;
    mesh_->tp_group()->broadcast(context_, {table.tokens, static_cast<std::size_t>(last + 1)});
  }
  ops.store_drafts(context_, {rank_.slots.state(), sequences, table});
}

}  // namespace sailfin
