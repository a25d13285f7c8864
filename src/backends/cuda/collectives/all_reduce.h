#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/collectives/link.h"
#include "ops/compression.h"
#include "ops/add_norm.h"

namespace sailfin::cuda {

/// Where the parts of a rank's memory start, in bytes from its Board.
struct Staging {
  /// For sums of up to `rows` by `columns`, over `ranks` ranks with so many `channels`.
  Staging(int ranks, int channels, std::int64_t rows, std::int64_t columns);

  std::int64_t rows;
  std::int64_t columns;
  /// [channel][parity][sender][slot_bytes]
  std::size_t slots = sizeof(Board);
  std::size_t slot_bytes;
  /// [packet / ranks][sender]: what the ranks have for the packets that this one adds up.
  std::size_t inbox;
  /// [packet]
  std::size_t sums;
  std::size_t end;
};

/// Group::add_norm for at least one row, and no more than the staging takes. The codec is used
/// whatever the size.
void launch_all_reduce(const PeerLauncher& launcher, const Staging& staging,
                       const AddNormArgs& args, const Compression& compression);

}  // namespace sailfin::cuda
