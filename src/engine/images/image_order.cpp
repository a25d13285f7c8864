#include "engine/images/image_order.h"

#include <algorithm>

#include "engine/images/prompt_images.h"
#include "engine/request/choice.h"
#include "engine/step_order.h"

namespace sailfin {
namespace {

/// Under M-RoPE a tile takes only as many positions as its longer side has tokens.
int positions_saved_by(const PromptTile& tile) {
  return tile.tokens() - std::max(tile.grid.height, tile.grid.width);
}

void add_axes(const Chunk& chunk, RowSource& source, std::vector<AxisPositions>& axes) {
  const std::span tiles = chunk.sequence->tiles();
  auto tile = tiles.begin();
  int offset = 0;
  for (; tile != tiles.end() && tile->end() <= chunk.start; ++tile)
    offset -= positions_saved_by(*tile);
  source.rope_offset = offset;
  if (tile == tiles.end()) return;
  for (int position = std::max(tile->first, chunk.start); position < chunk.end(); ++position) {
    if (tile != tiles.end() && position == tile->end()) offset -= positions_saved_by(*tile++);
    const int row = source.first_row + position - chunk.start;
    if (tile == tiles.end() || position < tile->first) {
      axes.push_back({row, {position + offset, position + offset, position + offset}});
    } else {
      const int start = tile->first + offset;
      const int index = position - tile->first;
      axes.push_back(
          {row, {start, start + index / tile->grid.width, start + index % tile->grid.width}});
    }
  }
}

}  // namespace

void add_images(const Chunk& chunk, const VisionSpec& vision, StepOrder& order) {
  if (chunk.sequence->tiles().empty()) return;
  ImageOrder& images = order.images;
  RowSource& source = order.sources.back();
  if (vision.rope_sections) add_axes(chunk, source, images.axes);
  images.feature_rows.insert(images.feature_rows.end(), chunk.feature_rows.begin(),
                             chunk.feature_rows.end());
  for (const PromptTile& tile : chunk.sequence->tiles_within(chunk.start, chunk.end())) {
    const int first = std::max(tile.first, chunk.start) - chunk.start;
    const int end = std::min(tile.end(), chunk.end()) - chunk.start;
    for (int index = first; index < end; ++index) {
      images.rows.push_back(source.first_row + index);
      order.named_tokens[source.first_token + index] = vision.stand_in;
    }
    if (!vision.has_whole_images) continue;
    images.whole_spans.push_back({.first_row = source.first_row + first,
                                  .query_count = end - first,
                                  .context_length = tile.end(),
                                  .first_page = order.sequences.back().first_page});
  }
}

void add_tower_work(const TowerWork& work, ImageOrder& order) {
  order.layers = work.layers;
  for (const auto& [sequence, tile, rows] : work.jobs) {
    const auto& pixels = static_cast<const Choice&>(*sequence).request->images->pixels[tile];
    order.tiles.push_back(pixels->size);
    if (work.layers.first == 0) order.pixels.push_back(pixels);
    order.written_rows.insert(order.written_rows.end(), rows.begin(), rows.end());
  }
}

}  // namespace sailfin
