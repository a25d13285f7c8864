#include "models/vision/tower.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "core/error.h"
#include "models/loader.h"
#include "models/vision/projector.h"
#include "models/vision/tower_layer.h"
#include "ops/carver.h"

namespace sailfin {
namespace {

/// A tower's modules, as a Decoder is a language model's.
class Network {
 public:
  Network(Builder& builder, const VisionSpec& vision) : vision_(vision), spec_(vision.tower) {
    const TowerBuilder tower = {builder, spec_};
    load_embedding(tower);
    layers_.reserve(spec_.layers);
    for (std::int32_t index = 0; index < spec_.layers; ++index) layers_.emplace_back(tower, index);
    for (const ProjectorSpec& projector : spec_.projectors)
      projectors_.emplace_back(tower, projector);
    builder.workspace().layers.has_sandwich_norms = spec_.has_gemma_layers;
  }

  /// Places the buffers from `start` on, which may be null. Returns the size of them all.
  std::size_t lay_out(DType type, std::int64_t patches, std::byte* start,
                      TowerBuffers& buffers) const {
    const std::int64_t hidden = spec_.hidden;
    const std::int64_t narrow = std::max(hidden, spec_.query_width());
    const std::int64_t bounded =
        spec_.has_bounds ? std::max<std::int64_t>(narrow, spec_.intermediate) : 0;
    std::int64_t partial = std::max(hidden, bounded);
    std::int64_t wide =
        std::max({patch_values(), spec_.qkv_width(), std::int64_t{spec_.intermediate}});
    for (const Projector& projector : projectors_) {
      partial = std::max(partial, projector.widths()[0]);
      wide = std::max(wide, projector.widths()[1]);
    }
    Carver carver(start);
    buffers = {
        .residual = carver.matrix(type, patches, hidden),
        .normed = carver.matrix(type, patches, narrow),
        .wide = carver.matrix(type, patches, wide),
        .partial = carver.matrix(type, patches, partial),
        .rotations = carver.matrix(DType::kFloat32, patches, std::ssize(spec_.rope.frequencies)),
        .bounded_input = carver.matrix(type, patches, bounded),
        .unbounded_output = carver.matrix(type, patches, bounded)};
    return carver.size();
  }

  void run(const TowerPass& pass, const TowerInput& input) const {
    if (input.layers.first == 0) embed(pass, input.tiles);
    for (std::int64_t index = input.layers.first; index < input.layers.end(); ++index) {
      layers_[index].run(pass, index + 1 < spec_.layers ? &layers_[index + 1] : nullptr);
      for (std::size_t plane = 0; plane < projectors_.size(); ++plane) {
        if (projectors_[plane].depth() != index + 1) continue;
        const Matrix features = projectors_[plane].run(pass);
        pass.ops.put_rows(pass.context, {.input = features,
                                         .targets = input.feature_rows,
                                         .count = static_cast<std::int32_t>(features.rows),
                                         .output = input.features[plane]});
      }
    }
  }

  PatchGrid grid_of(const ImageSize& tile) const {
    return {tile.height / spec_.patch_side, tile.width / spec_.patch_side, spec_.merge};
  }

 private:
  /// With the padding that a GPU needs.
  std::int64_t patch_values() const {
    const std::int64_t side = spec_.patch_side;
    return round_up(kChannels * side * side * std::max(spec_.frames, 1), 8);
  }

  void load_embedding(const TowerBuilder& tower) {
    const std::string module = tower.name_of(spec_.patch_module);
    const std::int64_t side = spec_.patch_side;
    WeightRequest request = {.name = module,
                             .modules = {{module, spec_.hidden}},
                             .role = WeightRole::kTower,
                             .columns = patch_values(),
                             .has_bias = spec_.has_patch_bias,
                             .kernel = {kChannels, spec_.frames, side, side}};
    if (spec_.frames == 0) request.kernel = {kChannels * side * side};
    patch_weight_ = tower.builder.weight(request);
    if (!spec_.rope.frequencies.empty())
      frequencies_ = tower.builder.constants(spec_.rope.frequencies);
    if (!spec_.first_norm.empty()) first_norm_ = tower.layer_norm(spec_.first_norm, spec_.hidden);
    if (spec_.place_kind != PlaceTable::kNone) load_places(tower);
  }

