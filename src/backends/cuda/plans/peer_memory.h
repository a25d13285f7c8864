#pragma once

// In a group over peer memory, each rank has one allocation that all can write:
//
//   | Board | one-shot inbox | two-shot inbox | two-shot sums |

#include <cstddef>
#include <cstdint>

namespace sailfin::cuda {

inline constexpr int kMostPeers = 16;
inline constexpr int kMostChannels = 64;
/// What a warp sends at a time in a two-shot all-reduce, and the room for it.
inline constexpr int kPacketValues = 256;
inline constexpr int kPacketBytes = 512;
/// A one-shot slot holds a row for each team of a block.
inline constexpr std::size_t kLeastSlotBytes = 32768;

/// The buffers of one call that a rank opens to the others.
struct Offer {
  void* at[3];
};

struct alignas(32) Signal {
  /// The meetings that the sender has come to.
  std::uint32_t meetings;
  Offer offer;
};

/// Zero at first. The counts stay on the device, so a graph needs no new parameters.
struct alignas(256) Board {
  /// By sender.
  Signal signals[kMostChannels][kMostPeers];
  std::uint32_t meetings[kMostChannels];
  /// Once it has given up, a rank is out of step, and must never signal again.
  std::uint32_t has_given_up;
};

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

}  // namespace sailfin::cuda
