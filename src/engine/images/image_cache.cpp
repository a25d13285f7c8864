#include "engine/images/image_cache.h"

namespace sailfin {
namespace {

std::size_t size_of(const Image& image) {
  return image->tiles.size() * image->tiles.front().values.size() +
         image->tokens.size() * sizeof(TokenId);
}

}  // namespace

Image ImageCache::find(const Digest& digest) {
  const std::lock_guard lock(mutex_);
  const auto found = index_.find(digest);
  if (found == index_.end()) return nullptr;
  images_.splice(images_.end(), images_, found->second);
  return images_.back();
}

void ImageCache::add(const Image& image) {
  const std::lock_guard lock(mutex_);
  if (size_of(image) > most_bytes_ || index_.contains(image->digest)) return;
  index_[image->digest] = images_.insert(images_.end(), image);
  for (bytes_ += size_of(image); bytes_ > most_bytes_; images_.pop_front()) {
    bytes_ -= size_of(images_.front());
    index_.erase(images_.front()->digest);
  }
}

void ImageCache::clear() {
  const std::lock_guard lock(mutex_);
  index_.clear();
  images_.clear();
  bytes_ = 0;
}

}  // namespace sailfin
