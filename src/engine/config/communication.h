#pragma once

#include <cstdint>
#include <string_view>

#include "ops/compression.h"
#include "ops/peer_use.h"
#include "sailfin/engine.h"

namespace sailfin {

/// Which steps are split in two, so that one half computes while the other communicates.
struct Overlap {
  enum class Steps : std::uint8_t { kNone, kPrefill, kAll };

  Steps steps = Steps::kNone;
  /// A step with a prefill is split if some DP rank has this many rows.
  int min_prefill_rows = 0;
};

std::string_view name_of(Overlap::Steps steps);
std::string_view name_of(Codec codec);

// These throw Error.
/// `source` is what the message calls the flag or variable that has the `text`.
Codec parse_codec(std::string_view source, std::string_view text);
Overlap overlap_of(const EngineOptions& options, int most_rows);
Compression compression_of(const EngineOptions& options);
/// Also goes by NCCL's own variables, as NCCL will.
PeerUse peer_use_of(const EngineOptions& options);

}  // namespace sailfin
