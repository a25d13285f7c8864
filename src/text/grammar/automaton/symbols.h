#pragma once

#include <compare>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace sailfin::grammar {

/// A byte or a code point, whichever its expression is about; or a token, from kFirstToken on.
using Symbol = std::uint32_t;

inline constexpr Symbol kLastByte = 0xFF;
inline constexpr Symbol kLastCodePoint = 0x10FFFF;
inline constexpr Symbol kFirstToken = kLastCodePoint + 1;

struct SymbolRange {
  Symbol first = 0;
  Symbol last = 0;

  auto operator<=>(const SymbolRange&) const = default;
};

class SymbolSet {
 public:
  SymbolSet() = default;
  /// They may overlap, and come in any order.
  explicit SymbolSet(std::vector<SymbolRange> ranges);
  SymbolSet(std::initializer_list<SymbolRange> ranges) : SymbolSet(std::vector(ranges)) {}

  /// Each of these ASCII characters.
  static SymbolSet of(std::string_view characters);
  /// The code points that UTF-8 can hold.
  static const SymbolSet& unicode();

  /// In order. No two touch.
  const std::vector<SymbolRange>& ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  bool contains(Symbol symbol) const;

  SymbolSet operator|(const SymbolSet& other) const;
  SymbolSet operator&(const SymbolSet& other) const;
  SymbolSet operator-(const SymbolSet& other) const;
  auto operator<=>(const SymbolSet&) const = default;

 private:
  std::vector<SymbolRange> ranges_;
};

/// Cuts a range of numbers into blocks, in each of which every one of the `digits` digits of `bits`
/// bits runs through a range of its own. The first digit takes all the bits that are left.
std::vector<std::vector<SymbolRange>> digit_blocks(SymbolRange range, int digits, int bits);

/// The UTF-8 of these code points, as sequences of ranges of bytes.
std::vector<std::vector<SymbolRange>> utf8_sequences(const SymbolSet& characters);

}  // namespace sailfin::grammar
