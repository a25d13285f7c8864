#include "images/image_file.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "images/formats/formats.h"

namespace sailfin {

struct ImageFile::Format {
  std::string_view name;
  std::string_view media_type;
  /// A question mark stands for any byte.
  std::string_view signature;
  formats::Header (*read_header)(std::string_view);
  Pixels (*decode)(std::string_view, const ImageSize&);

  template <typename Work>
  auto run(const Work& work) const try {
    return work();
  } catch (const Error& error) {
    fail("it is a broken {}: {}", name, error.what());
  }
};

namespace {

using Format = ImageFile::Format;

constexpr auto kFormats = std::to_array<Format>({
    {"JPEG", "image/jpeg", "\xFF\xD8\xFF", formats::read_jpeg_header, formats::decode_jpeg},
    {"PNG", "image/png", "\x89PNG\r\n\x1A\n", formats::read_png_header, formats::decode_png},
    {"WebP", "image/webp", "RIFF????WEBP", formats::read_webp_header, formats::decode_webp},
    {"GIF", "image/gif", "GIF8?a", formats::read_gif_header, formats::decode_gif},
});

const Format* format_of(std::string_view bytes) {
  const auto* format = std::ranges::find_if(kFormats, [&](const Format& known) {
    return std::ranges::equal(
        known.signature, bytes.substr(0, known.signature.size()),
        [](char wanted, char byte) { return wanted == '?' || wanted == byte; });
  });
  return format == kFormats.end() ? nullptr : format;
}

}  // namespace

ImageFile::ImageFile(std::string_view bytes, std::int64_t most_pixels)
    : bytes_(bytes), format_(format_of(bytes)) {
  if (bytes.empty()) fail("it is empty");
  if (format_ == nullptr) fail("it is no JPEG, PNG, WebP or GIF; convert it to one of those");
  const formats::Header header = format_->run([&] {
    formats::Header read = format_->read_header(bytes);
    if (read.size.height <= 0 || read.size.width <= 0) fail("it has no pixels");
    return read;
  });
  if (header.size.area() > most_pixels) {
    fail("it has {} x {} pixels, and --max-image-pixels is {}; scale it down", header.size.width,
         header.size.height, most_pixels);
  }
  stored_size_ = header.size;
  orientation_ = Orientation::of_exif(header.exif);
}

std::string_view ImageFile::media_type_of(std::string_view bytes) {
  const Format* format = format_of(bytes);
  return format == nullptr ? "" : format->media_type;
}

Pixels ImageFile::decode() const {
  return orientation_.apply(format_->run([&] { return format_->decode(bytes_, stored_size_); }));
}

}  // namespace sailfin
