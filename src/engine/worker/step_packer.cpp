#include "engine/worker/step_packer.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/math.h"
#include "engine/request/accepted_request.h"

namespace sailfin {
namespace {

constexpr std::size_t kAlignment = 16;

template <typename T>
std::size_t section_bytes(std::size_t count) {
  return round_up(count * sizeof(T), kAlignment);
}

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

/// Hands out the sections of the buffer, one after another.
class StepPacker::Writer {
 public:
  Writer(std::byte* host, const std::byte* device, std::size_t capacity)
      : host_(host), device_(device), capacity_(capacity) {}

  /// Gives the section on the host, and sets `on_device` to where it will be there.
  template <typename T>
  std::span<T> take(std::size_t count, const T*& on_device) {
    const std::size_t start = std::exchange(used_, used_ + section_bytes<T>(count));
    if (used_ > capacity_) fail("a step needs more than the {} bytes of its buffer", capacity_);
    on_device = reinterpret_cast<const T*>(device_ + start);
    return {reinterpret_cast<T*>(host_ + start), count};
  }

  /// Gives where the values will be on the device.
  template <typename T>
  const T* put(std::span<const T> values) {
    const T* on_device = nullptr;
    std::ranges::copy(values, take(values.size(), on_device).begin());
    return on_device;
  }

  std::size_t used() const { return used_; }

 private:
  std::byte* host_;
  const std::byte* device_;
  std::size_t capacity_;
  std::size_t used_ = 0;
};

StepPacker::StepPacker(const Planner& planner, const Context& context,
                       std::vector<AttentionShape> shapes, const Settings& settings, int groups)
    : planner_(planner),
      context_(context),
      shapes_(std::move(shapes)),
      limits_(settings.limits),
      history_room_(static_cast<std::size_t>(settings.max_length) + limits_.rows) {
  const std::size_t sequences = settings.slots();
  constexpr int kIntegersPerRow = 2;  // A token and a logit row.
  capacity_ = kIntegersPerRow * section_bytes<std::int32_t>(limits_.rows) +
              section_bytes<RowSource>(sequences + 1) + section_bytes<SampledRun>(sequences) +
              section_bytes<PageId>(sequences * groups * settings.pages_per_slot()) +
              section_bytes<SampleRow>(limits_.rows) +
              section_bytes<LogitBias>(sequences * kMaxBiases) +
              section_bytes<TokenId>(history_room_) + sequences * kAlignment;
  const std::size_t parts = settings.overlaps() ? 2 : 1;
  for (const AttentionShape& shape : shapes_) capacity_ += parts * plan_bytes(shape, limits_.rows);
}

const PackedStep& StepPacker::pack(const StepOrder& order, int dp_rank, const Slots& slots,
                                   std::byte* host, const std::byte* device) {
  Writer writer(host, device, capacity_);
  packed_.parts.resize(order.shape.parts.size());
  Range rows;
  for (std::size_t index = 0; index < packed_.parts.size(); ++index) {
    StepPart& part = packed_.parts[index];
    part.shape = order.shape.parts[index];
    rows = {rows.end(), part.shape.rows[dp_rank]};
    const Step step = plan_part(order, rows, part, writer);
    part.steps.assign(slots.state().groups, step);
    for (int group = 0; group < slots.state().groups; ++group) {
      slots.point(part.steps[group], group, rows.first);
    }
  }

  packed_.placing = slots.placing();
  packed_.placing.sources = writer.put(std::span(order.sources));
  packed_.placing.source_count = static_cast<int>(order.sources.size());
  packed_.placing.named_tokens = writer.put(std::span(order.named_tokens));
  packed_.placing.new_pages = writer.put(std::span(order.new_pages));

  packed_.sample_count = static_cast<int>(order.sample_rows.size());
  packed_.sample_rows = writer.put(std::span(order.sample_rows));
  packed_.logit_rows = writer.put(std::span(order.logit_rows));
  packed_.run_count = static_cast<int>(order.runs.size());
  packed_.runs = writer.put(std::span(order.runs));
  packed_.biases = writer.put(std::span(order.biases));
  packed_.has_masks = order.mask_count > 0;
  pack_histories(order, writer);
  packed_.bytes = writer.used();
  return packed_;
}

std::size_t StepPacker::plan_bytes(const AttentionShape& shape, int rows) const {
  return planner_.attention_plan_bytes(
      shape, {.rows = rows, .sequences = std::min(rows, limits_.sequences)});
}

Step StepPacker::plan_part(const StepOrder& order, const Range& rows, StepPart& part,
                           Writer& writer) {
  // Graphs are captured from padding alone.
  const int span_rows = order.shape.graph_span_rows;
  Step step = {.rows = static_cast<std::int32_t>(rows.count),
               .decode_rows = std::min<std::int32_t>(span_rows, rows.count),
               .follows_prefill = span_rows > 1 && rows.first > 0};
  part.plans.assign(shapes_.size(), nullptr);
  if (rows.count == 0) return step;
  step.fit_to_spans(order.sequences, static_cast<std::int32_t>(rows.first));
  spans_.clear();
  for (const SequenceSpan& sequence : order.sequences) {
    const SequenceSpan piece = clip(sequence, rows);
    if (piece.query_count > 0) spans_.push_back(piece);
  }
  for (std::size_t i = 0; i < shapes_.size(); ++i) {
    const std::span plan = writer.take(plan_bytes(shapes_[i], step.rows), part.plans[i]);
    planner_.plan_attention(context_, shapes_[i], spans_, step, plan);
  }
  return step;
}

void StepPacker::pack_histories(const StepOrder& order, Writer& writer) {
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