  void load_places(const TowerBuilder& tower) {
    const std::int64_t side = spec_.place_side;
    const std::int64_t hidden = spec_.hidden;
    FloatsRequest request = {tower.name_of(spec_.place_tensor), {side * side, hidden}};
    place_side_ = spec_.place_side;
    if (spec_.place_kind == PlaceTable::kAxes) {
      // Most of the table lies beyond any tile.
      place_side_ = static_cast<std::int32_t>(vision_.preprocessing.most_tokens() * spec_.merge);
      request.shape = {2, side, hidden};
      request.runs = {{0, place_side_ * hidden}, {side * hidden, place_side_ * hidden}};
    }
    places_ = tower.builder.floats(request);
  }

  void embed(const TowerPass& pass, std::span<const TowerInput::Tile> tiles) const {
    const auto for_each_tile = [&](const auto& visit) {
      Range rows;
      for (const TowerInput::Tile& tile : tiles) {
        const PatchGrid grid = grid_of(tile.size);
        rows = {rows.end(), std::int64_t{grid.rows} * grid.columns};
        visit(tile.pixels, grid, rows);
      }
    };
    const Matrix patches = pass.rows_of(pass.buffers.wide, patch_values());
    const Matrix states = pass.rows_of(pass.buffers.residual, spec_.hidden);
    for_each_tile([&](const std::uint8_t* pixels, const PatchGrid& grid, const Range& rows) {
      CutPatchesArgs args = {.pixels = pixels,
                             .grid = grid,
                             .side = spec_.patch_side,
                             .frames = spec_.frames,
                             .output = patches.slice(rows.first, rows.count)};
      std::ranges::copy(vision_.preprocessing.gains, args.gains);
      std::ranges::copy(vision_.preprocessing.offsets, args.offsets);
      pass.ops.cut_patches(pass.context, args);
    });
    pass.multiply(patches, patch_weight_, states);
    for_each_tile([&](const std::uint8_t* /*pixels*/, const PatchGrid& grid, const Range& rows) {
      pass.ops.place_patches(pass.context,
                             {.grid = grid,
                              .kind = spec_.place_kind,
                              .table = places_,
                              .side = place_side_,
                              .states = states.slice(rows.first, rows.count),
                              .frequencies = frequencies_,
                              .rotations = pass.buffers.rotations.slice(rows.first, rows.count)});
    });
    if (first_norm_.scale != nullptr) {
      pass.ops.add_layer_norm(pass.context, {{}, states, first_norm_, states});
    }
    layers_.front().begin(pass);
  }

  const VisionSpec& vision_;
  const TowerSpec& spec_;
  const Weight* patch_weight_ = nullptr;
  const float* places_ = nullptr;
  std::int32_t place_side_ = 0;
  const float* frequencies_ = nullptr;
  LayerNorm first_norm_;
  std::vector<TowerLayer> layers_;
  std::vector<Projector> projectors_;
};

/// What a Builder needs to take a tower for a model.
struct Setup {
  Setup(const VisionSpec& vision, const ModelOptions& given, std::int32_t most_tokens = 1)
      : model{.hidden_size = vision.tower.hidden, .shares_files = true},
        options(given),
        patches(most_tokens * vision.tower.patches_per_token()) {
    options.partition = {};
    options.limits = {
        .rows = static_cast<std::int32_t>(std::min<std::int64_t>(patches, kMostProductRows)),
        .sequences = 1};
    options.planner->check_packed_support(options.type, vision.tower.heads);
  }

  DType type() const { return options.planner->activation_type(options.type); }

