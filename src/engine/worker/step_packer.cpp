#include "engine/worker/step_packer.h"

#include <algorithm>
#include <utility>

#include "engine/request/accepted_request.h"
#include "ops/lora_plan.h"

namespace sailfin {
namespace {

/// The piece of a sequence that lies in `rows`, counted from their start. It may have no rows.
SequenceSpan clip(SequenceSpan sequence, const Range& rows) {
  const std::int64_t whole_end = std::int64_t{sequence.first_row} + sequence.query_count;
  const std::int64_t first = std::max<std::int64_t>(sequence.first_row, rows.first);
  const std::int64_t end = std::min(whole_end, rows.end());
  sequence.first_row = static_cast<std::int32_t>(first - rows.first);
  sequence.query_count = static_cast<std::int32_t>(std::max<std::int64_t>(end - first, 0));
  sequence.context_length -= static_cast<std::int32_t>(whole_end - end);
  return sequence;
}

}  // namespace

StepPacker::StepPacker(const Planner& planner, AttentionPlans plans, const Settings& settings,
                       const CacheSpec& cache)
    : planner_(planner),
      plans_(std::move(plans)),
      most_states_(cache.has_state() ? settings.slots() : 0),
      pages_per_state_(cache.state().pages),
      history_room_(static_cast<std::size_t>(settings.max_length) + settings.limits.rows),
      lora_slots_(settings.lora.slots),
      always_adapts_(settings.always_adapts()) {
  const std::size_t sequences = settings.slots();
  constexpr int kIntegersPerRow = 2;  // A token and a logit row.
  capacity_ = kIntegersPerRow * SectionWriter::bytes<std::int32_t>(settings.limits.rows) +
              SectionWriter::bytes<RowSource>(settings.limits.sequences + 1) +
              SectionWriter::bytes<SampledRun>(settings.limits.sequences) +
              SectionWriter::bytes<PageId>(sequences * cache.groups() * settings.pages_per_slot()) +
              state_list_bytes(settings.limits.rows) +
              SectionWriter::bytes<SampleRow>(settings.limits.rows) +
              SectionWriter::bytes<LogitBias>(sequences * kMaxBiases) +
              SectionWriter::bytes<TokenId>(history_room_) + sequences * SectionWriter::kAlignment;
  // One for all rows, and one for those that are kept.
  const std::size_t lora_bytes =
      lora_slots_ == 0
          ? 0
          : 2 * SectionWriter::bytes<std::byte>(lora_plan_bytes(settings.limits.rows, lora_slots_));
  capacity_ +=
      (settings.overlaps() ? 2 : 1) *
      (plans_.bytes(settings.limits.rows) + state_plan_bytes(settings.limits.rows) + lora_bytes);
}

const PackedStep& StepPacker::pack(const StepOrder& order, int dp_rank, const Slots& slots,
                                   SectionWriter& writer) {
  packed_.parts.clear();
  Range rows;
  for (const PartShape& shape : order.shape.parts) {
    rows = {rows.end(), shape.rows[dp_rank]};
    packed_.parts.emplace_back(plan_part(order, rows, slots, writer)).shape = shape;
  }
  const std::int32_t* const state_pages =
      writer.part(state_list_bytes(rows.end())).put(std::span(order.state_pages));
  for (StepPart& part : packed_.parts) part.state_pages = state_pages;

  packed_.placing = slots.placing();
  packed_.placing.sources = writer.put(std::span(order.sources));
  packed_.placing.source_count = static_cast<int>(order.sources.size());
  packed_.sample_count = static_cast<int>(order.sample_rows.size());
  packed_.sample_rows = writer.put(std::span(order.sample_rows));
  packed_.run_count = static_cast<int>(order.runs.size());
  packed_.runs = writer.put(std::span(order.runs));
  if (order.shape.has_loras) plan_loras(order, dp_rank, writer);
  packed_.biases = writer.put(std::span(order.biases));

  packed_.placing.named_tokens = writer.put(std::span(order.named_tokens));
  packed_.placing.new_pages = writer.put(std::span(order.new_pages));
  packed_.logit_rows = writer.put(std::span(order.logit_rows));
  packed_.repeats_rows = order.repeats_rows();
  packed_.alternative_count = order.alternative_count;
  packed_.has_masks = order.mask_count > 0;
  pack_histories(order, writer);
  return packed_;
}

StepPart StepPacker::plan_part(const StepOrder& order, const Range& rows, const Slots& slots,
                               SectionWriter& writer) {
  // Graphs are captured from padding alone.
  const int span_rows = order.shape.graph_span_rows;
  Step step = {.rows = static_cast<std::int32_t>(rows.count),
               .decode_rows = std::min<std::int32_t>(span_rows, rows.count),
               .follows_prefill = span_rows > 1 && rows.first > 0,
               .shares_keys = order.shape.shares_keys};
  step.fit_to_spans(order.sequences, static_cast<std::int32_t>(rows.first));
  spans_.clear();
  for (const SequenceSpan& sequence : order.sequences) {
    const SequenceSpan piece = clip(sequence, rows);
    if (piece.query_count > 0) spans_.push_back(piece);
  }
  return {.steps = slots.steps_from(step, rows.first),
          .plans = plans_.write(spans_, step, writer),
          .state_plan = plan_states(order, rows, writer)};
}

const std::byte* StepPacker::plan_states(const StepOrder& order, const Range& rows,
                                         SectionWriter& writer) {
  if (state_plan_bytes(rows.count) == 0) return nullptr;
  states_.clear();
  for (std::size_t index = 0; index < order.states.size(); ++index) {
    const SequenceSpan piece = clip(order.sequences[index], rows);
    if (piece.query_count == 0) continue;
    StateSpan& span = states_.emplace_back(order.states[index]);
    if (span.first_row < rows.first) span.source = span.own;
    span.first_row = piece.first_row;
    span.rows = piece.query_count;
  }
  const std::byte* plan = nullptr;
  planner_.plan_states(states_, writer.take(state_plan_bytes(rows.count), plan));
  return plan;
}

std::size_t StepPacker::state_plan_bytes(std::int64_t rows) const {
  const auto count = static_cast<std::int32_t>(rows);
  const std::int32_t spans = std::min(count, most_states_);
  return spans == 0 ? 0 : planner_.state_plan_bytes({.rows = count, .sequences = spans});
}

std::size_t StepPacker::state_list_bytes(std::int64_t rows) const {
  constexpr int kStatesPerSpan = 3;  // Its source, its own and a snapshot.
  const std::int64_t spans = std::min<std::int64_t>(rows, most_states_);
  return SectionWriter::bytes<PageId>(spans * kStatesPerSpan * pages_per_state_);
}

void StepPacker::plan_loras(const StepOrder& order, int dp_rank, SectionWriter& writer) {
  std::vector<RowLora> all(order.shape.rows(dp_rank));
  for (std::size_t index = 0; index < order.sequences.size(); ++index) {
    const SequenceSpan& span = order.sequences[index];
    std::fill_n(all.begin() + span.first_row, span.query_count, order.loras[index]);
  }
  const auto write = [&](std::span<const RowLora> rows) {
    const std::byte* on_device = nullptr;
    const std::span memory = writer.take(
        lora_plan_bytes(static_cast<std::int32_t>(rows.size()), lora_slots_), on_device);
    LoraPlan plan = write_lora_plan(rows, lora_slots_, memory, on_device);
    // A graph's launches must serve any adapters.
    if (always_adapts_ || order.shape.graph_span_rows > 0) plan.kinds = ~std::uint32_t{0};
    return plan;
  };
  std::span<const RowLora> rest = all;
  auto next_kept = order.logit_rows.begin();
  for (StepPart& part : packed_.parts) {
    part.lora = write(rest.first(part.step().rows));
    rest = rest.subspan(part.step().rows);
    if (part.shape.kept.empty()) continue;
    std::vector<RowLora> kept(part.shape.kept[dp_rank]);
    for (RowLora& row : kept) row = all[*next_kept++];
    part.kept_lora = write(kept);
  }
}

void StepPacker::pack_histories(const StepOrder& order, SectionWriter& writer) {
  packed_.histories.clear();
  std::size_t room = history_room_;
  for (const History& history : order.histories) {
    const std::span tokens =
        std::span(order.history_tokens).subspan(history.tokens.first, history.tokens.count);
    const bool fits = tokens.size() <= room;
    if (fits) room -= tokens.size();
    packed_.histories.push_back({.slot = history.slot,
                                 .prompt_length = history.prompt_length,
                                 .on_host = tokens,
                                 .on_device = fits ? writer.put(tokens) : nullptr});
  }
}

}  // namespace sailfin
