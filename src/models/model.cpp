#include "models/model.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <variant>

#include "core/error.h"
#include "core/log.h"
#include "models/activations.h"
#include "models/layers.h"
#include "models/loader.h"
#include "models/rope_table.h"

namespace sailfin {
namespace {

constexpr const char* kEmbeddings = "model.embed_tokens";
constexpr const char* kHead = "lm_head";

std::string layer_module(std::size_t layer) { return fmt::format("model.layers.{}", layer); }

/// The distinct attention shapes, and which of them each layer has.
struct Shapes {
  std::vector<AttentionShape> distinct;
  std::vector<std::size_t> of_layer;
};

Shapes supported_shapes(const ModelConfig& config, const ModelOptions& options) {
  Shapes shapes;
  for (const LayerConfig& layer : config.layers) {
    const AttentionShape shape = {
        .query_heads = config.query_heads,
        .kv_heads = config.kv_heads,
        .head_dim = config.head_dim,
        .page_size = options.page_size,
        // A window that no context outgrows needs no plan of its own.
        .window = layer.window < options.max_length ? layer.window : 0,
    };
    const auto place = std::ranges::find(shapes.distinct, shape);
    shapes.of_layer.push_back(place - shapes.distinct.begin());
    if (place != shapes.distinct.end()) continue;
    options.device->ops().check_support(options.type, shape);
    if (options.has_fp8_cache) options.device->ops().check_support(DType::kFloat8, shape);
    shapes.distinct.push_back(shape);
  }
  return shapes;
}

struct TokenTables {
  const Weight* embed_tokens = nullptr;
  const Weight* lm_head = nullptr;
};

/// Under random weights, attention soon gives all tokens of a sequence one state, and so the same
/// experts. Embeddings that outweigh what the layers add keep the tokens apart.
float dummy_embedding_gain(const ModelConfig& config) {
  if (!config.has_experts() || config.has_tied_embeddings) return 1;
  return std::sqrt(static_cast<float>(config.layers.size()) * config.hidden_size);
}

/// The embeddings, and then the head if it is another weight. As in transformers, a tied pair may
/// be saved under either name or both, and two different weights stay apart whatever the config
/// says.
std::vector<WeightRequest> table_requests(const ModelConfig& config, const TensorSource& tensors) {
  const auto table = [&](const char* module, WeightRole role) {
    return WeightRequest{
        .name = module,
        .modules = {{module, config.vocab_size}},
        .role = role,
        .columns = config.hidden_size,
        .dummy_gain = role == WeightRole::kEmbedding ? dummy_embedding_gain(config) : 1};
  };
  if (!config.has_tied_embeddings || tensors.differ(kEmbeddings, kHead)) {
    return {table(kEmbeddings, WeightRole::kEmbedding), table(kHead, WeightRole::kHead)};
  }
  const bool has_head_only = tensors.holds(kHead) && !tensors.holds(kEmbeddings);
  return {table(has_head_only ? kHead : kEmbeddings, WeightRole::kEmbedding)};
}

TokenTables load_tables(Loader& loader, TensorSource& tensors, const ModelConfig& config) {
  const std::vector<WeightRequest> requests = table_requests(config, tensors);
  const Weight* embeddings = loader.weight(requests.front());
  if (requests.size() == 1) {
    if (tensors.holds(kHead)) tensors.skip(kHead);
    return {embeddings, embeddings};
  }
  if (config.has_tied_embeddings) {
    log_warning("tie_word_embeddings is set, but {} and {} differ; using both", kEmbeddings, kHead);
  }
  return {embeddings, loader.weight(requests.back())};
}

void for_each_request(const ModelConfig& config, const TensorSource& tensors,
                      const std::function<void(const WeightRequest&)>& visit) {
  std::ranges::for_each(table_requests(config, tensors), visit);
  for (std::size_t layer = 0; layer < config.layers.size(); ++layer) {
    std::ranges::for_each(
        DecoderLayer::weights(tensors, layer_module(layer), config, config.layers[layer]), visit);
  }
}

void log_schemes(const ModelConfig& config, const TensorSource& tensors) {
  std::map<std::string, int> counts;
  for_each_request(config, tensors, [&](const WeightRequest& request) {
    const char* kind = request.role == WeightRole::kExpert ? "Experts' layers" : "Linear layers";
    if (const auto scheme = tensors.scheme_of(request)) {
      ++counts[fmt::format("{} in {}", kind, scheme->description())];
    }
  });
  for (const auto& [layers, count] : counts) log_info("{}: {}", layers, count);
}

WorkspaceNeeds needs_of(const ModelConfig& config, const StepLimits& limits, AttentionShape shape) {
  // A window only takes work away.
  shape.window = 0;
  const Routing& routing = config.moe.routing;
  WorkspaceNeeds needs = {
      .limits = limits,
      .attention = shape,
      .widest_layer = std::max<std::int64_t>({config.query_width() + 2 * config.kv_width(),
                                              2 * config.mlp_width(), config.hidden_size,
                                              routing.experts.value}),
      .vocab_size = config.vocab_size,
  };
  if (config.has_experts()) {
    needs.moe = {.experts = routing.experts,
                 .top_k = routing.top_k,
                 .hidden = config.hidden_size,
                 .intermediate = config.moe.intermediate_size};
  }
  return needs;
}

/// Moves rows to the front of what the rest of a layer reads, by way of buffers that are free.
Activations keep_rows(const Pass& pass, std::span<const std::int32_t> rows, const Matrix& spare) {
  const Activations& all = pass.activations;
  Activations kept = all.first_rows(std::ssize(rows));
  kept.attended.data = all.qkv.data;
  kept.residual.data = spare.data;
  pass.ops.gather_rows(pass.context, {all.attended, rows.data(), kept.attended});
  pass.ops.gather_rows(pass.context, {all.residual, rows.data(), kept.residual});
  return kept;
}

}  // namespace

std::size_t cache_bytes_per_token(const ModelConfig& config, DType type) {
  return 2 * config.layers.size() * config.kv_width() * size_of(type);
}

std::vector<AttentionShape> attention_shapes(const ModelConfig& config,
                                             const ModelOptions& options) {
  return supported_shapes(config, options).distinct;
}

std::size_t weight_bytes(const ModelConfig& config, const TensorSource& tensors,
                         const ModelOptions& options) {
  const std::size_t rotations = sizeof(float) * options.max_length * config.head_dim;
  std::size_t total = rotations;
  for_each_request(config, tensors, [&](const WeightRequest& request) {
    const std::optional<Scheme> scheme = tensors.scheme_of(request);
    total += scheme ? scheme->bytes(request.rows(), request.columns)
                    : request.rows() * request.columns * size_of(options.type);
  });
  return total;
}

std::size_t step_bytes(const ModelConfig& config, const ModelOptions& options) {
  const WorkspaceNeeds needs =
      needs_of(config, options.limits, attention_shapes(config, options).front());
  return ActivationBuffers::bytes(config, options) + options.device->ops().workspace_bytes(needs);
}

struct Model::Parts {
  ModelConfig config;
  StepLimits limits;
  Ops& ops;
  Shapes shapes;
  ActivationBuffers buffers;

