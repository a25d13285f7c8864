#include <spng.h>

#include <memory>
#include <vector>

#include "core/error.h"
#include "images/formats/formats.h"

namespace sailfin::formats {
namespace {

using Decoder = std::unique_ptr<spng_ctx, void (*)(spng_ctx*)>;

void check(int status) {
  if (status != SPNG_OK) fail("{}", spng_strerror(status));
}

Decoder open_png(std::string_view file) {
  // Text and colour profiles are compressed, and are of no use here.
  constexpr std::size_t kMostChunkBytes = 32 << 20;
  Decoder decoder(spng_ctx_new(0), spng_ctx_free);
  check(spng_set_chunk_limits(decoder.get(), kMostChunkBytes, kMostChunkBytes));
  check(spng_set_png_buffer(decoder.get(), file.data(), file.size()));
  return decoder;
}

/// libspng would have to decode the pixels to reach one that follows them.
std::string_view find_exif_chunk(std::string_view file) {
  constexpr std::size_t kSignature = 8;
  // A length and a type before the data, and a checksum after it.
  constexpr std::size_t kField = 4;
  for (std::size_t place = kSignature; place + 3 * kField <= file.size();) {
    std::size_t length = 0;
    for (const unsigned char byte : file.substr(place, kField)) length = length << 8 | byte;
    if (file.substr(place + kField, kField) == "eXIf")
      return file.substr(place + 2 * kField, length);
    place += 3 * kField + length;
  }
  return {};
}

}  // namespace

Header read_png_header(std::string_view file) {
  spng_ihdr header = {};
  check(spng_get_ihdr(open_png(file).get(), &header));
  return {{static_cast<std::int32_t>(header.height), static_cast<std::int32_t>(header.width)},
          std::string(find_exif_chunk(file))};
}

Pixels decode_png(std::string_view file, const ImageSize& size) {
  std::vector<std::uint8_t> rgba(size.area() * 4);
  check(spng_decode_image(open_png(file).get(), rgba.data(), rgba.size(), SPNG_FMT_RGBA8,
                          SPNG_DECODE_TRNS));
  Pixels pixels(size);
  lay_on_white(rgba, pixels.row(0));
  return pixels;
}

}  // namespace sailfin::formats
