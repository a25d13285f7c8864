// image_probe FILE                       writes the file's pixels
// image_probe FILE WIDTH HEIGHT FILTER   and resizes them first, with Pillow's number for a filter
//
// The output is a PPM.

#include <fmt/core.h>

#include <cstdio>
#include <fstream>
#include <iterator>
#include <map>
#include <string>
#include <utility>

#include "images/image_file.h"
#include "images/resize.h"
#include "sailfin/engine.h"

int main(int count, char** arguments) try {
  using namespace sailfin;
  std::ifstream file(arguments[1], std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  Pixels pixels = ImageFile(bytes, EngineOptions().max_image_pixels).decode();
  if (count > 2) {
    const std::map<std::string, Filter> filters = {
        {"1", Filter::kLanczos}, {"2", Filter::kBilinear}, {"3", Filter::kBicubic}};
    pixels = resize(std::move(pixels), {std::stoi(arguments[3]), std::stoi(arguments[2])},
                    filters.at(arguments[4]));
  }
  fmt::print("P6 {} {} 255\n", pixels.size.width, pixels.size.height);
  std::fwrite(pixels.values.data(), 1, pixels.values.size(), stdout);
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
