#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "core/error.h"
#include "images/formats/formats.h"

namespace sailfin::formats {
namespace {

/// A file that has been read up to the pixels of its first frame.
class FirstFrame {
 public:
  explicit FirstFrame(std::string_view file) : rest_(file) {
    int error = 0;
    gif_.reset(DGifOpen(&rest_, read, &error));
    if (!gif_) refuse(error);
    for (GifRecordType record = UNDEFINED_RECORD_TYPE; record != IMAGE_DESC_RECORD_TYPE;) {
      check(DGifGetRecordType(gif_.get(), &record));
      if (record == TERMINATE_RECORD_TYPE) fail("it has no frame");
      if (record == EXTENSION_RECORD_TYPE) read_extension();
    }
    check(DGifGetImageDesc(gif_.get()));
  }
  FirstFrame(const FirstFrame&) = delete;
  FirstFrame& operator=(const FirstFrame&) = delete;

  /// A frame may reach beyond the screen that the file declares.
  ImageSize size() const {
    const GifImageDesc& frame = gif_->Image;
    return {std::max(gif_->SHeight, frame.Top + frame.Height),
            std::max(gif_->SWidth, frame.Left + frame.Width)};
  }

  /// The palette's index for each pixel of size().
  std::vector<GifPixelType> read_indices() {
    const GifImageDesc& frame = gif_->Image;
    if (frame.Width == 0 || frame.Height == 0) fail("its first frame is empty");
    const std::int64_t width = size().width;
    std::vector<GifPixelType> indices(size().area(), std::max(control_.TransparentColor, 0));
    // The first row of each pass, and the distance between its rows.
    using Passes = std::vector<std::pair<int, int>>;
    for (const auto& [first, step] :
         frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
      for (int y = first; y < frame.Height; y += step) {
        check(DGifGetLine(gif_.get(), &indices[(frame.Top + y) * width + frame.Left], frame.Width));
      }
    }
    return indices;
  }

  std::array<GifColorType, 256> palette() const {
    const ColorMapObject* map = gif_->Image.ColorMap ? gif_->Image.ColorMap : gif_->SColorMap;
    if (map == nullptr) fail("it has no palette");
    std::array<GifColorType, 256> colours = {};
    std::copy_n(map->Colors, map->ColorCount, colours.begin());
    if (control_.TransparentColor >= 0) colours.at(control_.TransparentColor) = {255, 255, 255};
    return colours;
  }

 private:
  static int read(GifFileType* gif, GifByteType* target, int wanted) {
    auto& rest = *static_cast<std::string_view*>(gif->UserData);
    const std::size_t count = rest.copy(reinterpret_cast<char*>(target), wanted);
    rest.remove_prefix(count);
    return static_cast<int>(count);
  }

  [[noreturn]] static void refuse(int error) {
    const char* reason = GifErrorString(error);
    fail("{}", reason != nullptr ? reason : "its data is damaged");
  }

  void check(int status) const {
    if (status == GIF_ERROR) refuse(gif_->Error);
  }

  void read_extension() {
    int code = 0;
    GifByteType* block = nullptr;
    check(DGifGetExtension(gif_.get(), &code, &block));
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr) {
      DGifExtensionToGCB(block[0], block + 1, &control_);
    }
    while (block != nullptr) check(DGifGetExtensionNext(gif_.get(), &block));
  }

  std::string_view rest_;
  std::unique_ptr<GifFileType, void (*)(GifFileType*)> gif_{
      nullptr, [](GifFileType* gif) { DGifCloseFile(gif, nullptr); }};
  GraphicsControlBlock control_ = {.TransparentColor = NO_TRANSPARENT_COLOR};
};

}  // namespace

Header read_gif_header(std::string_view file) { return {.size = FirstFrame(file).size()}; }

Pixels decode_gif(std::string_view file, const ImageSize& size) {
  FirstFrame frame(file);
  const auto palette = frame.palette();
  Pixels pixels(size);
  std::uint8_t* target = pixels.row(0);
  for (const GifPixelType index : frame.read_indices()) {
    *target++ = palette[index].Red;
    *target++ = palette[index].Green;
    *target++ = palette[index].Blue;
  }
  return pixels;
}

}  // namespace sailfin::formats
