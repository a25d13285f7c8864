#include "models/model.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <utility>

#include "checkpoint/sharding/sharding.h"
#include "core/error.h"
#include "core/log.h"
#include "models/decoder.h"
#include "models/loader.h"
#include "models/lora/packed_lora.h"

namespace sailfin {
namespace {

/// Enough to fill a link, and few enough that the other half's products hardly miss them.
constexpr int kSideMultiprocessors = 16;

using RequestVisitor = std::function<void(const WeightRequest&)>;

class WeightLister final : public Builder {
 public:
  WeightLister(const ModelSpec& model, const ModelOptions& options, const TensorSource& tensors,
               RequestVisitor visit)
      : Builder(model, options, &tensors), visit_(std::move(visit)) {}

  GatedPair<const ExpertWeights*> experts(const Range& local,
                                          const ExpertRequests& requests) override {
    for (std::int64_t expert = local.first; expert < local.end(); ++expert) {
      const auto [gate_up, down] = requests(expert);
      visit_(gate_up);
      visit_(down);
    }
    return {};
  }

 private:
  const Weight* load_weight(const WeightRequest& request) override {
    visit_(request);
    return nullptr;
  }

  RequestVisitor visit_;
};

void for_each_request(const ModelSpec& model, const TensorSource& tensors,
                      const ModelOptions& options, RequestVisitor visit) {
  WeightLister lister(model, options, tensors, std::move(visit));
  const Decoder unloaded(lister);
}

ModelNeeds needs_of(const ModelSpec& model, const ModelOptions& options) {
  Builder builder(model, options);
  const Decoder unloaded(builder);
  return builder.needs();
}

/// Throws Error if the back end has no kernels for a layer's attention.
ModelNeeds supported_needs_of(const ModelSpec& model, const ModelOptions& options) {
  ModelNeeds needs = needs_of(model, options);
  for (const AttentionShape& shape : needs.attention_shapes) {
    options.planner->check_support(options.type, shape);
    if (options.has_fp8_cache) options.planner->check_support(DType::kFloat8, shape);
  }
  return needs;
}

std::unique_ptr<Decoder> load(const ModelSpec& model, TensorSource& tensors,
                              const ModelOptions& options, Parameters& parameters) {
  Loader loader(model, options, tensors, parameters);
  auto decoder = std::make_unique<Decoder>(loader);
  decoder->vocabulary().warn_if_untied();
  loader.finish();
  return decoder;
}

void log_schemes(const ModelSpec& model, const TensorSource& tensors) {
  std::map<std::string, int> counts;
  for_each_request(model, tensors, {}, [&](const WeightRequest& request) {
    const char* kind = request.role == WeightRole::kExpert ? "Experts' layers" : "Linear layers";
    if (const auto scheme = tensors.scheme_of(request)) {
      ++counts[fmt::format("{} in {}", kind, scheme->description())];
    }
  });
  for (const auto& [layers, count] : counts) log_info("{}: {}", layers, count);
}

std::size_t lora_slot_bytes(std::int64_t slice_values, const ModelOptions& options) {
  return size_of(options.planner->activation_type(options.type)) * slice_values *
         options.lora.slices();
}

std::int64_t sum_of(std::span<const std::int32_t> counts) {
  return std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
}

bool wants_logits(const StepPart& part) {
  return part.shape.kept.empty() || sum_of(part.shape.kept) > 0;
}

}  // namespace

std::vector<CacheNeed> cache_needs(const ModelSpec& model, const ModelOptions& options) {
  return needs_of(model, options).caches;
}

std::vector<AttentionShape> attention_shapes(const ModelSpec& model, const ModelOptions& options) {
  return supported_needs_of(model, options).attention_shapes;
}

std::size_t checked_weight_bytes(const WeightRequest& request, const TensorSource& tensors,
                                 const ModelOptions& options) {
  const std::int64_t rows = request.kept_rows();
  const std::int64_t columns = request.kept_columns().count;
  options.planner->check_weight({request.name, rows, columns, request.activation});
  const std::optional<Scheme> scheme = tensors.scheme_of(request);
  return scheme ? kept_bytes(request, *scheme) : rows * columns * size_of(options.type);
}

WeightCensus count_weights(const ModelSpec& model, const TensorSource& tensors,
                           const ModelOptions& options) {
  WeightCensus census;
  for_each_request(model, tensors, options, [&](const WeightRequest& request) {
    const std::int64_t values = request.kept_rows() * request.kept_columns().count;
    const bool is_head = model.has_tied_embeddings &&
                         (request.name == kHeadModule || request.name == model.embeddings_module());
    const bool is_looked_up = request.role == WeightRole::kEmbedding && !is_head;
    WeightCensus::Part& others = is_looked_up ? census.embeddings : census.dense;
    WeightCensus::Part& part = request.role == WeightRole::kExpert ? census.experts : others;
    part.values += static_cast<double>(values);
    part.bytes += checked_weight_bytes(request, tensors, options);
  });
  return census;
}

std::size_t step_bytes(const ModelSpec& model, const ModelOptions& options) {
  const ModelNeeds needs = needs_of(model, options);
  std::size_t total =
      ActivationBuffers::bytes(needs, options) + options.planner->workspace_bytes(needs.workspace);
  for (const RopeTableNeed& table : needs.rope_tables) total += table.bytes(options.max_length);
  return total + options.lora.slots * lora_slot_bytes(needs.lora.slice_values(), options);
}

LoraLayout lora_layout(const ModelSpec& model, const TensorSource& tensors,
                       const ModelOptions& options) {
  Builder builder(model, options, &tensors);
  const Decoder unloaded(builder);
  return builder.needs().lora;
}

void check_tensors(const ModelSpec& model, TensorSource& tensors, ModelOptions options) {
  options.stream = nullptr;
  options.partition = {};
  Parameters none;
  load(model, tensors, options, none);
}

struct Model::Parts {
  void check_step() const;
  /// Sets up the batches.
  void begin(const Context& caller, const ForwardArgs& step);

