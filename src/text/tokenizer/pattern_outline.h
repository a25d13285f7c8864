#pragma once

#include <bitset>
#include <cstddef>
#include <optional>
#include <vector>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/seam.h"

namespace sailfin::tokenizing {

/// Which characters a pattern may read after which, from its text alone. This is Glushkov's
/// construction: an atom is one place in the pattern that reads a character, in a lookahead or not.
class PatternOutline {
 public:
  static constexpr std::size_t kMostAtoms = 256;
  using Atoms = std::bitset<kMostAtoms>;

  /// Whether each side of a seam lies in a match. Unset where that depends on more of the text.
  struct Sides {
    std::optional<bool> left;
    std::optional<bool> right;
  };

  explicit PatternOutline(const Pattern& pattern);

  /// Nothing if a search could read across the seam. That goes for every seam if the pattern looks
  /// behind, may match nothing at all, or has syntax that is not known here.
  std::optional<Sides> sides_of(const Seam& seam) const;

 private:
  Atoms atoms_that_take(char32_t code) const;
  std::optional<bool> is_in_match(const Atoms& atoms) const;

  /// Has a group for each atom, which matches if that atom takes the first character.
  std::optional<Pattern> probe_;
  /// Its answers for ASCII.
  std::vector<Atoms> known_;
  /// For each atom, those that may read the next character.
  std::vector<Atoms> followers_;
  /// The pattern matches wherever one of these takes the first character.
  Atoms sufficient_;
};

}  // namespace sailfin::tokenizing
