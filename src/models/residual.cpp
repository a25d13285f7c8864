#include "models/residual.h"

namespace sailfin {
namespace {

/// Sets MicroBatch::input.
AddNormArgs add_norm_args(MicroBatch& batch, const RmsNorm& norm, const SublayerInput& input) {
  const GatheredTokens& gathered = batch.gathered;
  batch.input = {input.is_gathered ? gathered.own_rows(gathered.hidden) : batch.states.normed,
                 batch.format_for(input.format)};
  return {batch.output, batch.states.residual, norm, batch.input};
}

/// The only all-reduce is that into a residual, with a norm. Here the first starts as zeros, and
/// nothing reads the second.
void sum_over_ranks(MicroBatch& batch, const Matrix& partial, const Matrix& sum,
                    const RmsNorm& any_norm) {
  batch.context.stream->zero(sum.data, sum.bytes());
  batch.communicate([&](const Context& context) {
    batch.groups.tp_group->add_norm(context, {partial, sum, any_norm, batch.states.normed},
                                    /*is_exact=*/false);
  });
}

}  // namespace

void Residual::plan_for(Builder& builder, const Sublayer& sublayer) {
  if (!sublayer.sandwich) return;
  builder.workspace().layers.has_sandwich_norms = true;
  if (builder.partition().tp_size == 1) return;
  const std::int64_t hidden = builder.model().hidden_size;
  sums_[0] = builder.buffer({"sum", hidden});
  if (sublayer.sandwich->side) sums_[1] = builder.buffer({"side sum", hidden});
}

void Residual::add_stages(Stages& stages, const Sublayer* before, const RmsNorm& norm,
                          const SublayerInput& input) const {
  if (before != nullptr && before->sandwich)
    return add_sandwich(stages, *before->sandwich, norm, input);
  stages.add([=, is_exact = before == nullptr](MicroBatch& batch) {
    const AddNormArgs args = add_norm_args(batch, norm, input);
    Group* const group = batch.groups.tp_group;
    if (group == nullptr || batch.output.memory().data == nullptr)
      return batch.ops.add_norm(batch.context, args);
    batch.communicate([&](const Context& context) { group->add_norm(context, args, is_exact); });
  });
}

void Residual::add_sandwich(Stages& stages, const Sandwich& sandwich, const RmsNorm& norm,
                            const SublayerInput& input) const {
  if (const std::optional<RowBuffer> sum = sums_[0]) {
    stages.add([=](MicroBatch& batch) {
      const Matrix partial = batch.output.matrix();
      batch.output = batch.rows_of(*sum);
      sum_over_ranks(batch, partial, batch.output.matrix(), sandwich.term_norm);
    });
  }
  std::optional<NormedBuffer> side = sandwich.side;
  if (side && sums_[1]) {
    stages.add([own = *side, sum = *sums_[1]](MicroBatch& batch) {
      sum_over_ranks(batch, batch.rows_of(own.buffer), batch.rows_of(sum), own.norm);
    });
    side->buffer = *sums_[1];
  }
  stages.add([=](MicroBatch& batch) {
    SandwichNormArgs args = {.main = add_norm_args(batch, norm, input),
                             .term_norm = sandwich.term_norm,
                             .residual_scale = sandwich.residual_scale,
                             .side = side ? batch.rows_of(side->buffer) : Matrix(),
                             .branch_norm = sandwich.branch_norm,
                             .side_norm = side ? side->norm : RmsNorm()};
    for (std::size_t i = 0; i < input.extras.size(); ++i) {
      args.extras[i] = {input.extras[i].norm, batch.rows_of(input.extras[i].buffer)};
    }
    batch.ops.sandwich_norm(batch.context, args);
  });
}

}  // namespace sailfin
