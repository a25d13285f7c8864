#include "engine/images/image_runner.h"

#include <algorithm>

namespace sailfin {
namespace {

bool has_tower(const ModelOptions& options) { return options.partition.tp_rank() == 0; }

/// All planes, one after another. It has no data yet.
Matrix features_of(const ModelSpec& model, const Settings& settings, const ModelOptions& options) {
  return {.type = options.planner->activation_type(options.type),
          .rows = settings.images.feature_rows * std::ssize(model.vision->tower.projectors),
          .columns = model.hidden_size};
}

std::size_t input_bytes_of(const Settings& settings, const ModelOptions& options) {
  const std::size_t rows = settings.limits.rows;
  const std::size_t bytes = 2 * SectionWriter::bytes<std::int32_t>(rows) +
                            SectionWriter::bytes<AxisPositions>(rows) +
                            SectionWriter::bytes<SequenceSpan>(rows);
  if (!has_tower(options)) return bytes;
  const std::size_t tokens = settings.images.pass_tokens;
  const std::size_t side = settings.images.vision->preprocessing.token_side;
  return bytes + 2 * SectionWriter::bytes<std::int32_t>(tokens + 1) +
         tokens * SectionWriter::bytes<std::uint8_t>(side * side * kChannels);
}

}  // namespace

ImageRunner::ImageRunner(const ModelSpec& model, TensorSource& tensors, const Settings& settings,
                         const ModelOptions& options)
    : vision_(*settings.images.vision),
      stream_(*options.stream),
      input_bytes_(input_bytes_of(settings, options)),
      device_inputs_(options.device->allocate(input_bytes_)) {
  for (int step = 0; step < settings.steps_in_flight; ++step) {
    host_inputs_.push_back(options.device->allocate_host(input_bytes_));
  }
  if (!has_tower(options)) return;
  tower_.emplace(vision_, tensors, options, settings.images.pass_tokens);
  Matrix all = features_of(model, settings, options);
  features_memory_ = options.device->allocate(all.bytes());
  all.data = features_memory_.get();
  for (std::int64_t first = 0; first < all.rows; first += settings.images.feature_rows) {
    features_.push_back(all.slice(first, settings.images.feature_rows));
  }
}

std::size_t ImageRunner::weight_bytes(const TensorSource& tensors, const Settings& settings,
                                      const ModelOptions& options) {
  return has_tower(options) ? Tower::weight_bytes(*settings.images.vision, tensors, options) : 0;
}

std::size_t ImageRunner::step_memory(const ModelSpec& model, const Settings& settings,
                                     const ModelOptions& options) {
  const std::size_t bytes = input_bytes_of(settings, options);
  if (!has_tower(options)) return bytes;
  return bytes + features_of(model, settings, options).bytes() +
         Tower::step_bytes(*model.vision, options, settings.images.pass_tokens);
}

ImageRows ImageRunner::launch(const ImageOrder& order, std::size_t index) {
  if (order.tiles.empty() && order.rows.empty()) return {};
  std::byte* const host = host_inputs_[index].get();
  SectionWriter writer(host, device_inputs_.get(), input_bytes_);
  ImageRows rows = {.features = features_,
                    .rows = writer.put(std::span(order.rows)),
                    .feature_rows = writer.put(std::span(order.feature_rows)),
                    .count = static_cast<std::int32_t>(order.rows.size()),
                    .axes = writer.put(std::span(order.axes)),
                    .axes_count = static_cast<std::int32_t>(order.axes.size()),
                    .whole = {writer.put(std::span(order.whole_spans)),
                              static_cast<std::int32_t>(order.whole_spans.size())}};
  for (const SequenceSpan& span : order.whole_spans) {
    rows.whole.most_rows = std::max(rows.whole.most_rows, span.query_count);
  }
  std::vector<TowerInput::Tile> tiles;
  const TowerInput pass = tower_ ? write_pass(order, writer, tiles) : TowerInput();
  stream_.copy(device_inputs_.get(), host, writer.used());
  if (!tiles.empty()) tower_->run(stream_, pass);
  return rows;
}

TowerInput ImageRunner::write_pass(const ImageOrder& order, SectionWriter& writer,
                                   std::vector<TowerInput::Tile>& tiles) const {
  const std::int64_t patch_pixels =
      ImageSize{vision_.tower.patch_side, vision_.tower.patch_side}.area();
  std::vector<std::int32_t> starts = {0};
  for (std::size_t index = 0; index < order.tiles.size(); ++index) {
    const ImageSize& size = order.tiles[index];
    starts.push_back(starts.back() + static_cast<std::int32_t>(size.area() / patch_pixels));
    tiles.push_back({size, order.pixels.empty()
                               ? nullptr
                               : writer.put(std::span(order.pixels[index]->values))});
  }
  return {.tiles = tiles,
          .starts = writer.put(std::span<const std::int32_t>(starts)),
          .layers = order.layers,
          .features = features_,
          .feature_rows = writer.put(std::span(order.written_rows))};
}

}  // namespace sailfin
