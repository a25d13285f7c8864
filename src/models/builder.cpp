#include "models/builder.h"

#include <algorithm>

#include "core/error.h"
#include "core/math.h"
#include "models/vision/vision_spec.h"

namespace sailfin {
namespace {

/// As WorkspaceNeeds::widest_layer.
std::int64_t widest_side(const WeightRequest& request) {
  // With act-order, padding can make a share of the columns as wide as the whole.
  const bool may_be_padded = request.column_share && !request.has_sorted_input;
  return std::max(request.kept_rows(), may_be_padded ? round_up(request.columns, kSmallestGroup)
                                                     : request.kept_columns().count);
}

/// The index of `value`, which is added if it is new.
template <typename T>
std::size_t intern(std::vector<T>& list, const T& value) {
  const std::size_t index = std::ranges::find(list, value) - list.begin();
  if (index == list.size()) list.push_back(value);
  return index;
}

}  // namespace

Builder::Builder(const ModelSpec& model, const ModelOptions& options, const TensorSource* tensors)
    : model_(model), options_(options), tensors_(tensors) {
  needs_.workspace = {.limits = options.limits,
                      .vocab_size = model.head_size.value_or(model.vocab_size),
                      .max_length = options.max_length,
                      .layers = {.hidden = model.hidden_size},
                      .has_fp8_cache = options.has_fp8_cache};
}

bool Builder::holds(const std::string& module) const {
  return tensors_ != nullptr && tensors_->holds(module);
}

bool Builder::differ(const std::string& module, const std::string& other) const {
  return tensors_ != nullptr && tensors_->differ(module, other);
}

bool Builder::is_quantized(const WeightRequest& request) const {
  return tensors_ != nullptr && tensors_->scheme_of(request).has_value();
}

bool Builder::have_one_scheme(const WeightRequest& request, const WeightRequest& other) const {
  return tensors_ == nullptr || tensors_->scheme_of(request) == tensors_->scheme_of(other);
}

void Builder::reserve(const WeightRequest& request) {
  if (request.role != WeightRole::kEmbedding && request.role != WeightRole::kHead) {
    workspace().widest_layer = std::max(workspace().widest_layer, widest_side(request));
  }
}

const Weight* Builder::weight(const WeightRequest& request) {
  reserve(request);
  return load_weight(request);
}

Projection Builder::projection(const WeightRequest& request) {
  if (options_.lora.slots == 0) return {weight(request)};
  const LoraSite site = needs_.lora.add(request);
  workspace().lora = {std::max(workspace().lora.factors, site.factors), options_.lora.slices()};
  return {weight(request), site};
}

RowBuffer Builder::buffer(const BufferNeed& need) {
  std::vector<BufferNeed>& buffers = needs_.buffers;
  const std::size_t index =
      std::ranges::find(buffers, need.name, &BufferNeed::name) - buffers.begin();
  BufferNeed& shared = index < buffers.size() ? buffers[index] : buffers.emplace_back(need);
  if (shared.type != need.type) fail("layers ask for two types of the buffer {}", need.name);
  shared.columns = std::max(shared.columns, need.columns);
  shared.starts_as_zeros = shared.starts_as_zeros || need.starts_as_zeros;
  return {index, need.columns};
}

std::size_t Builder::cache(const CacheNeed& need, const CacheScales& scales) {
  scales_.push_back(scales);
  needs_.caches.push_back(need);
  return needs_.caches.size() - 1;
}

std::size_t Builder::state(const DeltaNetShape& shape, const HeadShare& value_heads) {
  intern(workspace().delta_nets, shape);
  // Only to list the weights takes no planner.
  const Planner* const planner = options_.planner;
  const DType type = planner == nullptr ? options_.type : planner->activation_type(options_.type);
  const DeltaNetLayout layout(shape, type);
  return cache({.state_bytes = static_cast<std::size_t>(layout.bytes()),
                .heads = value_heads,
                .state_parts = {layout.matrix_bytes, layout.log_bytes}});
}

std::size_t Builder::attention_plan(const AttentionShape& shape) {
  AttentionShape largest = shape;
  // A window only takes work away.
  largest.window = 0;
  largest.sees_whole_span = false;
  intern(workspace().attention, largest);
  return intern(needs_.attention_shapes, shape);
}

const float* Builder::rotations(const RopeConfig& rope, std::int32_t head_dim) {
  intern(workspace().layers.rotary_dims, rope.width);
  const bool has_axes = model_.vision && model_.vision->rope_sections;
  const RopeTableNeed need = {rope, rope.width == 0 ? head_dim : rope.width,
                              has_axes ? options_.limits.rows : 0};
  const std::size_t index = intern(needs_.rope_tables, need);
  if (index == rotations_.size()) rotations_.push_back(load_rotations(need));
  return rotations_[index];
}

}  // namespace sailfin
