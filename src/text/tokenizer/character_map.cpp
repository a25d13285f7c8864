// A map is the size of its trie in 4 bytes, the trie, and replacements that each end in a NUL. The
// trie is a double array in the layout of Darts-clone, whose values are the replacements' offsets.

#include "text/tokenizer/character_map.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base64.h"
#include "core/error.h"
#include "text/tokenizer/growth.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::tokenizing {
namespace {

struct Unit {
  static constexpr std::uint32_t kIsValue = 1U << 31;

  /// That of a value is no byte.
  std::uint32_t label() const { return bits & (kIsValue | 0xFF); }
  bool has_value() const { return (bits & 0x100) != 0; }
  std::uint32_t offset() const { return bits >> 10 << ((bits & 0x200) != 0 ? 8 : 0); }
  std::uint32_t value() const { return bits & ~kIsValue; }

  std::uint32_t bits;
};

class CharacterMap {
 public:
  explicit CharacterMap(std::string_view bytes) {
    std::uint32_t size = 0;
    if (bytes.size() >= sizeof(size)) std::memcpy(&size, bytes.data(), sizeof(size));
    if (size == 0 || size % sizeof(Unit) != 0 || size > bytes.size() - sizeof(size)) {
      fail("its {} bytes do not hold a trie of {}", bytes.size(), size);
    }
    units_.resize(size / sizeof(Unit));
    std::memcpy(units_.data(), bytes.data() + sizeof(size), size);
    replacements_ = bytes.substr(sizeof(size) + size);
    if (!is_valid_utf8(replacements_)) fail("its replacements are not UTF-8");
  }

  std::string rewrite(std::string_view text) const {
    const std::size_t given_bytes = text.size();
    std::string result;
    utf8proc_int32_t state = 0;
    while (!text.empty()) {
      const std::string_view grapheme = text.substr(0, first_grapheme_size(text, state));
      append(grapheme, result);
      check_growth(given_bytes, result.size());
      text.remove_prefix(grapheme.size());
    }
    return result;
  }

 private:
  static std::size_t first_grapheme_size(std::string_view text, utf8proc_int32_t& state) {
    Character last = first_character(text);
    std::size_t size = last.size;
    for (Character next; size < text.size(); last = next, size += next.size) {
      next = first_character(text.substr(size));
      if (utf8proc_grapheme_break_stateful(last.code, next.code, &state)) break;
    }
    return size;
  }

  /// A short grapheme is replaced as a whole, even if only its start is a key.
  void append(std::string_view grapheme, std::string& result) const {
    constexpr std::size_t kLongGrapheme = 6;
    if (const auto whole = grapheme.size() < kLongGrapheme ? find(grapheme) : std::nullopt) {
      result += *whole;
      return;
    }
    while (!grapheme.empty()) {
      const std::string_view character = grapheme.substr(0, first_character(grapheme).size);
      result += find(character).value_or(character);
      grapheme.remove_prefix(character.size());
    }
  }

  /// The replacement of the shortest key that the text starts with.
  std::optional<std::string_view> find(std::string_view text) const {
    std::size_t place = units_.front().offset();
    for (const unsigned char byte : text) {
      place ^= byte;
      if (byte == 0 || place >= units_.size() || units_[place].label() != byte) break;
      const Unit unit = units_[place];
      place ^= unit.offset();
      if (unit.has_value()) return replacement_at(place);
    }
    return std::nullopt;
  }

  std::string_view replacement_at(std::size_t place) const {
    const std::size_t start = place < units_.size() ? units_[place].value() : replacements_.size();
    if (start >= replacements_.size() || (replacements_[start] & 0xC0) == 0x80) {
      reject("prompt", "the precompiled_charsmap of tokenizer.json is damaged; download it again");
    }
    return &replacements_[start];
  }

  std::vector<Unit> units_;
  std::string replacements_;
};

}  // namespace

Normalizer character_map_normalizer(std::string_view base64) {
  const std::optional<std::string> bytes = from_base64(base64);
  if (!bytes) fail("it is not base64");
  return {[map = std::make_shared<const CharacterMap>(*bytes)](std::string_view text) {
            return map->rewrite(text);
          },
          lose_seam};
}

}  // namespace sailfin::tokenizing
