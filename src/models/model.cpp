#include "models/model.h"

#include <algorithm>
#include <array>
#include <functional>
#include <future>
#include <map>
#include <numeric>
#include <string>
#include <utility>

#include "checkpoint/sharding/sharding.h"
#include "core/error.h"
#include "core/log.h"
#include "models/decoder.h"
#include "models/rope/rope_table.h"

namespace sailfin {
namespace {

/// Enough to fill a link, and few enough that the other half's products hardly miss them.
constexpr int kSideMultiprocessors = 16;

void for_each_request(const ModelSpec& config, const TensorSource& tensors,
                      const Partition& partition,
                      const std::function<void(const WeightRequest&)>& visit) {
  const Shard shard(config, partition);
  std::ranges::for_each(Vocabulary::weights(tensors, config, shard), visit);
  for (std::size_t layer = 0; layer < config.layers.size(); ++layer) {
    std::ranges::for_each(DecoderLayer::weights(tensors, Decoder::layer_module(layer), config,
                                                config.layers[layer], shard),
                          visit);
  }
}

void finish_reading(const ModelSpec& config, TensorSource& tensors) {
  std::size_t dropped = config.layers.size();
  while (config.may_drop_layers && tensors.skip(Decoder::layer_module(dropped))) ++dropped;
  for (const std::string& module : config.unused_modules) tensors.skip(module);
  tensors.finish();
}

void log_schemes(const ModelSpec& config, const TensorSource& tensors) {
  std::map<std::string, int> counts;
  for_each_request(config, tensors, {}, [&](const WeightRequest& request) {
    const char* kind = request.role == WeightRole::kExpert ? "Experts' layers" : "Linear layers";
    if (const auto scheme = tensors.scheme_of(request)) {
      ++counts[fmt::format("{} in {}", kind, scheme->description())];
    }
  });
  for (const auto& [layers, count] : counts) log_info("{}: {}", layers, count);
}

void log_sparse_layers(const ModelSpec& config) {
  if (config.indexers() == 0) return;
  log_info("Layers that attend to {} blocks of {} tokens: {} select them, and {} reuse a selection",
           config.sparse.blocks, config.sparse.block_size, config.indexers(),
           std::ranges::count(config.layers, KeyChoice::kReused, &LayerConfig::keys));
}

WorkspaceNeeds needs_of(const ModelSpec& config, const ModelOptions& options) {
  const Shard shard(config, options.partition);
  const Routing& routing = config.moe.routing;
  const bool has_indexer = config.indexers() > 0;
  WorkspaceNeeds needs = {
      .limits = options.limits,
      // A window only takes work away.
      .attention = attention_shape(
          config, {.keys = has_indexer ? KeyChoice::kSelected : KeyChoice::kAll}, options),
      // With act-order, padding can make a share of o_proj as wide as the whole.
      .widest_layer = std::max<std::int64_t>(
          {shard.qkv_heads(has_indexer) * config.head_dim, 2 * shard.widest_mlp(),
           config.hidden_size, round_up(config.query_width(), 16), routing.experts.value}),
      .vocab_size = config.vocab_size,
      .max_length = options.max_length,
      .layers = {.hidden = config.hidden_size, .rotary_dim = config.rope.width},
  };
  if (config.has_experts()) {
    needs.moe = {.experts = routing.experts,
                 .top_k = routing.top_k,
                 .hidden = config.hidden_size,
                 .intermediate = shard.expert_mlp.count,
                 .dp_size = options.partition.dp_size};
  }
  return needs;
}

std::int64_t sum_of(std::span<const std::int32_t> counts) {
  return std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
}

bool wants_logits(const StepPart& part) {
  return part.shape.kept.empty() || sum_of(part.shape.kept) > 0;
}

}  // namespace

std::vector<CacheNeed> cache_needs(const ModelSpec& config, const ModelOptions& options) {
  std::vector<CacheNeed> needs;
  for (const LayerConfig& layer : config.layers) {
    const AttentionShape shape = attention_shape(config, layer, options);
    const std::size_t plane = size_of(options.has_fp8_cache ? DType::kFloat8 : options.type) *
                              shape.kv_heads * shape.head_dim;
    CacheNeed& need = needs.emplace_back(CacheNeed{shape.window, {plane, plane}});
    if (layer.has_indexer()) need.planes.push_back(size_of(options.type) * shape.head_dim);
  }
  return needs;
}

std::size_t cache_bytes_per_token(const ModelSpec& config, const Partition& partition, DType type,
                                  DType index_type) {
  const std::size_t heads = 2 * config.layers.size() * Shard(config, partition).kv_heads.count;
  return (heads * size_of(type) + config.indexers() * size_of(index_type)) * config.head_dim;
}

AttentionShape attention_shape(const ModelSpec& config, const LayerConfig& layer,
                               const ModelOptions& options) {
  const Shard shard(config, options.partition);
  return {
      .query_heads = static_cast<std::int32_t>(shard.query_heads.count),
      .kv_heads = static_cast<std::int32_t>(shard.kv_heads.count),
      .head_dim = config.head_dim,
      .page_size = options.page_size,
      // A window that no context outgrows needs no plan of its own.
      .window = layer.window < options.max_length ? layer.window : 0,
      .sparse = layer.keys == KeyChoice::kAll ? SparseShape() : config.sparse,
  };
}

std::vector<AttentionShape> attention_shapes(const ModelSpec& config, const ModelOptions& options) {
  std::vector<AttentionShape> shapes;
  for (const LayerConfig& layer : config.layers) {
    const AttentionShape shape = attention_shape(config, layer, options);
    if (std::ranges::count(shapes, shape) > 0) continue;
    options.planner->check_support(options.type, shape);
    if (options.has_fp8_cache) options.planner->check_support(DType::kFloat8, shape);
    shapes.push_back(shape);
  }
  return shapes;
}

std::size_t weight_bytes(const ModelSpec& config, const TensorSource& tensors,
                         const ModelOptions& options) {
  std::size_t total = 0;
  for_each_request(config, tensors, options.partition, [&](const WeightRequest& request) {
    options.planner->check_weight(
        {request.name, request.kept_rows(), request.kept_columns().count, request.activation});
    const std::optional<Scheme> scheme = tensors.scheme_of(request);
    total += scheme ? kept_bytes(request, *scheme)
                    : request.kept_rows() * request.kept_columns().count * size_of(options.type);
  });
  return total;
}

std::size_t step_bytes(const ModelSpec& config, const ModelOptions& options) {
  const std::size_t rotations = sizeof(float) * options.max_length * config.rotary_dim();
  return rotations + ActivationBuffers::bytes(config, options) +
         options.planner->workspace_bytes(needs_of(config, options));
}

void check_tensors(const ModelSpec& config, TensorSource& tensors, ModelOptions options) {
  options.stream = nullptr;
  Parameters none;
  Loader loader(tensors, options, none);
  const DecoderWeights weights(loader, config, Shard(config, {}));
  finish_reading(config, tensors);
}

struct Model::Parts {
  void check_step(const ForwardArgs& args) const;