  ModelSpec model;
  ModelOptions options;
  std::int64_t patches;
};

class WeightCounter final : public Builder {
 public:
  WeightCounter(const Setup& setup, const TensorSource& tensors)
      : Builder(setup.model, setup.options, &tensors), tensors_(tensors) {}

  const float* floats(const FloatsRequest& request) override {
    std::int64_t count = request.runs.empty() ? 1 : 0;
    for (const std::int64_t size : request.shape) count *= size;
    for (const Range& run : request.runs) count += run.count;
    bytes += sizeof(float) * count;
    return nullptr;
  }

  std::size_t bytes = 0;

 private:
  const Weight* load_weight(const WeightRequest& request) override {
    bytes += checked_weight_bytes(request, tensors_, options());
    return nullptr;
  }

  const TensorSource& tensors_;
};

}  // namespace

struct Tower::Parts {
  Setup setup;
  Parameters parameters;
  std::optional<Network> network;
  Buffer memory;
  TowerBuffers buffers;
  std::unique_ptr<Workspace> workspace;
};

Tower::Tower(const VisionSpec& vision, TensorSource& tensors, const ModelOptions& options,
             std::int32_t most_tokens)
    : parts_(std::make_unique<Parts>(Setup(vision, options, most_tokens))) {
  auto& [setup, parameters, network, memory, buffers, workspace] = *parts_;
  Loader loader(setup.model, setup.options, tensors, parameters);
  with_advice_on_tower([&] { parts_->network.emplace(loader, vision); });
  loader.finish();
  memory =
      options.device->allocate(network->lay_out(setup.type(), setup.patches, nullptr, buffers));
  network->lay_out(setup.type(), setup.patches, memory.get(), buffers);
  workspace = options.device->ops().create_workspace(loader.needs().workspace);
}

Tower::~Tower() = default;

std::size_t Tower::weight_bytes(const VisionSpec& vision, const TensorSource& tensors,
                                const ModelOptions& options) {
  std::size_t bytes = 0;
  with_advice_on_tower([&] {
    const Setup setup(vision, options);
    WeightCounter counter(setup, tensors);
    const Network unloaded(counter, vision);
    bytes = counter.bytes;
  });
  return bytes;
}

std::size_t Tower::step_bytes(const VisionSpec& vision, const ModelOptions& options,
                              std::int32_t most_tokens) {
  const Setup setup(vision, options, most_tokens);
  Builder builder(setup.model, setup.options);
  TowerBuffers buffers;
  const std::size_t bytes =
      Network(builder, vision).lay_out(setup.type(), setup.patches, nullptr, buffers);
  return bytes + options.planner->workspace_bytes(builder.needs().workspace);
}

void Tower::check_tensors(const VisionSpec& vision, TensorSource& tensors, ModelOptions options) {
  options.stream = nullptr;
  with_advice_on_tower([&] {
    const Setup setup(vision, options);
    Parameters none;
    Loader loader(setup.model, setup.options, tensors, none);
    const Network unloaded(loader, vision);
  });
}

void Tower::run(Stream& stream, const TowerInput& input) {
  const Network& network = *parts_->network;
  std::int64_t patches = 0;
  for (const TowerInput::Tile& tile : input.tiles) {
    const PatchGrid grid = network.grid_of(tile.size);
    patches += std::int64_t{grid.rows} * grid.columns;
  }
  if (patches > parts_->setup.patches) {
    fail("a pass of {} patches exceeds the tower's limit of {}", patches, parts_->setup.patches);
  }
  const Context context = {.stream = &stream, .workspace = parts_->workspace.get()};
  network.run({.ops = parts_->setup.options.device->ops(),
               .context = context,
               .buffers = parts_->buffers,
               .patches = patches,
               .tiles = {input.starts, static_cast<std::int32_t>(input.tiles.size())}},
              input);
}

void with_advice_on_tower(const std::function<void()>& work) try {
  work();
} catch (const Error& error) {
  fail("{} (--language-model-only leaves the vision tower out)", error.what());
}

}  // namespace sailfin
