// Moves rows between the ranks' own buffers, without staging:
//
//   -meet, and swap addresses-   copy   -meet-
//
// A warp takes one piece of a row at a time, and has all of its loads in flight at once. Ranks
// write to their peers, except that sums are read by the rank that wants them.

#include <algorithm>
#include <numeric>

#include "backends/cuda/collectives/channel.cuh"
#include "backends/cuda/collectives/exchange.h"
#include "core/math.h"
#include "ops/step.h"

namespace sailfin::cuda {
namespace {

/// Of each lane, in a piece.
constexpr int kUnits = 4;
constexpr int kPieceUnits = kUnits * kWarpSize;
/// Of Offer::at, in a dispatch.
enum Offered { kHidden, kLogits, kDestinations };

/// A lane's part of up to kPieceUnits adjacent units.
template <typename Unit>
struct Piece {
  /// Calls visit(i, column).
  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      if (first + i * kWarpSize < width) visit(i, first + i * kWarpSize);
    }
  }
  __device__ __forceinline__ void load(const void* matrix, std::int64_t row_start) {
    for_each([&](int i, int column) {
      units[i] = static_cast<const Unit*>(matrix)[row_start + column];
    });
  }
  __device__ __forceinline__ void store(void* matrix, std::int64_t row_start) const {
    for_each([&](int i, int column) { static_cast<Unit*>(matrix)[row_start + column] = units[i]; });
  }

  int first;
  int width;
  Unit units[kUnits];
};

/// Calls visit(row, piece) for this warp's pieces of a matrix. Blocks take turns first, so that
/// few pieces spread over all of them.
template <typename Unit, typename Visit>
__device__ __forceinline__ void for_each_piece(int rows, int width, const Visit& visit) {
  const unsigned row_pieces = ceil_div(width, kPieceUnits);
  for (unsigned index = warp_in_block() * gridDim.x + blockIdx.x; index < rows * row_pieces;
       index += warps_in_block() * gridDim.x) {
    Piece<Unit> piece = {
        static_cast<int>(index % row_pieces * kPieceUnits + threadIdx.x % kWarpSize), width};
    visit(std::int64_t{index / row_pieces}, piece);
  }
}

/// Calls visit(rank) for each bit, from the lowest.
template <typename Visit>
__device__ __forceinline__ void for_each_rank(unsigned ranks, const Visit& visit) {
  for (; ranks != 0; ranks &= ranks - 1) visit(__ffs(ranks) - 1);
}

__device__ __forceinline__ unsigned all_ranks(const Link& link) { return (1U << link.size) - 1; }
__device__ __forceinline__ unsigned other_ranks(const Link& link) {
  return all_ranks(link) & ~(1U << link.rank);
}

/// Gives the other ranks `count` words, from `first` on, of an offered buffer.
__device__ __forceinline__ void share_words(const Link& link, const Offer* offers, int buffer,
                                            std::int64_t first, int count) {
  for_each_piece<std::uint32_t>(1, count, [&](std::int64_t, auto& piece) {
    piece.load(offers[link.rank].at[buffer], first);
    for_each_rank(other_ranks(link),
                  [&](int peer) { piece.store(offers[peer].at[buffer], first); });
  });
}

/// A rank's rows among those of the group.
struct OwnRows {
  __device__ unsigned ranks_of(const Link& link, std::int64_t row) const {
    const std::int32_t bits = destinations[first + row];
    return bits == kNoCacheSlot ? 0 : bits & all_ranks(link);
  }

  const std::int32_t* destinations;
  std::int64_t first;
  int count;
  int row_vectors;
};

struct DispatchParams {
  Link link;
  Offer offer;
  OwnRows rows;
  int experts;
};

__global__ void __launch_bounds__(kChannelThreads, 1)
    dispatch(const __grid_constant__ DispatchParams params) {
  __shared__ Offer offers[kMostPeers];
  const Link& link = params.link;
  const OwnRows& rows = params.rows;
  Channel channel(link);
  if (!channel.open(params.offer, offers)) return;
  for_each_piece<uint4>(rows.count, rows.row_vectors, [&](std::int64_t row, auto& piece) {
    const std::int64_t start = (rows.first + row) * rows.row_vectors;
    piece.load(params.offer.at[kHidden], start);
    for_each_rank(rows.ranks_of(link, row) & other_ranks(link),
                  [&](int peer) { piece.store(offers[peer].at[kHidden], start); });
  });
  share_words(link, offers, kLogits, rows.first * params.experts, rows.count * params.experts);
  share_words(link, offers, kDestinations, rows.first, rows.count);
  channel.close();
}

struct CollectParams {
  Link link;
  Offer offer;
  OwnRows rows;
  uint4* output;
};

