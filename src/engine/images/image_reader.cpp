#include "engine/images/image_reader.h"

#include <optional>
#include <utility>

#include "core/ascii.h"
#include "core/error.h"
#include "engine/images/image_settings.h"
#include "engine/request/validation.h"
#include "images/image_file.h"

namespace sailfin {
namespace {

constexpr const char* kField = "images";
/// Of the files of a request that are not cached, which are all held until they are decoded.
constexpr std::size_t kMostRequestBytes = 256 << 20;

MediaAccess access_of(const EngineOptions& options) {
  MediaAccess access = {
      .allows_private_hosts = options.allow_private_media_hosts,
      .most_bytes = static_cast<std::size_t>(options.media_url_max_file_size_mb * (1 << 20))};
  for (const std::string& host : options.allowed_media_domains) {
    access.hosts.push_back(
        lower_case(host.starts_with('[') ? host.substr(1, host.size() - 2) : host));
  }
  if (!options.allowed_local_media_path.empty()) {
    access.folder = std::filesystem::canonical(options.allowed_local_media_path);
  }
  return access;
}

template <typename Work>
void blaming_image(std::size_t index, const Work& work) try {
  work();
} catch (const Error& error) {
  reject(kField, "image {} cannot be used, because {}", index + 1, error.what());
}

}  // namespace

/// An image from the cache, or else what it will be made of.
struct ImageReader::Found {
  Image cached;
  std::string fetched;
  std::optional<ImageFile> file;
  ImageLayout layout;
  PreparedImage image;
};

ImageReader::ImageReader(std::shared_ptr<const VisionSpec> vision, const EngineOptions& options,
                         const Tokenizer* tokenizer, int max_length)
    : vision_(std::move(vision)),
      tokenizer_(tokenizer),
      max_length_(max_length),
      most_images_(most_images_of(options)),
      most_pixels_(options.max_image_pixels),
      timeout_(options.media_url_timeout),
      access_(access_of(options)),
      cache_(static_cast<std::size_t>(options.mm_processor_cache_gb * (1 << 30))) {}

std::vector<Image> ImageReader::read(std::span<const ImageSource> sources,
                                     std::string_view cache_salt) {
  if (std::ssize(sources) > most_images_) {
    reject(kField, "there are {} images, and --limit-mm-per-prompt allows {}", sources.size(),
           most_images_);
  }
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::ceil<std::chrono::milliseconds>(timeout_);
  std::vector<Found> all(sources.size());
  std::size_t bytes = 0;
  std::int64_t tokens = 0;
  for (std::size_t index = 0; index < all.size(); ++index) {
    Found& found = all[index];
    blaming_image(index, [&] { inspect(sources[index], cache_salt, deadline, found); });
    bytes += found.fetched.size();
    if (bytes > kMostRequestBytes) {
      reject(kField, "the images have more than {} bytes together; send fewer", kMostRequestBytes);
    }
    // This also bounds the memory of their pixels.
    tokens += std::ssize(found.cached ? found.cached->tokens : found.image.tokens);
    if (tokens > max_length_) {
      reject_long_prompt(kField, fmt::format("over {}", tokens), max_length_, max_length_);
    }
  }
  std::vector<Image> images;
  for (Found& found : all) blaming_image(images.size(), [&] { images.push_back(decode(found)); });
  return images;
}

void ImageReader::inspect(const ImageSource& source, std::string_view cache_salt,
                          MediaAccess::Deadline deadline, Found& found) {
  if (source.url.empty() == source.bytes.empty()) fail("it needs either a URL or bytes");
  if (!source.url.empty()) found.fetched = access_.read(source.url, deadline);
  const std::string_view bytes = source.url.empty() ? source.bytes : found.fetched;
  const Digest digest = digest_of({cache_salt, vision_->settings, bytes});
  found.cached = cache_.find(digest);
  if (found.cached) {
    std::string().swap(found.fetched);
    return;
  }
  found.layout = vision_->preprocessing.lay_out(found.file.emplace(bytes, most_pixels_).size());
  found.image = {.vision = vision_, .digest = digest, .tokens = tokens_of(found.layout)};
}

Image ImageReader::decode(Found& found) {
  if (found.cached) return found.cached;
  // It may have come twice.
  if (Image image = cache_.find(found.image.digest)) return image;
  found.image.tiles = vision_->preprocessing.cut(found.file->decode(), found.layout);
  ++decoded_images_;
  Image image = std::make_shared<const PreparedImage>(std::move(found.image));
  cache_.add(image);
  return image;
}

std::vector<TokenId> ImageReader::tokens_of(const ImageLayout& layout) const {
  std::vector<TokenId> tokens;
  const auto add_tile = [&](const ImageMarker& opening) {
    add_marker(opening, tokens);
    tokens.insert(tokens.end(), vision_->preprocessing.tokens_of(layout.tile).area(),
                  vision_->placeholder);
  };
  const auto [opening, closing] =
      vision_->is_framed_by_template ? std::array<ImageMarker, 2>() : vision_->frame;
  if (std::holds_alternative<Tiling>(vision_->preprocessing.rule)) {
    for (int row = 1; row <= layout.grid.height; ++row) {
      for (int column = 1; column <= layout.grid.width; ++column) {
        const char* const break_before = row > 1 && column == 1 ? "\n" : "";
        add_tile(
            {.text = fmt::format("{}{}<row_{}_col_{}>", break_before, opening.text, row, column)});
      }
    }
    add_tile(
        {.text = fmt::format("{}{}<global-img>", layout.tiles() > 1 ? "\n\n" : "", opening.text)});
  } else {
    add_tile(opening);
  }
  add_marker(closing, tokens);
  return tokens;
}

void ImageReader::add_marker(const ImageMarker& marker, std::vector<TokenId>& tokens) const {
  if (marker.token) tokens.push_back(*marker.token);
  if (marker.text.empty()) return;
  if (tokenizer_ == nullptr) fail("the model has no tokenizer.json, which its images need");
  const std::vector<TokenId> own = tokenizer_->encode(marker.text, /*add_special_tokens=*/false);
  tokens.insert(tokens.end(), own.begin(), own.end());
}

std::string ImageReader::placeholder_text() const {
  if (tokenizer_ == nullptr) return {};
  std::vector<TokenId> tokens;
  if (vision_->is_framed_by_template) add_marker(vision_->frame.front(), tokens);
  tokens.push_back(vision_->placeholder);
  if (vision_->is_framed_by_template) add_marker(vision_->frame.back(), tokens);
  std::string text;
  for (const TokenId token : tokens) text += tokenizer_->token_spelling(token);
  return text;
}

}  // namespace sailfin
