#pragma once

#include <cstddef>
#include <span>

#include "sailfin/output.h"
#include "sailfin/request.h"

namespace sailfin {

/// Throws RequestError if the reply would repeat or score too much of the prompts, which each
/// choice does for itself: a small request could ask for more than the memory holds.
void check_reply_size(std::span<const Request> requests, bool repeats_prompts);

/// About how much memory its tokens, text and logprobs take.
std::size_t content_bytes(const Output& output);

}  // namespace sailfin
