#include "engine/images/prompt_images.h"

#include <algorithm>
#include <array>
#include <limits>

#include "core/error.h"

namespace sailfin {
namespace {

/// A page that has any of a tile has at least so many words of a hash.
constexpr int kLeastHashWords = 4;

/// No token is negative, so no text can pass for an image.
TokenId as_key(std::uint32_t word) {
  return static_cast<TokenId>(word) | std::numeric_limits<TokenId>::min();
}

void write_keys(const Digest& digest, const PromptTile& tile, int page_size,
                std::span<TokenId> keys) {
  int first = tile.first;
  Digest words = digest;
  // The tokens before it lend their places, and become part of the hash.
  const int own = std::min(page_size - first % page_size, tile.tokens());
  if (const int lent = std::min(kLeastHashWords - own, first % page_size); lent > 0) {
    first -= lent;
    words = digest_of({bytes_of(digest), bytes_of(keys.subspan(first, lent))});
  }
  for (int position = first; position < tile.end(); ++position) {
    keys[position] = as_key(words.at((position - first) % words.size()));
  }
}

[[noreturn]] void reject_misplaced_images() {
  reject(
      "prompt",
      "the prompt's placeholders are not those of its images; give the ids with the placeholders "
      "expanded");
}

}  // namespace

void check_origin(std::span<const Image> images, const VisionSpec* vision) {
  for (const Image& image : images) {
    if (image && image->vision.get() == vision) continue;
    reject("images", "an image must come from read_images() of the same Engine");
  }
}

std::vector<TokenId> expand_placeholders(std::vector<TokenId> prompt, std::span<const Image> images,
                                         const VisionSpec* vision) {
  check_origin(images, vision);
  if (vision == nullptr) return prompt;
  if (const auto count = std::ranges::count(prompt, vision->placeholder);
      count != std::ssize(images)) {
    reject(
        "prompt",
        "the prompt has {} of the model's placeholder for an image (token {}), but the number of "
        "images is {}; do not type the placeholder in a message",
        count, vision->placeholder, images.size());
  }
  if (images.empty()) return prompt;
  std::vector<TokenId> expanded;
  for (auto image = images.begin(); const TokenId token : prompt) {
    const std::span tokens =
        token == vision->placeholder ? std::span((*image++)->tokens) : std::span(&token, 1);
    expanded.insert(expanded.end(), tokens.begin(), tokens.end());
  }
  return expanded;
}

PromptImages::PromptImages(const Request& request, std::string_view scope, int page_size)
    : keys(request.prompt) {
  const std::vector<TokenId>& prompt = request.prompt;
  const VisionSpec& vision = *request.images.front()->vision;
  auto next = prompt.begin();
  for (const Image& image : request.images) {
    for (std::size_t index = 0; index < image->tiles.size(); ++index) {
      const ImageSize grid = vision.preprocessing.tokens_of(image->tiles[index].size);
      next = std::find(next, prompt.end(), vision.placeholder);
      if (prompt.end() - next < grid.area() ||
          std::count(next, next + grid.area(), vision.placeholder) != grid.area()) {
        reject_misplaced_images();
      }
      const Digest digest = digest_of({bytes_of(image->digest), bytes_of(std::array{index})});
      tiles.push_back({.key = digest_of({bytes_of(digest), scope}),
                       .first = static_cast<int>(next - prompt.begin()),
                       .grid = grid});
      pixels.emplace_back(image, &image->tiles[index]);
      write_keys(digest, tiles.back(), page_size, keys);
      next += grid.area();
    }
  }
  if (std::find(next, prompt.end(), vision.placeholder) != prompt.end()) reject_misplaced_images();
  if (next == prompt.end()) reject("prompt", "the prompt must go on after its last image");
}

std::vector<TokenId> prefix_keys(const Request& request, int page_size) {
  return request.images.empty() ? request.prompt : PromptImages(request, {}, page_size).keys;
}

}  // namespace sailfin
