#include "images/sources/data_url.h"

#include <array>
#include <cstdint>

#include "core/ascii.h"
#include "core/base64.h"
#include "core/error.h"
#include "core/percent_encoding.h"

namespace sailfin {
namespace {

constexpr std::string_view kScheme = "data:";
constexpr std::int8_t kInvalid = -1;
constexpr std::int8_t kSkipped = -2;

/// Clients use both alphabets, break lines, and leave the padding out. from_base64() takes only the
/// last.
constexpr auto kSextets = [] {
  constexpr std::string_view kAlphabet =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::array<std::int8_t, 256> values = {};
  values.fill(kInvalid);
  for (std::int8_t value = 0; const unsigned char letter : kAlphabet) values[letter] = value++;
  values['-'] = values['+'];
  values['_'] = values['/'];
  for (const unsigned char blank : std::string_view(" \t\r\n=")) values[blank] = kSkipped;
  return values;
}();

std::string decode_base64(std::string_view text) {
  std::string bytes(text.size() / 4 * 3 + 2, '\0');
  char* next = bytes.data();
  std::uint32_t bits = 0;
  int count = 0;
  for (const char& letter : text) {
    const std::int8_t value = kSextets[static_cast<unsigned char>(letter)];
    if (value == kSkipped) continue;
    if (value == kInvalid)
      fail("its data is not base64 at character {}", &letter - text.data() + 1);
    bits = bits << 6 | static_cast<std::uint32_t>(value);
    count += 6;
    if (count >= 8) *next++ = static_cast<char>(bits >> (count -= 8));
  }
  bytes.resize(next - bytes.data());
  return bytes;
}

}  // namespace

bool is_data_url(std::string_view url) {
  return lower_case(url.substr(0, kScheme.size())) == kScheme;
}

std::string read_data_url(std::string_view url) {
  const std::size_t comma = url.find(',');
  if (comma == std::string_view::npos || !lower_case(url.substr(0, comma)).ends_with(";base64")) {
    fail("its URL must have the form data:image/png;base64,DATA");
  }
  const std::string_view data = url.substr(comma + 1);
  return data.find('%') == std::string_view::npos ? decode_base64(data)
                                                  : decode_base64(percent_decoded(data));
}

std::string make_data_url(std::string_view media_type, std::string_view bytes) {
  return fmt::format("{}{};base64,{}", kScheme, media_type, to_base64(bytes));
}

}  // namespace sailfin
