// The bytes with which one character of a set may be written.

#include <algorithm>
#include <string_view>

#include "text/grammar/automaton/expressions.h"

namespace sailfin::grammar {
namespace {

constexpr SymbolRange kBasicPlane = {0, 0xFFFF};
constexpr Symbol kFirstHighSurrogate = 0xD800;
constexpr Symbol kFirstLowSurrogate = 0xDC00;
constexpr int kSurrogateBits = 10;

Expr utf8_of(Expressions& pool, const SymbolSet& characters) {
  std::vector<Expr> ways;
  for (const std::vector<SymbolRange>& bytes : utf8_sequences(characters)) {
    std::vector<Expr> parts;
    parts.reserve(bytes.size());
    for (const auto& [first, last] : bytes) parts.push_back(pool.range(first, last));
    ways.push_back(pool.sequence(parts));
  }
  return pool.either(std::move(ways));
}

Expr hex_digit(Expressions& pool, SymbolRange values) {
  const auto part = [&](std::string_view digits) {
    return SymbolSet::of(digits.substr(values.first, values.last - values.first + 1));
  };
  return pool.one_of(part("0123456789abcdef") | part("0123456789ABCDEF"));
}

/// `u` and four digits.
Expr code_unit(Expressions& pool, SymbolRange units) {
  std::vector<Expr> ways;
  for (const std::vector<SymbolRange>& block : digit_blocks(units, /*digits=*/4, /*bits=*/4)) {
    std::vector<Expr> parts = {pool.bytes_of("u")};
    for (const SymbolRange& digit : block) parts.push_back(hex_digit(pool, digit));
    ways.push_back(pool.sequence(parts));
  }
  return pool.either(std::move(ways));
}

/// What may follow a backslash. A surrogate comes only in a pair, as many parsers insist.
Expr json_escape(Expressions& pool, const SymbolSet& characters, const SymbolSet& by_number) {
  constexpr std::string_view kEscaped = "\"\\/\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  std::vector<Expr> ways;
  for (std::size_t index = 0; index < kEscaped.size(); ++index) {
    if (characters.contains(kEscaped[index])) ways.push_back(pool.bytes_of({&kLetters[index], 1}));
  }
  const SymbolSet basic = by_number & SymbolSet{kBasicPlane};
  for (const SymbolRange& range : basic.ranges()) ways.push_back(code_unit(pool, range));
  const SymbolSet beyond = by_number - basic;
  for (const auto& [first, last] : beyond.ranges()) {
    const SymbolRange offsets = {first - kBasicPlane.last - 1, last - kBasicPlane.last - 1};
    for (const std::vector<SymbolRange>& pair : digit_blocks(offsets, 2, kSurrogateBits)) {
      const auto unit = [&](Symbol base, SymbolRange part) {
        return code_unit(pool, {base + part.first, base + part.last});
      };
      ways.push_back(pool.sequence({unit(kFirstHighSurrogate, pair[0]), pool.bytes_of("\\"),
                                    unit(kFirstLowSurrogate, pair[1])}));
    }
  }
  return pool.either(std::move(ways));
}

Expr json_of(Expressions& pool, const SymbolSet& characters, Spelling spelling) {
  static const SymbolSet kNeverRaw = SymbolSet{{0, 0x1F}} | SymbolSet::of("\"\\");
  constexpr SymbolRange kPrintable = {' ', '~'};
  // A model that is denied what it wants to say would take to writing digits as \u0032.
  const bool is_narrow =
      spelling == Spelling::kJson && characters.ranges().back().last <= kPrintable.last;
  const SymbolSet by_number = is_narrow ? characters - SymbolSet{kPrintable} : characters;
  return pool.either({utf8_of(pool, characters - kNeverRaw),
                      pool.concat(pool.bytes_of("\\"), json_escape(pool, characters, by_number))});
}

}  // namespace

Expr Expressions::spell(const SymbolSet& characters, Spelling spelling) {
  const std::pair key(one_of(characters), spelling);
  if (const auto found = spellings_.find(key); found != spellings_.end()) return found->second;
  const Expr bytes = spelling == Spelling::kUtf8 ? utf8_of(*this, characters)
                                                 : json_of(*this, characters, spelling);
  hold(sizeof(Node));
  return spellings_[key] = bytes;
}

}  // namespace sailfin::grammar
