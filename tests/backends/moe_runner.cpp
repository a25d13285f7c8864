#include "backends/moe_runner.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sailfin::harness {
namespace {

constexpr int kSpareRows = 2;

bool has_nan(const HostMatrix& matrix, std::int64_t row) {
  return count_finite(std::span(matrix.row(row), matrix.columns)) < matrix.columns;
}

Matrix with_spare_rows(const Matrix& output) { return output.slice(0, output.rows + kSpareRows); }

}  // namespace

WeightSource MoeRunner::make_projection(const QuantizedShape& shape, bool is_quantized,
                                        HostMatrix& values, std::vector<std::byte>& bytes) {
  if (is_quantized) {
    WeightSource source = make_source(shape);
    values = add_codes(source);
    return source;
  }
  const DType type = bench().type();
  WeightSource source = {.columns = shape.columns,
                         .activation = shape.activation,
                         .gating = shape.gating,
                         .type = type};
  const int rows = std::accumulate(shape.parts.begin(), shape.parts.end(), 0);
  values = random().matrix(rows, shape.columns, type, 2 / std::sqrt(shape.columns));
  bytes = encode(values.values, type);
  for (const int part_rows : shape.parts) {
    source.parts.push_back(
        {&bytes[source.rows() * shape.columns * size_of(type)], type, part_rows});
  }
  return source;
}

MoeLayer MoeRunner::make_experts(const MoeShape& shape) {
  form_ = shape.form.value_or(Form{});
  const bool is_quantized = shape.form.has_value();
  const int count = shape.experts.value;
  MoeLayer layer = {.shape = shape, .experts = std::vector<HostExpert>(count)};
  std::vector<WeightSource> gate_ups;
  std::vector<WeightSource> downs;
  std::vector<std::vector<std::byte>> storage;
  for (int i = 0; i < count; ++i) {
    HostExpert& expert = layer.experts[i];
    expert.gating = shape.gating;
    gate_ups.push_back(make_projection({.parts = {shape.intermediate, shape.intermediate},
                                        .columns = shape.hidden,
                                        .activation = ActivationFn::kSwiGlu,
                                        .gating = shape.gating},
                                       is_quantized, expert.gate_up, storage.emplace_back()));
    downs.push_back(make_projection(
        {.parts = {shape.hidden}, .columns = shape.intermediate, .padding = shape.down_padding},
        is_quantized, expert.down, storage.emplace_back()));
    if (shape.has_biases) {
      for (auto [source, bias] : {std::pair(&gate_ups.back(), &expert.gate_up_bias),
                                  std::pair(&downs.back(), &expert.down_bias)}) {
        source->bias = *bias = random().matrix(1, source->rows(), DType::kFloat32).values;
      }
    }
    if (form_.input != InputScheme::kFp8Static) continue;
    const InputScales scales =
        shape.input_scales.empty()
            ? InputScales{std::ldexp(1.F, -random().integer(4, 8)), random().uniform(0.5, 2)}
            : shape.input_scales[i];
    gate_ups.back().quantized->input_scale = scales.gate_up;
    downs.back().quantized->input_scale = expert.gated_scale = scales.down;
  }
  layer.gate_up = bench().ops().pack_experts(bench().stream(), gate_ups);
  layer.down = bench().ops().pack_experts(bench().stream(), downs);
  for (std::vector<std::byte>& bytes : storage) std::ranges::fill(bytes, std::byte{0xFF});
  if (is_quantized) {
    std::ranges::for_each(gate_ups, spoil_codes);
    std::ranges::for_each(downs, spoil_codes);
  }
  return layer;
}

