#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <mutex>

#include "engine/images/prepared_image.h"

namespace sailfin {

/// The images that were used last, so that they are not decoded again. Thread-safe.
class ImageCache {
 public:
  explicit ImageCache(std::size_t most_bytes) : most_bytes_(most_bytes) {}

  /// Null if it has none.
  Image find(const Digest& digest);
  void add(const Image& image);
  void clear();

 private:
  std::size_t most_bytes_;
  std::mutex mutex_;
  /// The least recently used first.
  std::list<Image> images_;
  std::map<Digest, std::list<Image>::iterator> index_;
  std::size_t bytes_ = 0;
};

}  // namespace sailfin
