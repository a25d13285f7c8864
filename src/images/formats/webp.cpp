#include <webp/demux.h>

#include <memory>

#include "core/error.h"
#include "images/formats/formats.h"

namespace sailfin::formats {
namespace {

// libwebp gives no reasons.
constexpr const char* kDamaged = "its data is damaged or cut short";

WebPData data_of(std::string_view file) {
  return {reinterpret_cast<const std::uint8_t*>(file.data()), file.size()};
}

}  // namespace

Header read_webp_header(std::string_view file) {
  const WebPData data = data_of(file);
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> parts(WebPDemux(&data),
                                                                   WebPDemuxDelete);
  if (!parts) throw Error(kDamaged);
  const auto side = [&](WebPFormatFeature feature) {
    return static_cast<std::int32_t>(WebPDemuxGetI(parts.get(), feature));
  };
  Header header = {.size = {side(WEBP_FF_CANVAS_HEIGHT), side(WEBP_FF_CANVAS_WIDTH)}};
  if (WebPChunkIterator exif; WebPDemuxGetChunk(parts.get(), "EXIF", 1, &exif) != 0) {
    header.exif.assign(reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return header;
}

/// The decoder of animations also takes a still image, as one frame.
Pixels decode_webp(std::string_view file, const ImageSize& size) {
  const WebPData data = data_of(file);
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  std::uint8_t* rgba = nullptr;
  int time = 0;
  if (!decoder || WebPAnimDecoderGetNext(decoder.get(), &rgba, &time) == 0) throw Error(kDamaged);
  Pixels pixels(size);
  lay_on_white({rgba, static_cast<std::size_t>(size.area() * 4)}, pixels.row(0));
  return pixels;
}

}  // namespace sailfin::formats