  Parameters parameters;
  const float* rotations = nullptr;
  TokenTables tables;
  std::vector<DecoderLayer> layers;
  RmsNorm norm;
};

Model::Model(const ModelConfig& config, TensorSource& tensors, const ModelOptions& options)
    : parts_(std::make_unique<Parts>(Parts{
          .config = config,
          .limits = options.limits,
          .ops = options.device->ops(),
          .shapes = supported_shapes(config, options),
          .buffers = ActivationBuffers(config, options),
      })) {
  Parts& model = *parts_;
  Loader loader(tensors, options, model.parameters);
  model.tables = load_tables(loader, tensors, config);
  for (std::size_t layer = 0; layer < config.layers.size(); ++layer) {
    model.layers.emplace_back(loader, layer_module(layer), config, config.layers[layer]);
  }
  model.norm = loader.norm("model.norm", config.hidden_size, config.norm_epsilon);

  std::size_t dropped = config.layers.size();
  while (config.may_drop_layers && tensors.skip(layer_module(dropped))) ++dropped;
  tensors.finish();
  log_schemes(config, tensors);

  model.rotations = loader.upload(rope_table(config.rope, config.head_dim, options.max_length));
  options.stream->synchronize();
}

Model::~Model() = default;

const ModelConfig& Model::config() const { return parts_->config; }

const std::vector<AttentionShape>& Model::attention_shapes() const {
  return parts_->shapes.distinct;
}

WorkspaceNeeds Model::workspace_needs() const {
  return needs_of(parts_->config, parts_->limits, attention_shapes().front());
}

const CacheScales& Model::cache_scales(std::size_t layer) const {
  return parts_->layers[layer].self_attn.cache_scales();
}

void Model::forward(const Context& context, const ForwardArgs& args) {
  const Parts& model = *parts_;
  if (args.step.rows > model.limits.rows) {
    fail("a step of {} rows exceeds the model's limit of {}", args.step.rows, model.limits.rows);
  }
  if (args.kept_rows && std::ssize(*args.kept_rows) > model.limits.sequences) {
    fail("keeping {} rows exceeds the model's limit of {}", args.kept_rows->size(),
         model.limits.sequences);
  }
  if (args.plans.size() != model.shapes.distinct.size() ||
      args.caches.size() != model.layers.size()) {
    fail("a step brings {} plans and {} caches, but the model needs {} and {}", args.plans.size(),
         args.caches.size(), model.shapes.distinct.size(), model.layers.size());
  }
  Pass pass = {.ops = model.ops,
               .context = context,
               .step = args.step,
               .activations = model.buffers.tokens.first_rows(args.step.rows),
               .cache_slots = args.step.cache_slots,
               .rotations = model.rotations};
  const Activations& x = pass.activations;
  bool follows_moe = false;
  const auto add_norm = [&](const Matrix& partial, const RmsNorm& norm, const Weight* reader) {
    model.ops.add_norm(context, {.partial = partial,
                                 .residual = x.residual,
                                 .norm = norm,
                                 .output = x.normed,
                                 .reader = reader,
                                 .follows_moe = std::exchange(follows_moe, false)});
  };

  model.ops.embed(context, {.tokens = args.step.tokens,
                            .last_tokens = args.last_tokens,
                            .table = model.tables.embed_tokens,
                            .output = x.residual});
  for (std::size_t index = 0; index < model.layers.size(); ++index) {
    const DecoderLayer& layer = model.layers[index];
    const std::size_t shape = model.shapes.of_layer[index];
    add_norm(index == 0 ? Matrix() : x.partial, layer.input_layernorm, layer.self_attn.reader());
    layer.self_attn.attend(pass, model.shapes.distinct[shape], args.plans[shape],
                           args.caches[index]);
    if (index + 1 == model.layers.size() && args.kept_rows) {
      if (args.kept_rows->empty()) return;
      pass.activations = keep_rows(pass, *args.kept_rows, model.buffers.chosen);
      pass.cache_slots = nullptr;
    }
    layer.self_attn.project(pass);
    const auto feed_forward = [&](const auto& mlp) {
      add_norm(x.partial, layer.post_attention_layernorm, mlp.reader());
      mlp.run(pass);
    };
    std::visit(feed_forward, layer.mlp);
    follows_moe = std::holds_alternative<MoeLayer>(layer.mlp);
  }
  add_norm(x.partial, model.norm, nullptr);
}

Matrix Model::logits(const Context& context, const std::int32_t* rows, std::int32_t count) {
  const Parts& model = *parts_;
  if (count > model.limits.sequences) {
    fail("logits for {} rows exceed the model's limit of {}", count, model.limits.sequences);
  }
  const Matrix& normed = model.buffers.tokens.normed;
  const Matrix input = (rows == nullptr ? normed : model.buffers.chosen).slice(0, count);
  if (rows != nullptr) {
    model.ops.gather_rows(context, {.input = normed, .rows = rows, .output = input});
  }
  const Matrix output = model.buffers.logits.slice(0, count);
  model.ops.linear(context, {.input = input, .weight = model.tables.lm_head, .output = output});
  return output;
}

}  // namespace sailfin