template <typename T>
__global__ void __launch_bounds__(kChannelThreads, 1)
    collect(const __grid_constant__ CollectParams params) {
  __shared__ Offer offers[kMostPeers];
  const OwnRows& rows = params.rows;
  Channel channel(params.link);
  if (!channel.open(params.offer, offers)) return;
  for_each_piece<uint4>(rows.count, rows.row_vectors, [&](std::int64_t row, auto& piece) {
    Floats sums[kUnits] = {};
    for_each_rank(rows.ranks_of(params.link, row), [&](int rank) {
      piece.load(offers[rank].at[0], (rows.first + row) * rows.row_vectors);
#pragma unroll
      for (int i = 0; i < kUnits; ++i) add_to(sums[i], unpack<T>(piece.units[i]));
    });
#pragma unroll
    for (int i = 0; i < kUnits; ++i) piece.units[i] = pack<T>(sums[i]);
    piece.store(params.output, row * rows.row_vectors);
  });
  channel.close();
}

struct JoinParams {
  Link link;
  Offer offer;
  const void* input;
  int rows;
  int width;
  std::int64_t first_column;
  std::int64_t joined_width;
};

template <typename Unit>
__device__ __forceinline__ void copy_columns(const JoinParams& params, void* output) {
  constexpr int kFloats = sizeof(Unit) / size_of(DType::kFloat32);
  const int width = params.width / kFloats;
  for_each_piece<Unit>(params.rows, width, [&](std::int64_t row, auto& piece) {
    piece.load(params.input, row * width);
    piece.store(output, (row * params.joined_width + params.first_column) / kFloats);
  });
}

__global__ void __launch_bounds__(kChannelThreads, 1)
    join_columns(const __grid_constant__ JoinParams params) {
  __shared__ Offer offers[kMostPeers];
  Channel channel(params.link);
  if (!channel.open(params.offer, offers)) return;
  void* output = offers[0].at[0];
  const std::uintptr_t all_offsets =
      reinterpret_cast<std::uintptr_t>(params.input) | reinterpret_cast<std::uintptr_t>(output) |
      sizeof(float) * (params.width | params.first_column | params.joined_width);
  if (all_offsets % sizeof(uint4) == 0) {
    copy_columns<uint4>(params, output);
  } else {
    copy_columns<float>(params, output);
  }
  channel.close();
}

struct BroadcastParams {
  Link link;
  Offer offer;
  int count;
};

__global__ void __launch_bounds__(kChannelThreads, 1)
    broadcast(const __grid_constant__ BroadcastParams params) {
  __shared__ Offer offers[kMostPeers];
  Channel channel(params.link);
  if (!channel.open(params.offer, offers)) return;
  if (params.link.rank == 0) share_words(params.link, offers, 0, 0, params.count);
  channel.close();
}

/// For the rank with the most to do, because all must have the same blocks.
Grid grid_for(const PeerLauncher& launcher, std::int64_t rows, std::int64_t width) {
  constexpr std::int64_t kFewestWarps = 4;
  const std::int64_t pieces = rows * ceil_div(width, kPieceUnits);
  const auto blocks = std::clamp<std::int64_t>(pieces / kFewestWarps, 1, launcher.channels());
  const auto warps =
      std::clamp<std::int64_t>(ceil_div(pieces, blocks), kFewestWarps, kChannelThreads / kWarpSize);
  return {static_cast<unsigned>(blocks), static_cast<unsigned>(warps * kWarpSize)};
}

OwnRows own_rows(const Link& link, const SharedTokens& tokens, const Matrix& matrix) {
  return {tokens.destinations, std::reduce(tokens.rows.begin(), tokens.rows.begin() + link.rank),
          tokens.rows[link.rank], static_cast<int>(matrix.columns / kVectorSize)};
}

}  // namespace

void launch_dispatch(const PeerLauncher& launcher, const DispatchArgs& args) {
  const DispatchParams params = {launcher.link(),
                                 {args.hidden.data, args.logits.data, args.tokens.destinations},
                                 own_rows(launcher.link(), args.tokens, args.hidden),
                                 static_cast<int>(args.logits.columns)};
  launcher.launch(dispatch,
                  grid_for(launcher, std::ranges::max(args.tokens.rows), params.rows.row_vectors),
                  params);
}

void launch_collect(const PeerLauncher& launcher, const CombineArgs& args) {
  const CollectParams params = {launcher.link(),
                                {args.partials.data},
                                own_rows(launcher.link(), args.tokens, args.partials),
                                static_cast<uint4*>(args.output.data)};
  const Grid grid = grid_for(launcher, std::ranges::max(args.tokens.rows), params.rows.row_vectors);
  with_element(args.partials.type,
               [&]<typename T>() { launcher.launch(collect<T>, grid, params); });
}

void launch_join_columns(const PeerLauncher& launcher, const JoinColumnsArgs& args) {
  const auto widths = args.widths;
  const JoinParams params = {launcher.link(),
                             {args.output.data},
                             args.input.data,
                             static_cast<int>(args.input.rows),
                             static_cast<int>(args.input.columns),
                             std::reduce(widths.begin(), widths.begin() + launcher.link().rank),
                             std::reduce(widths.begin(), widths.end())};
  launcher.launch(join_columns, grid_for(launcher, args.input.rows, std::ranges::max(widths)),
                  params);
}

void launch_broadcast(const PeerLauncher& launcher, std::span<std::int32_t> values) {
  const int count = values.size();
  launcher.launch(broadcast, grid_for(launcher, 1, count),
                  BroadcastParams{launcher.link(), {values.data()}, count});
}

}  // namespace sailfin::cuda
