#pragma once

#include <string>

#include "cache/cache_journal.h"

namespace sailfin {

/// A BlockHasher that gives vLLM's `sha256_cbor`, which a router works out from a prompt too.
BlockHash hash_block(const BlockHash* parent, const CacheScope& scope,
                     std::span<const TokenId> tokens);

struct EventFormat {
  int page_size = 0;
  /// Whether a hash is cut to an integer, of its last 8 bytes.
  bool has_short_hashes = true;
};

/// vLLM's batch of KV events, in MessagePack. Neighbouring pages make one event, first page first.
std::string encode_events(const CacheChanges& changes, const EventFormat& format, int dp_rank);

}  // namespace sailfin