MoeBatch MoeRunner::make_batch(const MoeLayer& layer, const HostRouting& routing,
                               const BatchShape& shape) {
  // Small, so that its rounding does not hide the experts.
  constexpr float kSharedBound = 0.125;
  const int tokens = shape.tokens > 0 ? shape.tokens : shape.rows;
  const int hidden = layer.shape.hidden;
  MoeBatch batch = {
      .inputs = make_input(tokens, hidden),
      .logits = HostMatrix(tokens, routing.options.all_experts()),
      .shared = random().matrix(tokens, hidden, bench().activation_type(), kSharedBound),
      .rows = random().permutation(shape.rows)};
  for (int token = 0; token < tokens; ++token) {
    const float size = std::ldexp(1.F, -random().integer(0, 2));
    for (float& value : std::span(batch.inputs.row(token), hidden)) value *= size;
    const std::span logits(batch.logits.row(token), batch.logits.columns);
    do {
      const float handicap = shape.favoured.empty() ? 0 : 2 * shape.spread;
      for (float& logit : logits) logit = random().uniform(-shape.spread, shape.spread) - handicap;
      for (const int expert : shape.favoured) logits[expert] += handicap;
    } while (!route(routing, logits.data()).is_clear);
  }
  round_to(bench().activation_type(), batch.inputs.values);
  for (std::int32_t& token : batch.rows) {
    if (token >= tokens) token = random().integer(0, tokens - 1);
  }
  return batch;
}

std::vector<std::int32_t> MoeRunner::make_map(GlobalExpertCount global, LocalExpertCount local) {
  std::vector<std::int32_t> map = random().permutation(global.value);
  std::ranges::replace_if(map, [&](int index) { return index >= local.value; }, kAbsentExpert);
  return map;
}

WorkspaceNeeds MoeRunner::needs_of(const MoeLayer& layer, const Routing& routing, int rows) {
  return {.limits = {.rows = rows, .sequences = 1},
          .widest_layer = layer.shape.hidden,
          .moe = {{routing.all_experts()},
                  routing.choices(),
                  layer.shape.hidden,
                  layer.shape.intermediate}};
}

MoeMemory MoeRunner::make_memory(const WorkspaceNeeds& needs) {
  const std::int64_t rows = needs.limits.rows;
  const std::int64_t experts = needs.moe.experts.value;
  const DType type = bench().activation_type();
  return {.context = bench().context(needs),
          .input = bench().poisoned(rows, needs.moe.hidden, type),
          .shared = bench().poisoned(rows, needs.moe.hidden, type),
          .output = bench().poisoned(rows + kSpareRows, needs.moe.hidden, type),
          .logits = bench().poisoned<float>(rows * experts),
          .selection_bias = bench().poisoned<float>(experts),
          .expert_map = bench().poisoned<std::int32_t>(experts),
          .cache_slots = bench().poisoned<std::int32_t>(rows)};
}

void MoeRunner::upload_rows(const Matrix& target, const HostMatrix& tokens,
                            const std::vector<std::int32_t>& rows) {
  const std::vector<std::byte> encoded = encode(tokens.values, target.type);
  const std::size_t row_bytes = target.row_bytes();
  std::vector<std::byte> bytes(target.bytes());
  for (std::size_t row = 0; row < rows.size(); ++row) {
    std::copy_n(&encoded[rows[row] * row_bytes], row_bytes, &bytes[row * row_bytes]);
  }
  bench().overwrite(static_cast<std::byte*>(target.data), bytes);
}

