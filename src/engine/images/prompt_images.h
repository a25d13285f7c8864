#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/images/prepared_image.h"
#include "scheduler/sequence.h"

namespace sailfin {

/// As Engine::expand_placeholders(). `vision` is null for a model that takes no images.
std::vector<TokenId> expand_placeholders(std::vector<TokenId> prompt, std::span<const Image> images,
                                         const VisionSpec* vision);

/// Where a request's images lie in its prompt.
struct PromptImages {
  /// There must be some. `scope` is that of the prefix cache. Throws RequestError.
  PromptImages(const Request& request, std::string_view scope, int page_size);

  std::vector<PromptTile> tiles;
  /// For each of the tiles.
  std::vector<std::shared_ptr<const Pixels>> pixels;
  /// As SchedulingParams::keys.
  std::vector<TokenId> keys;
};

/// What the prefix cache knows a request's prompt by. Throws RequestError.
std::vector<TokenId> prefix_keys(const Request& request, int page_size);

/// Throws RequestError unless they were all read for this model.
void check_origin(std::span<const Image> images, const VisionSpec* vision);

}  // namespace sailfin
