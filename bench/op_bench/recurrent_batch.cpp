#include "recurrent_batch.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "raw_kernels.h"

namespace sailfin::bench {
namespace {

constexpr DType kType = DType::kBFloat16;
/// Those of a page of 64 tokens of Qwen3.5-27B.
constexpr int kCellBits = 17;
/// Layers are added until their states make up this much.
constexpr std::int64_t kRotatedBytes = 256 << 20;

int pages_of_a_state(const DeltaNetShape& shape) {
  return ceil_div(DeltaNetLayout(shape, kType).bytes(), 1 << kCellBits);
}

}  // namespace

RecurrentBatch::RecurrentBatch(Device& device, const Context& context, const DeltaNetShape& shape,
                               std::span<const SequenceSpan> spans, const Step& step)
    : device_(device), stream_(*context.stream), spans_(spans) {
  DeltaNetArgs args = {.shape = shape, .step = step};
  args.shape.undo_rows = std::clamp(step.decode_rows, 1, 1 + kMostDrafts);
  const int values = shape.value_heads * shape.value_dim;
  args.qkvz = random_rows(step.rows, shape.channels() + values);
  args.ba = random_rows(step.rows, 2 * std::int64_t{shape.value_heads});
  args.output = random_rows(step.rows, values);
  args.convolution = upload(std::vector(std::size_t{1} * shape.channels() * shape.taps, 0.4F));
  args.a_log = args.dt_bias = upload(std::vector(shape.value_heads, -2.0F));
  args.norm = {upload(std::vector(shape.value_dim, 1.0F)), 1e-6F};

  // Each sequence has two states.
  std::vector<std::int32_t> pages(2 * spans.size() * pages_of_a_state(args.shape));
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, std::mt19937(1));
  args.state_pages = upload(pages);
  const std::int64_t layer_bytes = std::ssize(pages) << kCellBits;
  const DeltaNetLayout layout(args.shape, kType);
  const int cycle = layout.logged_rows / args.shape.undo_rows;
  const std::int64_t layers = round_up(ceil_div(2 * kRotatedBytes, layer_bytes), cycle);
  for (int layer = 0; layer < layers; ++layer) {
    args.states = {allocate(layer_bytes), 0, 1 << kCellBits, 1, kCellBits};
    const int steps = layer % cycle + 1;
    for (int index = 0; index < steps; ++index) {
      plan(args, index, false);
      device.ops().delta_net(context, args);
    }
    plan(args, steps, steps == cycle);
    layers_.push_back(args);
  }

  bytes_ = 1.0 * args.qkvz.bytes() + args.ba.bytes() + args.output.bytes();
  for (const SequenceSpan& span : spans) {
    bytes_ += (span.is_decode() ? 1 + 1.0 / cycle : 1) * layout.matrix_of(shape.value_heads);
  }
}

std::byte* RecurrentBatch::allocate(std::size_t bytes) {
  return buffers_.emplace_back(device_.allocate(bytes)).get();
}

template <typename T>
const T* RecurrentBatch::upload(const std::vector<T>& values) {
  std::byte* target = allocate(values.size() * sizeof(T));
  stream_.copy(target, values.data(), values.size() * sizeof(T));
  return reinterpret_cast<const T*>(target);
}

Matrix RecurrentBatch::random_rows(std::int64_t rows, std::int64_t columns) {
  Matrix matrix = {nullptr, kType, rows, columns};
  matrix.data = allocate(matrix.bytes());
  fill_random(matrix.data, matrix.bytes(), 2);
  return matrix;
}

void RecurrentBatch::plan(DeltaNetArgs& args, int index, bool spares_source) {
  const int pages = pages_of_a_state(args.shape);
  std::vector<StateSpan> states;
  std::vector<std::int32_t> positions;
  for (const SequenceSpan& span : spans_) {
    const int position = span.is_decode() ? index * span.query_count : 0;
    const int name = 2 * static_cast<int>(states.size()) * pages;
    states.push_back({.first_row = span.first_row,
                      .rows = span.query_count,
                      .source = position == 0 ? kNoState : name,
                      .own = spares_source ? name + pages : name});
    for (int row = 0; row < span.query_count; ++row) positions.push_back(position + row);
  }
  const Planner& planner = device_.planner();
  std::vector<std::byte> plan(
      planner.state_plan_bytes({args.step.rows, static_cast<int>(states.size())}));
  planner.plan_states(states, plan);
  args.plan = upload(plan);
  args.step.positions = upload(positions);
}

}  // namespace sailfin::bench
