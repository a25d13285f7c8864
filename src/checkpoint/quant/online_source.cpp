#include "checkpoint/quant/online_source.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "checkpoint/quant/quantize.h"
#include "checkpoint/sharding/column_cut.h"
#include "checkpoint/sharding/row_cut.h"
#include "checkpoint/sharding/sharding.h"
#include "checkpoint/tensors/dummy_source.h"
#include "checkpoint/tensors/forwarding_source.h"
#include "core/error.h"
#include "core/log.h"

namespace sailfin {
namespace {

bool has_values(const WeightSource& source) {
  return source.quantized ? static_cast<bool>(source.quantized->codes)
                          : source.parts.front().data != nullptr;
}

/// An exclusion may also name any module or tensor of the files that is part of the layer.
bool applies(const OnlineConfig::Rule& rule, const WeightRequest& request) {
  const auto names_part = [&](const Module& module) {
    return rule.matches(module.name) || rule.matches(module.name + ".weight");
  };
  return rule.matches(request.name) ||
         (!rule.format && std::ranges::any_of(request.modules, names_part));
}

/// Widens the request's share to all values that have a say in its scales, so that those are the
/// same for any number of ranks.
WeightRequest with_whole_blocks(WeightRequest request, const Scheme& scheme, bool needs_all_rows) {
  if (needs_all_rows) request.sorted_for.reset();
  for (Module& module : request.modules) {
    if (needs_all_rows || !module.picked.empty()) {
      module = {module.name, module.rows};
    } else {
      module.share = widened(module.kept(), scheme.block_rows, module.rows);
    }
  }
  request.column_share = widened(request.kept_columns(),
                                 scheme.empty_weight(request.columns).group_size, request.columns);
  return request;
}

class OnlineSource final : public ForwardingSource {
 public:
  OnlineSource(std::unique_ptr<TensorSource> source, OnlineConfig config)
      : ForwardingSource(std::move(source)), config_(std::move(config)) {}

  std::optional<Scheme> scheme_of(const WeightRequest& request) const override {
    const std::optional<OnlineFormat> format = format_for(request);
    return format ? format->scheme : source_->scheme_of(request);
  }

  WeightSource read_weight(const WeightRequest& request) override {
    note_patterns(request);
    const std::optional<OnlineFormat> format = format_for(request);
    if (may_convert(request)) (format ? converted_[format->name] : kept_).insert(request.name);
    if (!format || source_->scheme_of(request) == format->scheme)
      return source_->read_weight(request);
    return read_converted(request, format->scheme);
  }

  void finish() override {
    source_->finish();
    std::string counts;
    for (const auto& [format, layers] : converted_) {
      counts += fmt::format("{} to {}, ", layers.size(), format);
    }
    log_info("{} quantized while loading: {}{} left as in the checkpoint",
             config_.is_drafter ? "The drafter's layers" : "Layers", counts, kept_.size());
    for (const OnlineConfig::Rule& rule : config_.rules) {
      if (matched_.contains(&rule)) continue;
      log_warning(
          "--online-quant-config: '{}' matches no layer; their names end in self_attn.qkv_proj, "
          "self_attn.o_proj, linear_attn.in_proj_qkvz, linear_attn.out_proj, mlp.gate_up_proj, "
          "mlp.down_proj, mlp.experts, "
          "block_sparse_moe.experts, shared_experts.gate_up_proj and shared_experts.down_proj",
          rule.pattern);
    }
  }

  bool skip(const std::string& module) override {
    note_exclusions(module);
    return source_->skip(module);
  }

 private:
  bool may_convert(const WeightRequest& request) const {
    return request.role == WeightRole::kLayer || request.role == WeightRole::kExpert ||
           (request.role == WeightRole::kHead && config_.is_drafter);
  }

  WeightSource read_converted(const WeightRequest& request, const Scheme& scheme) {
    // A block spans rows as the files have them, so such rows are sorted only afterwards.
    std::vector<std::int32_t> order;
    if (scheme.block_rows > 1) order = source_->row_order(request);
    const WeightRequest blocks = with_whole_blocks(request, scheme, !order.empty());
    WeightSource weight = source_->read_weight(blocks);
    if (!has_values(weight)) {
      weight = source_->read_weight(request);
      weight.quantized = random_quantized_weight(request, weight, scheme);
      return weight;
    }
    weight.quantized = quantize_to_fp8(weight, scheme);
    if (!weight.quantized && config_.is_drafter) return source_->read_weight(request);
    if (!weight.quantized) fail("the tensors of {} hold a value that is not finite", request.name);

    std::vector<KeptRows> rows;
    for (std::size_t i = 0; i < request.modules.size(); ++i) {
      KeptRows& kept = rows.emplace_back(kept_rows_of(request.modules[i], order));
      kept.run = counted_within(kept.run, blocks.modules[i].kept());
      // Lets go of a copy of the values.
      weight.parts[i] = {.rows = weight.parts[i].rows};
    }
    keep_rows(weight, rows);
    const Range share = counted_within(request.kept_columns(), blocks.kept_columns());
    weight.quantized =
        keep_columns(std::move(*weight.quantized), weight.rows(), weight.columns, {share});
    weight.columns = share.count;
    if (!request.keeps_bias()) weight.bias.clear();
    return weight;
  }

  std::optional<OnlineFormat> format_for(const WeightRequest& request) const {
    if (!may_convert(request)) return std::nullopt;
    const std::optional<Scheme> stored = source_->scheme_of(request);
    if (stored && (config_.is_drafter || is_integer(stored->coding))) return std::nullopt;
    for (const OnlineConfig::Rule& rule : config_.rules) {
      if (applies(rule, request)) return rule.format;
    }
    return config_.format;
  }

  /// To exclude a router, the embeddings, the head or a module that is skipped is needless but no
  /// mistake.
  void note_patterns(const WeightRequest& request) {
    for (const OnlineConfig::Rule& rule : config_.rules) {
      if ((may_convert(request) || !rule.format) && applies(rule, request)) matched_.insert(&rule);
    }
  }

  void note_exclusions(const std::string& module) {
    for (const OnlineConfig::Rule& rule : config_.rules) {
      if (!rule.format && rule.matches(module)) matched_.insert(&rule);
    }
  }

  OnlineConfig config_;
  std::set<const OnlineConfig::Rule*> matched_;
  // By name, so that the experts of a layer count once.
  std::map<std::string_view, std::set<std::string>> converted_;
  std::set<std::string> kept_;
};

}  // namespace

std::unique_ptr<TensorSource> create_online_source(std::unique_ptr<TensorSource> source,
                                                   OnlineConfig config) {
  return std::make_unique<OnlineSource>(std::move(source), std::move(config));
}

}  // namespace sailfin
