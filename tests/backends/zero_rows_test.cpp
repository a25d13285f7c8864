#include "backends/moe_runner.h"

namespace sailfin::harness {
namespace {

using ZeroRowsTest = MoeRunner;

/// An idle DP rank runs its layers with no rows. All memory here is empty, between the bench's
/// guards.
TEST_P(ZeroRowsTest, EveryOpDoesNothing) {
  constexpr int kWidth = 128;
  const AttentionShape shape = {.query_heads = 2, .kv_heads = 1, .head_dim = 64, .page_size = 64};
  const Routing routing = {.experts = {4}, .top_k = 2};
  const MoeLayer layer = make_experts({.experts = {4}, .hidden = kWidth, .intermediate = 64});
  WorkspaceNeeds needs = needs_of(layer, routing, 8);
  needs.attention = {shape};
  const Context context = bench().context(needs);

  const std::vector<std::byte> values =
      encode(random().matrix(kWidth, kWidth, bench().type()).values, bench().type());
  Ops& ops = bench().ops();
  const auto weight =
      ops.pack_weight(bench().stream(), {.parts = {{values.data(), bench().type(), kWidth}},
                                         .columns = kWidth,
                                         .type = bench().type()});
  const Matrix input = bench().poisoned(0, kWidth, bench().activation_type());
  const Matrix output = bench().poisoned(0, kWidth, bench().activation_type());
  const Matrix qkv = bench().poisoned(0, std::int64_t{2} * kWidth, bench().activation_type());
  const Matrix logits = bench().poisoned(0, 4, DType::kFloat32);
  auto* const integers = bench().poisoned<std::int32_t>(0);
  auto* const floats = bench().poisoned<float>(0);
  const Step step = {
      .tokens = integers, .positions = integers, .cache_slots = integers, .pages = integers};
  const std::size_t page_bytes = size_of(bench().type()) * shape.page_size * shape.head_dim;
  const LayerCache cache = {bench().poisoned<std::byte>(page_bytes),
                            bench().poisoned<std::byte>(page_bytes), bench().type(), 1};
  std::vector<std::byte> plan(bench().planner().attention_plan_bytes(shape, needs.limits));

  bench().planner().plan_attention(context, shape, {}, Step(), plan);
  ops.embed(context, {.tokens = integers, .table = weight.get(), .output = output});
  const Activation normed(input, weight->input_format());
  ops.add_norm(context, {input, input, {floats, 0}, normed});
  ops.linear(context, {normed, weight.get(), output});
  ops.linear(context, {input, weight.get(), output});
  ops.rope_cache(context,
                 {.qkv = qkv, .shape = shape, .rotations = floats, .step = step, .cache = cache});
  ops.attention(context, {qkv, shape, step, bench().upload(plan), cache, output});
  ops.route_to_ranks(context, {logits, routing, integers, integers, integers});
  const Partial sum(output, *layer.down);
  ops.moe(context, {.input = input,
                    .logits = logits,
                    .routing = routing,
                    .gate_up = layer.gate_up.get(),
                    .down = layer.down.get(),
                    .output = sum});
  ops.add_norm(context, {sum, input, {floats, 0}, output});
  ops.gather_rows(context, {input, integers, output});
  ops.sample(context, {.logits = logits});

  // Nothing was left behind that spoils a step with rows.
  const HostRouting host_routing = {routing};
  const MoeBatch batch = make_batch(layer, host_routing, {.rows = 8});
  const MoeArgs args = load(make_memory(needs), layer, host_routing, batch, Shared::kNone);
  ops.moe(context, args);
  compare_output(args, layer, host_routing, batch, Shared::kNone);
}

SAILFIN_ON_ALL_BACKENDS(ZeroRowsTest);

}  // namespace
}  // namespace sailfin::harness
