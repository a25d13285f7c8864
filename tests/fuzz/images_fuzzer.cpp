// Parts: an image's file or its data URL, and EXIF data.

#include <string>

#include "fuzz/harness.h"
#include "images/image_file.h"
#include "images/preprocessing.h"
#include "images/sources/data_url.h"

namespace sailfin::fuzz {
namespace {

constexpr std::int64_t kMostPixels = 1 << 16;

void check_tiles(const Preprocessing& preprocessing, const Pixels& pixels) {
  const ImageLayout layout = preprocessing.lay_out(pixels.size);
  const std::vector<Pixels> tiles = preprocessing.cut(pixels, layout);
  expect(std::ssize(tiles) == layout.tiles(), "an image has the tiles of its layout");
  const std::int64_t tokens = preprocessing.tokens_of(layout.tile).area();
  const int side = preprocessing.token_side;
  expect(tokens > 0 && tokens <= preprocessing.most_tokens(), "a tile fits the tower");
  for (const Pixels& tile : tiles) {
    expect(tile.size == layout.tile && tile.size.area() == tokens * side * side,
           "a tile is whole tokens");
  }
}

}  // namespace

void run(const Input& input) {
  Orientation::of_exif(input[1]).apply(Pixels({2, 3}));
  const std::string bytes = is_data_url(input[0]) ? read_data_url(input[0]) : std::string(input[0]);
  expect(read_data_url(make_data_url("", bytes)) == bytes, "a data URL keeps its bytes");
  const ImageFile file(bytes, kMostPixels);
  const Pixels pixels = file.decode();
  expect(pixels.size == file.size(), "an image has the size of its header");
  accepts([&] { check_tiles({.token_side = 4, .rule = BoundedArea{200, 300}}, pixels); });
  check_tiles({.token_side = 3, .rule = TokenBudget{7}, .filter = Filter::kBilinear}, pixels);
  check_tiles({.token_side = 4, .rule = Tiling{21, 8}, .filter = Filter::kLanczos}, pixels);
}

}  // namespace sailfin::fuzz
