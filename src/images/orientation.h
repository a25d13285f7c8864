#pragma once

#include <string_view>

#include "images/pixels.h"

namespace sailfin {

/// How stored pixels become the picture that was meant.
struct Orientation {
  /// Rows become columns.
  bool transposes = false;
  // Of the stored pixels.
  bool reverses_rows = false;
  bool reverses_columns = false;

  /// EXIF data that is absent or damaged leaves a picture as it is.
  static Orientation of_exif(std::string_view exif);

  ImageSize apply(const ImageSize& stored) const {
    return transposes ? ImageSize{stored.width, stored.height} : stored;
  }
  Pixels apply(Pixels stored) const;
};

}  // namespace sailfin
