#include "models/layers/delta_net.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <numeric>
#include <vector>

#include "checkpoint/sharding/sharding.h"

namespace sailfin {
namespace {

/// In values. The rows of a GEMM's output stay aligned if its width is a multiple.
constexpr std::int64_t kRowAlignment = 8;

/// What one rank has of a layer: some of the key heads, and the value heads that use them.
class Share {
 public:
  Share(const Builder& builder, const std::string& layer, const DeltaNetSpec& spec)
      : module_(layer + ".linear_attn"),
        whole_(spec.shape),
        own_(spec.shape),
        hidden_(builder.model().hidden_size),
        is_packed_(spec.is_packed_by_head) {
    own_.key_heads /= builder.partition().tp_size;
    own_.value_heads /= builder.partition().tp_size;
    own_.undo_rows = builder.options().undo_rows;
    heads_ = {std::int64_t{own_.key_heads} * builder.partition().tp_rank(), own_.key_heads};
  }

  const std::string& module() const { return module_; }
  const DeltaNetShape& shape() const { return own_; }

  /// Of a list that has `per_head` entries for each key head, from `first` on.
  Range of(std::int64_t per_head, std::int64_t first = 0) const {
    return {first + heads_.first * per_head, heads_.count * per_head};
  }
  Range value_heads() const { return of(ratio()); }
  /// The queries, keys and values among the channels of the convolution.
  std::vector<Range> channels() const {
    const std::int64_t keys = std::int64_t{whole_.key_heads} * whole_.key_dim;
    return {of(whole_.key_dim), of(whole_.key_dim, keys), of(values(), 2 * keys)};
  }

  WeightRequest qkvz() const {
    WeightRequest request = {.name = module_ + ".in_proj_qkvz", .columns = hidden_};
    if (is_packed_) {
      request.modules = {
          packed(request.name, {whole_.key_dim, whole_.key_dim, values(), values()})};
      return request;
    }
    for (const Range& rows : channels()) {
      request.modules.push_back({module_ + ".in_proj_qkv", whole_.channels(), rows});
    }
    request.modules.push_back(plain(module_ + ".in_proj_z", values()));
    return request;
  }

  /// With few heads, its rows repeat until they are aligned. Nothing reads the copies.
  WeightRequest ba() const {
    WeightRequest request = {
        .name = module_ + ".in_proj_ba", .role = WeightRole::kRouter, .columns = hidden_};
    const std::vector modules = is_packed_ ? std::vector{packed(request.name, {ratio(), ratio()})}
                                           : std::vector{plain(module_ + ".in_proj_b", ratio()),
                                                         plain(module_ + ".in_proj_a", ratio())};
    do {
      std::ranges::copy(modules, std::back_inserter(request.modules));
    } while (request.kept_rows() % kRowAlignment != 0);
    return request;
  }

  WeightRequest output() const {
    return {.name = module_ + ".out_proj",
            .modules = {{module_ + ".out_proj", hidden_}},
            .columns = whole_.key_heads * values(),
            .column_share = of(values())};
  }

 private:
  // Each is for one key head.
  std::int64_t ratio() const { return whole_.value_heads / whole_.key_heads; }
  std::int64_t values() const { return ratio() * whole_.value_dim; }

  Module plain(const std::string& name, std::int64_t per_head) const {
    return {name, whole_.key_heads * per_head, of(per_head)};
  }
  /// Each key head has parts of these widths. The result has each part for all its heads.
  Module packed(const std::string& name, const std::vector<std::int64_t>& widths) const {
    const std::int64_t period = std::reduce(widths.begin(), widths.end());
    Module module = {name, whole_.key_heads * period};
    Range part;
    for (const std::int64_t width : widths) {
      part = {part.end(), width};
      pick_of_heads(module, heads_, period, part);
    }
    return module;
  }

  std::string module_;
  DeltaNetShape whole_;
  DeltaNetShape own_;
  std::int64_t hidden_;
  bool is_packed_;
  Range heads_;
};

class DeltaNet final : public Sublayer {
 public:
  DeltaNet(Builder& builder, const std::string& layer, const DeltaNetSpec& spec);

  SublayerInput input() const override {
    return {ba_proj_ ? ActivationFormat() : qkvz_proj_.weight->input_format()};
  }
  void add_stages(Stages& stages) const override;