MoeArgs MoeRunner::load(const MoeMemory& memory, const MoeLayer& layer, const HostRouting& routing,
                        const MoeBatch& batch, Shared shared) {
  const std::int64_t rows = std::ssize(batch.rows);
  MoeArgs args = {.input = memory.input.slice(0, rows),
                  .logits = {memory.logits, DType::kFloat32, rows, batch.logits.columns},
                  .routing = routing.options,
                  .gate_up = layer.gate_up.get(),
                  .down = layer.down.get(),
                  .output = memory.output.slice(0, rows)};
  upload_rows(args.input, batch.inputs, batch.rows);
  upload_rows(args.logits, batch.logits, batch.rows);
  bench().poison(args.output.matrix().data, with_spare_rows(args.output.matrix()).bytes());
  if (shared != Shared::kNone) {
    // The rows outside the range get values too, which must not be added.
    const Matrix all =
        shared == Shared::kInOutput ? args.output.matrix() : memory.shared.slice(0, rows);
    upload_rows(all, batch.shared, batch.rows);
    const Range range = batch.shared_rows.value_or(Range{0, rows});
    args.shared = all.slice(range.first, range.count);
    args.first_shared_row = range.first;
  }
  if (!routing.selection_bias.empty()) {
    bench().overwrite(memory.selection_bias, routing.selection_bias);
    args.routing.selection_bias = memory.selection_bias;
  }
  if (!routing.logit_bias.empty()) args.routing.logit_bias = bench().upload(routing.logit_bias);
  if (!routing.expert_scales.empty())
    args.routing.expert_scales = bench().upload(routing.expert_scales);
  if (!routing.expert_map.empty()) {
    bench().overwrite(memory.expert_map, routing.expert_map);
    args.expert_map = memory.expert_map;
  }
  if (!batch.is_padding.empty()) {
    std::vector<std::int32_t> slots(rows);
    for (int row = 0; row < rows; ++row) {
      slots[row] = batch.is_padding[batch.rows[row]] ? kNoCacheSlot : row;
    }
    bench().overwrite(memory.cache_slots, slots);
    args.cache_slots = memory.cache_slots;
  }
  return args;
}

std::vector<std::vector<Expected>> MoeRunner::expected_tokens(const MoeLayer& layer,
                                                              const HostRouting& routing,
                                                              const MoeBatch& batch,
                                                              Shared shared) {
  const bool has_scheme = layer.shape.form && layer.shape.form->input != InputScheme::kNone;
  const Precision precision = {bench().activation_type(),
                               has_scheme && GetParam().device == "cuda"};
  std::vector<std::vector<Expected>> expected(batch.inputs.rows);
  for (std::int64_t token = 0; token < batch.inputs.rows; ++token) {
    if (has_nan(batch.inputs, token) || has_nan(batch.logits, token)) continue;
    const bool is_padding = !batch.is_padding.empty() && batch.is_padding[token];
    expected[token] = expected_moe(layer.experts, precision, routing,
                                   is_padding ? Route{} : route(routing, batch.logits.row(token)),
                                   batch.inputs.row(token),
                                   shared == Shared::kNone ? nullptr : batch.shared.row(token));
  }
  return expected;
}

void MoeRunner::compare_output(const MoeArgs& args, const MoeLayer& layer,
                               const HostRouting& routing, const MoeBatch& batch, Shared shared) {
  const auto expected = expected_tokens(layer, routing, batch, shared);
  const auto unshared =
      batch.shared_rows ? expected_tokens(layer, routing, batch, Shared::kNone) : expected;
  const Range range = batch.shared_rows.value_or(Range{0, args.input.rows});
  const HostMatrix output = bench().download(with_spare_rows(args.output.matrix()));
  EXPECT_EQ(count_finite(std::span(output.row(args.input.rows), kSpareRows * output.columns)), 0)
      << "rows after the last were written";
  Comparison comparison;
  for (std::int64_t row = 0; row < args.input.rows; ++row) {
    const std::vector<Expected>& token =
        (range.contains(row) ? expected : unshared)[batch.rows[row]];
    for (std::int64_t i = 0; i < std::ssize(token); ++i) comparison.check(output, row, i, token[i]);
  }
}

void MoeRunner::check_call(const MoeLayer& layer, const HostRouting& routing, const MoeBatch& batch,
                           Shared shared) {
  const MoeMemory memory = make_memory(needs_of(layer, routing.options, std::ssize(batch.rows)));
  const MoeArgs args = load(memory, layer, routing, batch, shared);
  bench().ops().moe(memory.context, args);
  compare_output(args, layer, routing, batch, shared);
}

}  // namespace sailfin::harness
