#include "text/tokenizer/byte_spelling.h"

#include <fmt/core.h>

#include <array>
#include <charconv>

#include "text/tokenizer/utf8.h"

namespace sailfin::tokenizing {
namespace {

/// Printable Latin-1 bytes stand for themselves; the others take the codes from U+0100 in order.
struct Alphabet {
  static constexpr int kNoByte = -1;
  std::array<char32_t, kByteValues> code_of_byte{};
  std::array<int, std::size_t{2} * kByteValues> byte_of_code{};

  constexpr Alphabet() {
    constexpr char32_t kSoftHyphen = U'\u00AD';
    byte_of_code.fill(kNoByte);
    char32_t spare = kByteValues;
    for (char32_t byte = 0; byte < kByteValues; ++byte) {
      const bool printable =
          (byte >= U'!' && byte <= U'~') || (byte >= U'¡' && byte != kSoftHyphen);
      code_of_byte[byte] = printable ? byte : spare++;
      byte_of_code[code_of_byte[byte]] = static_cast<int>(byte);
    }
  }
};

constexpr Alphabet kAlphabet;

}  // namespace

std::string to_byte_level(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    if (byte >= '!' && byte <= '~') {
      text += byte;
    } else {
      append_character(text, kAlphabet.code_of_byte[static_cast<unsigned char>(byte)]);
    }
  }
  return text;
}

std::optional<std::string> from_byte_level(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const auto [code, size] = first_character(token);
    if (code >= kAlphabet.byte_of_code.size()) return std::nullopt;
    const int byte = kAlphabet.byte_of_code[code];
    if (byte == Alphabet::kNoByte) return std::nullopt;
    bytes += static_cast<char>(byte);
    token.remove_prefix(size);
  }
  return bytes;
}

std::string to_byte_token(unsigned char byte) { return fmt::format("<0x{:02X}>", byte); }

std::optional<char> from_byte_token(std::string_view token) {
  constexpr std::string_view kOpening = "<0x";
  constexpr std::size_t kSize = std::string_view("<0x00>").size();
  constexpr int kBase = 16;
  if (token.size() != kSize || !token.starts_with(kOpening) || !token.ends_with('>')) {
    return std::nullopt;
  }
  unsigned char byte = 0;
  const char* const closing = &token.back();
  if (std::from_chars(&token[kOpening.size()], closing, byte, kBase).ptr != closing) {
    return std::nullopt;
  }
  return static_cast<char>(byte);
}

}  // namespace sailfin::tokenizing
