#include "text/grammar/automaton/symbols.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

namespace sailfin::grammar {
namespace {

void add_blocks(SymbolRange range, int digits, int bits,
                std::vector<std::vector<SymbolRange>>& blocks) {
  for (int low_digits = 1; low_digits < digits; ++low_digits) {
    const Symbol low = (Symbol{1} << (bits * low_digits)) - 1;
    if ((range.first & ~low) == (range.last & ~low)) break;
    const bool starts_inside = (range.first & low) != 0;
    if (!starts_inside && (range.last & low) == low) continue;
    const Symbol cut = starts_inside ? range.first | low : (range.last & ~low) - 1;
    add_blocks({range.first, cut}, digits, bits, blocks);
    add_blocks({cut + 1, range.last}, digits, bits, blocks);
    return;
  }
  std::vector<SymbolRange>& block = blocks.emplace_back();
  for (int digit = digits - 1; digit >= 0; --digit) {
    const Symbol mask = digit == digits - 1 ? ~Symbol{0} : (Symbol{1} << bits) - 1;
    block.push_back({range.first >> (bits * digit) & mask, range.last >> (bits * digit) & mask});
  }
}

}  // namespace

SymbolSet::SymbolSet(std::vector<SymbolRange> ranges) {
  std::ranges::sort(ranges);
  for (const SymbolRange& range : ranges) {
    if (ranges_.empty() || range.first > ranges_.back().last + 1) {
      ranges_.push_back(range);
    } else {
      ranges_.back().last = std::max(ranges_.back().last, range.last);
    }
  }
}

SymbolSet SymbolSet::of(std::string_view characters) {
  std::vector<SymbolRange> ranges;
  for (const unsigned char character : characters) ranges.push_back({character, character});
  return SymbolSet(std::move(ranges));
}

const SymbolSet& SymbolSet::unicode() {
  static const SymbolSet kScalars = {{0, 0xD7FF}, {0xE000, kLastCodePoint}};
  return kScalars;
}

bool SymbolSet::contains(Symbol symbol) const {
  const auto range = std::ranges::lower_bound(ranges_, symbol, {}, &SymbolRange::last);
  return range != ranges_.end() && range->first <= symbol;
}

SymbolSet SymbolSet::operator|(const SymbolSet& other) const {
  std::vector<SymbolRange> ranges = ranges_;
  std::ranges::copy(other.ranges_, std::back_inserter(ranges));
  return SymbolSet(std::move(ranges));
}

SymbolSet SymbolSet::operator&(const SymbolSet& other) const { return *this - (*this - other); }

SymbolSet SymbolSet::operator-(const SymbolSet& other) const {
  SymbolSet rest;
  for (SymbolRange range : ranges_) {
    auto hole = std::ranges::lower_bound(other.ranges_, range.first, {}, &SymbolRange::last);
    for (; hole != other.ranges_.end() && hole->first <= range.last; ++hole) {
      if (hole->first > range.first) rest.ranges_.push_back({range.first, hole->first - 1});
      range.first = hole->last + 1;
    }
    if (range.first <= range.last) rest.ranges_.push_back(range);
  }
  return rest;
}

std::vector<std::vector<SymbolRange>> digit_blocks(SymbolRange range, int digits, int bits) {
  std::vector<std::vector<SymbolRange>> blocks;
  add_blocks(range, digits, bits, blocks);
  return blocks;
}

std::vector<std::vector<SymbolRange>> utf8_sequences(const SymbolSet& characters) {
  struct Length {
    SymbolRange codes;
    Symbol lead;
  };
  constexpr auto kLengths = std::to_array<Length>({{{0, 0x7F}, 0},
                                                   {{0x80, 0x7FF}, 0xC0},
                                                   {{0x800, 0xFFFF}, 0xE0},
                                                   {{0x10000, kLastCodePoint}, 0xF0}});
  constexpr Symbol kContinuation = 0x80;
  constexpr int kPayloadBits = 6;

  std::vector<std::vector<SymbolRange>> sequences;
  int bytes = 0;
  for (const auto& [codes, lead] : kLengths) {
    ++bytes;
    const SymbolSet part = characters & SymbolSet::unicode() & SymbolSet{codes};
    for (const SymbolRange& range : part.ranges()) {
      for (std::vector<SymbolRange>& block : digit_blocks(range, bytes, kPayloadBits)) {
        Symbol tag = lead;
        for (SymbolRange& byte : block) {
          byte = {byte.first | tag, byte.last | tag};
          tag = kContinuation;
        }
        sequences.push_back(std::move(block));
      }
    }
  }
  return sequences;
}

}  // namespace sailfin::grammar
