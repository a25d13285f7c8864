#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "sailfin/engine.h"

namespace sailfin {

inline constexpr std::size_t kMaxReplyMemory = std::size_t{2} << 30;
/// The allocator would keep such a reply's memory for the one thread that wrote it.
inline constexpr std::size_t kTrimBytes = 64 << 20;
/// What a reply holds is there twice for a moment, when a list grows or its choices are joined.
inline constexpr std::size_t kReplyCopies = 2;

/// Throws RequestError if the reply would repeat or score too much of the prompts, which each
/// choice does for itself, or list too many alternatives: a small request could ask for more than
/// the memory holds.
void check_reply_size(std::span<const Request> requests, bool repeats_prompts,
                      const EngineInfo& engine);

/// Throws RequestError if a reply that is held whole has no room to echo this much `n` times.
void check_echo_size(std::size_t echo_bytes, std::int64_t n);

/// Adds the size of the text of `tokens` to `bytes`, as it may be dozens of times that of the ids.
/// Throws RequestError, naming `field`, if that makes too much for one request.
void count_decoded_bytes(const std::string& field, std::span<const TokenId> tokens,
                         const Engine& engine, std::size_t& bytes);

/// Throws RequestError for a long id, which each choice or chunk would repeat.
void check_request_id(const std::string& field, std::string_view id);

/// About how much memory its tokens, text and logprobs take.
std::size_t content_bytes(const Output& output);

}  // namespace sailfin