  ModelSpec config;
  ModelOptions options;
  std::vector<AttentionShape> shapes = sailfin::attention_shapes(config, options);
  ActivationBuffers buffers{config, options};

  Parameters parameters;
  const float* rotations = nullptr;
  std::unique_ptr<Decoder> decoder;

  Groups groups;
  std::unique_ptr<Stream> side_stream;
  /// One for each half.
  std::array<CommStream, 2> comm_streams;
};

Model::Model(const ModelSpec& config, TensorSource& tensors, const ModelOptions& options)
    : parts_(std::make_unique<Parts>(Parts{.config = config, .options = options})) {
  Parts& model = *parts_;
  // A million positions take a while, in which the weights can load.
  auto rotations = std::async(std::launch::async, [&] {
    return rope_table(config.rope, config.rotary_dim(), options.max_length);
  });
  Loader loader(tensors, options, model.parameters);
  model.decoder = std::make_unique<Decoder>(loader, config, Shard(config, options.partition),
                                            model.shapes, model.buffers);

  finish_reading(config, tensors);
  log_schemes(config, tensors);
  log_sparse_layers(config);

  model.rotations = loader.upload(rotations.get());
  options.stream->synchronize();
  if (!options.overlaps) return;
  model.side_stream = options.device->create_side_stream();
  for (CommStream& comm_stream : model.comm_streams) {
    comm_stream = {.side = {.stream = model.side_stream.get(), .sm_budget = kSideMultiprocessors},
                   .computed = options.device->create_event(),
                   .communicated = options.device->create_event()};
  }
}

Model::~Model() {
  // After a failure its work may still be running.
  parts_->side_stream.reset();
}

const ModelSpec& Model::config() const { return parts_->config; }

const std::vector<AttentionShape>& Model::attention_shapes() const { return parts_->shapes; }

WorkspaceNeeds Model::workspace_needs() const { return needs_of(parts_->config, parts_->options); }

std::vector<CacheNeed> Model::cache_needs() const {
  return sailfin::cache_needs(parts_->config, parts_->options);
}

void Model::join(const Groups& groups) { parts_->groups = groups; }

void Model::Parts::check_step(const ForwardArgs& args) const {
  const std::size_t most_parts = options.overlaps ? comm_streams.size() : 1;
  if (args.parts.empty() || args.parts.size() > most_parts) {
    fail("a step has {} parts, and the model takes up to {}", args.parts.size(), most_parts);
  }
  std::int64_t rows = 0;
  std::int64_t kept = 0;
  for (const StepPart& part : args.parts) {
    rows += part.step().rows;
    if (!part.shape.kept.empty()) kept += part.shape.kept.at(options.partition.dp_rank());
    if (part.plans.size() != shapes.size() || args.caches.size() != config.layers.size()) {
      fail("a step brings {} plans and {} caches, but the model needs {} and {}", part.plans.size(),
           args.caches.size(), shapes.size(), config.layers.size());
    }
  }
  const StepLimits& limits = options.limits;
  if (rows > limits.rows)
    fail("a step of {} rows exceeds the model's limit of {}", rows, limits.rows);
  if (kept > limits.sequences) {
    fail("keeping {} rows exceeds the model's limit of {}", kept, limits.sequences);
  }
}

void Model::forward(const Context& context, const ForwardArgs& args) {
  const Parts& model = *parts_;
  model.check_step(args);
  const int dp_rank = model.options.partition.dp_rank();
  Context shared = context;
  shared.is_contended = args.parts.size() > 1;
  std::vector<MicroBatch> batches;
  std::int64_t first_row = 0;
  std::int64_t first_gathered = 0;
  std::int32_t first_kept = 0;
  for (const StepPart& part : args.parts) {
    batches.push_back(
        {.ops = model.options.device->ops(),
         .context = shared,
         .groups = model.groups,
         .args = args,
         .part = part,
         .comm_stream = args.parts.size() > 1 ? &model.comm_streams.at(batches.size()) : nullptr,
         .activations = model.buffers.tokens.slice(first_row, part.step().rows),
         .gathered = model.buffers.gathered.slice(first_gathered, part.shape.rows, dp_rank),
         .cache_slots = part.step().cache_slots,
         .first_kept = first_kept,
         .rotations = model.rotations});
    first_row += part.step().rows;
    first_gathered += sum_of(part.shape.rows);
    if (!part.shape.kept.empty()) first_kept += part.shape.kept[dp_rank];
  }
  run_stages(std::ranges::any_of(args.parts, wants_logits)
                 ? model.decoder->stages()
                 : model.decoder->stages_that_fill_the_cache(),
             batches);
}

Matrix Model::logits(const Context& context, const std::int32_t* rows, std::int32_t count) {
  const Parts& model = *parts_;
  if (count > model.options.limits.sequences) {
    fail("logits for {} rows exceed the model's limit of {}", count,
         model.options.limits.sequences);
  }
  Ops& ops = model.options.device->ops();
  const Matrix& normed = model.buffers.tokens.normed;
  const Matrix input = (rows == nullptr ? normed : model.buffers.chosen).slice(0, count);
  if (rows != nullptr) ops.gather_rows(context, {.input = normed, .rows = rows, .output = input});

  const Vocabulary& vocabulary = model.decoder->vocabulary();
  Group* const group = model.groups.tp_group;
  const Matrix whole =
      model.options.partition.tp_rank() == 0 ? model.buffers.logits.slice(0, count) : Matrix();
  const Matrix own = group == nullptr ? whole : model.buffers.logit_share.slice(0, count);
  ops.linear(context, {.input = input, .weight = vocabulary.head(), .output = own});
  if (group != nullptr) group->join_columns(context, {vocabulary.widths(), own, whole});
  return whole;
}

}  // namespace sailfin
