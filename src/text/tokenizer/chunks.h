#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

#include "text/tokenizer/seam.h"

namespace sailfin::tokenizing {

/// The length of the first chunk of `text`, which is valid UTF-8: all of it, or about twice
/// `least_bytes` that end at a seam that `may_cut` allows. The bytes nearby choose the seam, so a
/// text that was edited or lost its start soon falls into the same chunks again. `least_bytes` is
/// at least 8.
std::size_t first_chunk_size(std::string_view text, std::size_t least_bytes,
                             const std::function<bool(Seam)>& may_cut);

}  // namespace sailfin::tokenizing
