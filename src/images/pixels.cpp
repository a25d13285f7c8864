#include "images/pixels.h"

#include <sys/mman.h>

#include "core/math.h"

namespace sailfin {

Pixels::Pixels(const ImageSize& size) : size(size) {
  constexpr std::size_t kPage = 4096;
  constexpr std::size_t kLarge = 1 << 20;
  const std::size_t bytes = size.area() * kChannels;
  values.reserve(bytes);
  // Taking new memory a fault at a time is slower than decoding into it. Advice may fail.
  if (bytes >= kLarge) {
    const auto start = reinterpret_cast<std::uintptr_t>(values.data());
    const std::size_t skipped = round_up(start, kPage) - start;
    for (const int advice : {MADV_HUGEPAGE, MADV_POPULATE_WRITE}) {
      madvise(values.data() + skipped, (bytes - skipped) / kPage * kPage, advice);
    }
  }
  values.resize(bytes);
}

}  // namespace sailfin