  ModelSpec spec;
  ModelOptions options;
  ModelNeeds needs = supported_needs_of(spec, options);
  ActivationBuffers buffers{needs, options};

  Parameters parameters;
  std::unique_ptr<Decoder> decoder;
  Stages stages;
  Buffer lora_memory;
  LoraSlots lora_slots;

  Groups groups;
  std::unique_ptr<Stream> side_stream;
  /// One for each half.
  std::array<CommStream, 2> comm_streams;
  // Those of the latest step.
  Context context;
  ForwardArgs args;
  std::vector<MicroBatch> batches;
};

Model::Model(const ModelSpec& spec, TensorSource& tensors, const ModelOptions& options)
    : parts_(std::make_unique<Parts>(Parts{.spec = spec, .options = options})) {
  Parts& model = *parts_;
  model.decoder = load(spec, tensors, options, model.parameters);
  model.stages = model.decoder->stages();
  model.batches.reserve(model.comm_streams.size());
  if (options.lora.slots > 0) {
    const std::int64_t values = lora_layout(spec, tensors, options).slice_values();
    model.lora_memory =
        options.device->allocate(options.lora.slots * lora_slot_bytes(values, options));
    model.lora_slots = {model.lora_memory.get(), values, options.lora.slices()};
  }
  log_schemes(spec, tensors);
  for (const std::string& note : spec.notes) log_info("{}", note);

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

const ModelSpec& Model::spec() const { return parts_->spec; }

const std::vector<AttentionShape>& Model::attention_shapes() const {
  return parts_->needs.attention_shapes;
}

WorkspaceNeeds Model::workspace_needs() const { return parts_->needs.workspace; }

const std::vector<CacheNeed>& Model::cache_needs() const { return parts_->needs.caches; }

const Weight* Model::embeddings() const { return parts_->decoder->vocabulary().embeddings(); }

const Weight* Model::head() const { return parts_->decoder->vocabulary().head(); }

const std::vector<CacheScales>& Model::cache_scales() const {
  return parts_->decoder->cache_scales();
}

Matrix Model::output(bool is_normed) const {
  const HiddenStates& states = parts_->batches.front().states;
  return is_normed ? states.normed : states.residual;
}

void Model::join(const Groups& groups) { parts_->groups = groups; }

void Model::load_lora(Stream& stream, std::int32_t slot, const LoraPiece& piece) {
  const Parts& model = *parts_;
  const std::size_t slot_bytes = lora_slot_bytes(model.lora_slots.slice_values, model.options);
  if (slot >= model.options.lora.slots || piece.offset + piece.bytes.size() > slot_bytes) {
    fail("an adapter does not fit slot {} of {}", slot, model.options.lora.slots);
  }
  stream.copy(model.lora_memory.get() + slot * slot_bytes + piece.offset, piece.bytes.data(),
              piece.bytes.size());
}

void Model::Parts::check_step() const {
  const std::size_t most_parts = options.overlaps ? comm_streams.size() : 1;
  if (args.parts.empty() || args.parts.size() > most_parts) {
    fail("a step has {} parts, and the model takes up to {}", args.parts.size(), most_parts);
  }
  std::int64_t rows = 0;
  std::int64_t kept = 0;
  for (const StepPart& part : args.parts) {
    rows += part.step().rows;
    if (!part.shape.kept.empty()) kept += part.shape.kept.at(options.partition.dp_rank());
    if (part.plans.size() != needs.attention_shapes.size() ||
        args.caches.size() < needs.caches.size()) {
      fail("a step brings {} plans and {} caches, but the model needs {} and {}", part.plans.size(),
           args.caches.size(), needs.attention_shapes.size(), needs.caches.size());
    }
  }
  const StepLimits& limits = options.limits;
  if (rows > limits.rows)
    fail("a step of {} rows exceeds the model's limit of {}", rows, limits.rows);
  if (kept > limits.sequences) {
    fail("keeping {} rows exceeds the model's limit of {}", kept, limits.sequences);
  }
}

void Model::Parts::begin(const Context& caller, const ForwardArgs& step) {
  context = caller;
  context.is_contended = step.parts.size() > 1;
  args = step;
  check_step();
  const int dp_rank = options.partition.dp_rank();
  batches.clear();
  std::int64_t first_row = 0;
  std::int64_t first_gathered = 0;
  std::int32_t first_kept = 0;
  for (const StepPart& part : args.parts) {
    batches.push_back(
        {.ops = options.device->ops(),
         .context = context,
         .groups = groups,
         .args = args,
         .part = part,
         .comm_stream = args.parts.size() > 1 ? &comm_streams.at(batches.size()) : nullptr,
         .buffers = buffers,
         .lora_slots = lora_slots,
         .first_row = first_row,
         .states = buffers.states.slice(first_row, part.step().rows),
         .gathered = buffers.gathered.slice(first_gathered, part.shape.rows, dp_rank),
         .cache_slots = part.step().cache_slots,
         .first_kept = first_kept,
         .features = args.features});
    first_row += part.step().rows;
    first_gathered += sum_of(part.shape.rows);
    if (!part.shape.kept.empty()) first_kept += part.shape.kept[dp_rank];
  }
}

void Model::forward(const Context& context, const ForwardArgs& args) {
  Parts& model = *parts_;
  model.begin(context, args);
  std::span<const Stage> stages = model.stages.list;
  if (std::ranges::none_of(args.parts, wants_logits)) {
    stages = stages.first(model.stages.mixing_end);
    for (MicroBatch& batch : model.batches) batch.caching_end = stages.size();
  }
  run_stages(stages, model.batches);
}

Matrix Model::read_taps(const Context& context, ForwardArgs args, std::span<const Tap> taps) {
  Parts& model = *parts_;
  args.taps = taps;
  args.features = taps.front().output.slice(0, args.parts.front().step().rows);
  model.begin(context, args);
  run_stages(model.stages.for_taps, model.batches);
  return model.batches.front().features;
}

DraftTable Model::choose_drafts(const Context& context, const DraftPass& pass) {
  return parts_->decoder->draft_chooser().choose(
      parts_->batches.front(), logits(context, nullptr, pass.sequences * pass.block_rows), pass);
}

Matrix Model::logits(const Context& context, const std::int32_t* rows, std::int32_t count) {
  const Parts& model = *parts_;
  if (count > model.options.limits.sequences) {
    fail("logits for {} rows exceed the model's limit of {}", count,
         model.options.limits.sequences);
  }
  Ops& ops = model.options.device->ops();
  const Matrix& normed = model.buffers.states.normed;
  const Matrix input = (rows == nullptr ? normed : model.buffers.chosen).slice(0, count);
  if (rows != nullptr) ops.gather_rows(context, {.input = normed, .rows = rows, .output = input});

  const Vocabulary& vocabulary = model.decoder->vocabulary();
  Group* const group = model.groups.tp_group;
  const Matrix whole =
      model.options.partition.tp_rank() == 0 ? model.buffers.logits.slice(0, count) : Matrix();
  const Matrix own = group == nullptr ? whole : model.buffers.logit_share.slice(0, count);
  ops.linear(context, {.input = input, .weight = vocabulary.head(), .output = own});
  if (model.spec.logit_cap > 0) ops.cap_logits(context, {own, model.spec.logit_cap});
  if (group != nullptr) group->join_columns(context, {vocabulary.widths(), own, whole});
  return whole;
}

}  // namespace sailfin
