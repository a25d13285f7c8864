#pragma once

#include <cstdint>
#include <string_view>

#include "images/orientation.h"
#include "images/pixels.h"

namespace sailfin {

/// A JPEG, PNG, WebP or GIF whose header has been read. Its content says which it is.
class ImageFile {
 public:
  /// `bytes` must outlive it. Throws Error, also for an image of more than `most_pixels`.
  ImageFile(std::string_view bytes, std::int64_t most_pixels);

  /// Such as "image/png". Empty if the bytes start as none of the formats do.
  static std::string_view media_type_of(std::string_view bytes);

  /// That of decode().
  ImageSize size() const { return orientation_.apply(stored_size_); }
  /// The first frame, turned as its EXIF data says, with what is transparent laid on white. Throws
  /// Error.
  Pixels decode() const;

  struct Format;

 private:
  std::string_view bytes_;
  const Format* format_;
  ImageSize stored_size_;
  Orientation orientation_;
};

}  // namespace sailfin
