#include "engine/pooling/pooling_runner.h"

#include <algorithm>
#include <cstdint>
#include <numeric>

namespace sailfin {
namespace {

/// Where the arrays of PackedTexts start among a step's inputs, which one copy takes to the device.
struct InputLayout {
  explicit InputLayout(const StepLimits& step)
      : positions(step.rows),
        types(positions + step.rows),
        starts(types + step.rows),
        skipped(starts + step.sequences + 1),
        numbers(skipped + step.sequences),
        bytes(sizeof(std::int32_t) * (numbers + step.sequences + 1)) {}

  std::size_t positions;
  std::size_t types;
  std::size_t starts;
  std::size_t skipped;
  std::size_t numbers;
  std::size_t bytes;
};

ModelOptions on_device(ModelOptions options, Device& device, Stream& stream) {
  options.planner = &device.planner();
  options.device = &device;
  options.stream = &stream;
  return options;
}

}  // namespace

PoolingRunner::PoolingRunner(Device& device, const PoolingSource& source,
                             const ModelOptions& options)
    : hidden_(source.spec.model.hidden_size),
      stream_(device.create_stream()),
      model_(source.spec, *source.open_weights(), on_device(options, device, *stream_)),
      inputs_(device.allocate(InputLayout(options.limits).bytes)) {
  for (Mailbox& mailbox : mailboxes_) {
    mailbox = {device.allocate_host(InputLayout(options.limits).bytes),
               device.allocate_host(sizeof(float) * options.limits.sequences * hidden_),
               device.create_event()};
  }
}

void PoolingRunner::launch(std::span<const JobPart> parts) {
  StepLimits step;
  for (const JobPart& part : parts) {
    step.sequences += static_cast<std::int32_t>(part.count);
    for (const PoolingText& text : part.texts())
      step.rows += static_cast<std::int32_t>(text.tokens.size());
  }
  const InputLayout layout(step);
  Mailbox& mailbox = mailboxes_.at(launched_++ % kMostSteps);
  auto* const host = reinterpret_cast<std::int32_t*>(mailbox.inputs.get());
  std::fill_n(host + layout.types, step.rows, 0);
  std::iota(host + layout.numbers, host + layout.numbers + step.sequences + 1, 0);
  std::int32_t row = 0;
  std::size_t sequence = 0;
  for (const JobPart& part : parts) {
    for (const PoolingText& text : part.texts()) {
      std::ranges::copy(text.tokens, host + row);
      model_.number(text.tokens, host + layout.positions + row);
      std::ranges::copy(text.types, host + layout.types + row);
      host[layout.starts + sequence] = row;
      host[layout.skipped + sequence++] = text.skipped;
      row += static_cast<std::int32_t>(text.tokens.size());
    }
  }
  host[layout.starts + sequence] = row;
  stream_->copy(inputs_.get(), host, layout.bytes);

  const auto* const inputs = reinterpret_cast<const std::int32_t*>(inputs_.get());
  const Matrix pooled =
      model_.forward(*stream_, {.rows = step.rows,
                                .tokens = inputs,
                                .positions = inputs + layout.positions,
                                .types = inputs + layout.types,
                                .sequences = {inputs + layout.starts, step.sequences},
                                .skipped = inputs + layout.skipped,
                                .numbers = inputs + layout.numbers});
  stream_->copy(mailbox.outputs.get(), pooled.data, pooled.bytes());
  stream_->record(*mailbox.done);
}

void PoolingRunner::collect(std::span<const JobPart> parts) {
  const Mailbox& mailbox = mailboxes_.at(collected_++ % kMostSteps);
  mailbox.done->wait();
  const auto* row = reinterpret_cast<const float*>(mailbox.outputs.get());
  for (const JobPart& part : parts) {
    const std::size_t width = part.job->job.width;
    for (std::size_t text = part.first; text < part.first + part.count; ++text, row += hidden_) {
      float* const values = &part.job->values[text * width];
      if (const ScoreHead* head = model_.head()) {
        *values = head->score({row, hidden_});
      } else {
        std::copy_n(row, width, values);
      }
    }
  }
}

}  // namespace sailfin
