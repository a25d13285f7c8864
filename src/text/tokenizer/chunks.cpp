#include "text/tokenizer/chunks.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>

#include "text/tokenizer/utf8.h"

namespace sailfin::tokenizing {
namespace {

/// A text that repeats itself may have no landmark, so the search ends after so many spacings.
constexpr std::size_t kMostSpacings = 8;
// The search for a seam after one landmark.
constexpr std::size_t kSearchedBytes = 256;
constexpr int kMostTries = 8;

/// Of the 8 bytes before `place`.
std::uint64_t hash_before(const char* place) {
  constexpr std::uint64_t kSpreader = 0x9E3779B97F4A7C15;
  std::uint64_t bytes = 0;
  std::memcpy(&bytes, place - sizeof(bytes), sizeof(bytes));
  return bytes * kSpreader;
}

/// Tries the ends of words, which is where tokenizers part a text.
std::optional<std::size_t> find_seam(std::string_view text, std::size_t place,
                                     const std::function<bool(Seam)>& may_cut) {
  const std::size_t end = std::min(place + kSearchedBytes, text.size());
  while (place < end && first_character(text.substr(place)).size == 0) ++place;
  char32_t left = last_character(text.substr(0, place)).code;
  for (int tries = 0; place < end && tries < kMostTries;) {
    const auto [right, size] = first_character(text.substr(place));
    if (is_separator(right) && is_letter_or_number(left)) {
      if (may_cut({left, right})) return place;
      ++tries;
    }
    left = right;
    place += size;
  }
  return std::nullopt;
}

}  // namespace

std::size_t first_chunk_size(std::string_view text, std::size_t least_bytes,
                             const std::function<bool(Seam)>& may_cut) {
  // A landmark is a place with a low hash. They lie `least_bytes` apart on average.
  const std::uint64_t low = std::numeric_limits<std::uint64_t>::max() / least_bytes;
  for (std::size_t place = least_bytes; place < text.size(); place += kSearchedBytes) {
    const std::size_t end = std::min(place + kMostSpacings * least_bytes, text.size());
    while (place < end && hash_before(text.data() + place) > low) ++place;
    if (place == text.size()) break;
    if (const auto seam = find_seam(text, place, may_cut)) return *seam;
  }
  return text.size();
}

}  // namespace sailfin::tokenizing
