#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/images/image_cache.h"
#include "images/sources/media_access.h"
#include "sailfin/engine.h"
#include "text/tokenizer/tokenizer.h"

namespace sailfin {

/// Takes a request's images from their URLs to their tiles and tokens. Thread-safe.
class ImageReader {
 public:
  /// Takes options that have been checked. The tokenizer may be null, and must outlive it.
  ImageReader(std::shared_ptr<const VisionSpec> vision, const EngineOptions& options,
              const Tokenizer* tokenizer, int max_length);

  /// As Engine::read_images().
  std::vector<Image> read(std::span<const ImageSource> sources, std::string_view cache_salt);
  /// As EngineInfo::image_placeholder.
  std::string placeholder_text() const;

  void forget() { cache_.clear(); }
  std::int64_t decoded_images() const { return decoded_images_; }

 private:
  struct Found;

  /// Does all that comes before decoding.
  void inspect(const ImageSource& source, std::string_view cache_salt,
               MediaAccess::Deadline deadline, Found& found);
  Image decode(Found& found);
  std::vector<TokenId> tokens_of(const ImageLayout& layout) const;
  void add_marker(const ImageMarker& marker, std::vector<TokenId>& tokens) const;

  std::shared_ptr<const VisionSpec> vision_;
  const Tokenizer* tokenizer_;
  int max_length_;
  std::int64_t most_images_;
  std::int64_t most_pixels_;
  std::chrono::duration<double> timeout_;
  MediaAccess access_;
  ImageCache cache_;
  std::atomic<std::int64_t> decoded_images_ = 0;
};

}  // namespace sailfin
