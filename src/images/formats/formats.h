#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "images/pixels.h"

// The file formats. Each function throws Error with the reason alone.

namespace sailfin::formats {

struct Header {
  /// As it is stored.
  ImageSize size;
  /// May be empty.
  std::string exif;
};

// A header costs no memory for pixels. A decoder takes the size that it gave.
Header read_jpeg_header(std::string_view file);
Pixels decode_jpeg(std::string_view file, const ImageSize& size);
Header read_png_header(std::string_view file);
Pixels decode_png(std::string_view file, const ImageSize& size);
Header read_webp_header(std::string_view file);
Pixels decode_webp(std::string_view file, const ImageSize& size);
Header read_gif_header(std::string_view file);
Pixels decode_gif(std::string_view file, const ImageSize& size);

/// Lays pixels of red, green, blue and alpha on white.
inline void lay_on_white(std::span<const std::uint8_t> rgba, std::uint8_t* rgb) {
  for (std::size_t i = 0; i < rgba.size(); i += 4) {
    const int alpha = rgba[i + 3];
    for (int channel = 0; channel < kChannels; ++channel) {
      *rgb++ = (rgba[i + channel] * alpha + 255 * (255 - alpha) + 127) / 255;
    }
  }
}

}  // namespace sailfin::formats