 private:
  void add_input_projections(Builder& builder, const Share& share);
  void mix(MicroBatch& batch) const;

  Projection qkvz_proj_;
  /// Unset if its rows follow those of the other.
  std::optional<Projection> ba_proj_;
  Projection out_proj_;
  /// All but what a step brings.
  DeltaNetArgs args_;
  std::size_t cache_ = 0;
  RowBuffer qkvz_;
  RowBuffer ba_;
  RowBuffer mixed_;
};

DeltaNet::DeltaNet(Builder& builder, const std::string& layer, const DeltaNetSpec& spec)
    : Sublayer(builder.norm(layer + ".input_layernorm", builder.model().hidden_size, spec.norm)) {
  const Share share(builder, layer, spec);
  const DeltaNetShape& whole = spec.shape;
  std::vector<Range> taps = share.channels();
  for (Range& run : taps) run = {run.first * whole.taps, run.count * whole.taps};
  const auto for_heads = [&](const char* tensor) {
    return builder.floats({share.module() + tensor, {whole.value_heads}, {share.value_heads()}});
  };
  args_ = {.shape = share.shape(),
           .convolution = builder.floats({.tensor = share.module() + ".conv1d.weight",
                                          .shape = {whole.channels(), 1, whole.taps},
                                          .runs = taps,
                                          .dummy_value = 0.5F}),
           .a_log = for_heads(".A_log"),
           .dt_bias = for_heads(".dt_bias"),
           .norm = builder.norm(share.module() + ".norm", whole.value_dim, {spec.norm.epsilon}),
           .has_sigmoid_gate = spec.has_sigmoid_gate};
  add_input_projections(builder, share);
  const WeightRequest output = share.output();
  out_proj_ = builder.projection(output);
  mixed_ = builder.buffer(
      {.name = "attended", .columns = output.kept_columns().count, .starts_as_zeros = true});
  cache_ = builder.state(share.shape(), {share.value_heads(), whole.value_heads});
}

/// One GEMM does for both unless either is quantized, as `ba` seldom is.
void DeltaNet::add_input_projections(Builder& builder, const Share& share) {
  WeightRequest qkvz = share.qkvz();
  const WeightRequest ba = share.ba();
  const std::int64_t width = qkvz.kept_rows();
  if (!builder.is_quantized(qkvz) && !builder.is_quantized(ba)) {
    std::ranges::copy(ba.modules, std::back_inserter(qkvz.modules));
    args_.first_ba_column = static_cast<std::int32_t>(width);
  } else {
    ba_proj_ = builder.projection(ba);
  }
  qkvz_proj_ = builder.projection(qkvz);
  // Sizing knows of no quantization, so it gets room for either.
  qkvz_ = builder.buffer({"qkv", qkvz.kept_rows()});
  ba_ = builder.buffer({"ba", ba.kept_rows()});
}

void DeltaNet::add_stages(Stages& stages) const {
  stages.add_mixing([this](MicroBatch& batch) { mix(batch); }, /*spare=*/qkvz_);
  stages.add_projection(out_proj_);
}

void DeltaNet::mix(MicroBatch& batch) const {
  batch.mixed = batch.rows_of(mixed_);
  if (batch.mixed.rows == 0) return;
  DeltaNetArgs args = args_;
  args.qkvz = args.ba = batch.rows_of(qkvz_);
  if (ba_proj_) {
    args.ba = batch.rows_of(ba_);
    batch.project(*ba_proj_, batch.input, args.ba);
  }
  // The states can load while this runs.
  batch.project(qkvz_proj_, batch.input, args.qkvz, /*has_early_successor=*/true);
  args.step = batch.part.step();
  args.plan = batch.part.state_plan;
  args.states = batch.args.caches[cache_].state;
  args.state_pages = batch.part.state_pages;
  args.output = batch.mixed;
  batch.ops.delta_net(batch.context, args);
}

}  // namespace

std::optional<std::string> DeltaNetSpec::obstacle(const Partition& partition) const {
  if (shape.key_heads % partition.tp_size == 0) return std::nullopt;
  return fmt::format("the model's {} key heads of linear attention do not divide among {} ranks",
                     shape.key_heads, partition.tp_size);
}

std::unique_ptr<Sublayer> DeltaNetSpec::build(Builder& builder, const std::string& layer) const {
  return std::make_unique<DeltaNet>(builder, layer, *this);
}

}  // namespace sailfin
