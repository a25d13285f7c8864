#include <array>
#include <csetjmp>
#include <cstdio>
#include <vector>

// In this order, and after <cstdio>.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "core/error.h"
#include "images/formats/formats.h"

namespace sailfin::formats {
namespace {

/// Each takes a pass over the whole image, and may be only a few bytes long.
constexpr int kMostScans = 100;
constexpr int kExifMarker = JPEG_APP0 + 1;

class Decompressor {
 public:
  explicit Decompressor(std::string_view file) {
    info.err = jpeg_std_error(&errors_);
    errors_.error_exit = give_up;
    errors_.emit_message = weigh_warning;
    info.client_data = this;
    guard([&] {
      jpeg_create_decompress(&info);
      info.progress = &progress_;
      jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(file.data()), file.size());
      jpeg_save_markers(&info, kExifMarker, UINT16_MAX);
      jpeg_read_header(&info, TRUE);
    });
  }
  ~Decompressor() { jpeg_destroy_decompress(&info); }
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;

  /// libjpeg reports an error only by a jump, so `calls` must own nothing.
  template <typename Calls>
  void guard(const Calls& calls) {
    if (setjmp(escape_) == 0) return calls();  // NOLINT(modernize-avoid-setjmp-longjmp)
    jpeg_destroy_decompress(&info);
    fail("{}", reason_.data());
  }

  jpeg_decompress_struct info = {};

 private:
  static Decompressor& owner(j_common_ptr info) {
    return *static_cast<Decompressor*>(info->client_data);
  }

  [[noreturn]] void escape() {
    std::longjmp(escape_, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
  }

  static void give_up(j_common_ptr info) {
    info->err->format_message(info, owner(info).reason_.data());
    owner(info).escape();
  }

  /// libjpeg would fill what is missing with grey. Other flaws are common, and harmless.
  static void weigh_warning(j_common_ptr info, int level) {
    const int code = info->err->msg_code;
    const bool lacks_scans = code == JWRN_JPEG_EOF && owner(info).info.progressive_mode != 0;
    if (level < 0 && (code == JWRN_HIT_MARKER || lacks_scans)) give_up(info);
  }

  static void count_scans(j_common_ptr info) {
    Decompressor& self = owner(info);
    if (self.info.input_scan_number <= kMostScans) return;
    std::snprintf(self.reason_.data(), self.reason_.size(), "it has over %d scans", kMostScans);
    self.escape();
  }

  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {.progress_monitor = count_scans};
  std::jmp_buf escape_ = {};
  std::array<char, JMSG_LENGTH_MAX> reason_ = {};
};

/// Files hold the inks inverted, as Adobe's programs write them.
void mix_inks(std::span<const std::uint8_t> cmyk, std::uint8_t* rgb) {
  for (std::size_t i = 0; i < cmyk.size(); i += 4) {
    for (int channel = 0; channel < kChannels; ++channel) {
      *rgb++ = (cmyk[i + channel] * cmyk[i + 3] + 127) / 255;
    }
  }
}

}  // namespace

Header read_jpeg_header(std::string_view file) {
  const Decompressor jpeg(file);
  Header header = {.size = {static_cast<std::int32_t>(jpeg.info.image_height),
                            static_cast<std::int32_t>(jpeg.info.image_width)}};
  for (const auto* marker = jpeg.info.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (header.exif.empty() && data.starts_with("Exif")) header.exif = data;
  }
  return header;
}

Pixels decode_jpeg(std::string_view file, const ImageSize& size) {
  Decompressor jpeg(file);
  jpeg_decompress_struct& info = jpeg.info;
  const bool has_inks = info.out_color_space == JCS_CMYK;
  if (!has_inks) info.out_color_space = JCS_RGB;
  Pixels pixels(size);
  std::vector<std::uint8_t> inks(has_inks ? std::size_t{4} * size.width : 0);
  jpeg.guard([&] {
    jpeg_start_decompress(&info);
    for (std::int32_t y = 0; y < size.height; ++y) {
      JSAMPROW row = has_inks ? inks.data() : pixels.row(y);
      jpeg_read_scanlines(&info, &row, 1);
      mix_inks(inks, pixels.row(y));
    }
  });
  return pixels;
}

}  // namespace sailfin::formats
