// The all-reduce over peer memory, with the residual and the norm. Ranks only write to each other,
// since a write does not wait for the link. Each team of a block normalizes one row at a time.
//
//   one shot:   send own rows to all   -meet-  add up, normalize
//   two shots:  send packet p to rank p % size   -meet-  add up, send to all   -meet-  normalize
//
// Both add in float32 in the order of the ranks, and round once, so they give the same bits. Two
// shots need no meeting to free their buffers: each is read before the meeting that precedes the
// next write to it.

#include <algorithm>

#include "backends/cuda/collectives/all_reduce.h"
#include "backends/cuda/collectives/channel.cuh"
#include "backends/cuda/collectives/codecs.cuh"
#include "backends/cuda/rows/row_norm.cuh"

namespace sailfin::cuda {
namespace {

/// What a rank sends in about the time that a second meeting takes, over NVLink.
constexpr std::size_t kMostOneShotBytes = std::size_t{2} << 20;

static_assert(kLeastSlotBytes == sizeof(uint4) * kChannelThreads * kNarrowVectors,
              "a slot holds the vectors of a block of narrow rows");

constexpr int most_threads(int vectors) {
  return vectors == kNarrowVectors ? kChannelThreads : kMaxNormThreads;
}

struct ReduceParams {
  Link link;
  Staging staging;
  NormRows rows;
  int row_count;
  bool has_half_scales;

  __device__ std::byte* memory_of(int rank) const {
    return reinterpret_cast<std::byte*>(link.boards[rank]);
  }
  /// Of a block, or the end of the rows for the one after the last.
  __device__ int first_row(int block) const { return std::int64_t{row_count} * block / gridDim.x; }
};

template <typename T, int kVectors>
__global__ void __launch_bounds__(most_threads(kVectors), 1)
    reduce_in_one_shot(const __grid_constant__ ReduceParams params) {
  constexpr int kSendersAtOnce = 4;
  const Link& link = params.link;
  const NormRows& rows = params.rows;
  RowNorm<T, kVectors, BlockTeam> norm(rows, rows.rounds());
  Channel channel(link);
  const std::int64_t row = blockIdx.x * blockDim.y + threadIdx.y;
  const bool has_row = row < params.row_count;
  const std::size_t first_slot = (std::size_t{2} * blockIdx.x + channel.parity()) * link.size;
  const auto slot = [&](int receiver, int sender) {
    return reinterpret_cast<uint4*>(params.memory_of(receiver) + params.staging.slots +
                                    (first_slot + sender) * params.staging.slot_bytes) +
           std::size_t{threadIdx.y} * rows.row_vectors;
  };

  uint4 partials[kVectors];
  if (has_row) {
    norm.load(
        row, [&](int i, int place) { partials[i] = rows.partial[row * rows.row_vectors + place]; });
    // Each starts with another peer, so that all links are busy.
    for (int step = 0, peer = link.rank; step < link.size; ++step) {
      if (++peer == link.size) peer = 0;
      norm.for_each_vector([&](int i, int place) { slot(peer, link.rank)[place] = partials[i]; });
    }
  }
  if (!channel.close() || !has_row) return;

  norm.for_each_vector([&](int i, int place) {
    Floats sum = {};
#pragma unroll 1
    for (int first = 0; first < link.size; first += kSendersAtOnce) {
      uint4 parts[kSendersAtOnce] = {};
#pragma unroll
      for (int j = 0; j < kSendersAtOnce; ++j) {
        if (first + j < link.size) parts[j] = slot(link.rank, first + j)[place];
      }
#pragma unroll
      for (const uint4& part : parts) add_to(sum, unpack<T>(part));
    }
    partials[i] = pack<T>(sum);
  });
  norm.finish(row, partials);
}

/// A block's rows, as packets that are numbered over the whole matrix. Each row starts a new one.
template <typename T, typename Codec>
class TwoShots {
 public:
  __device__ explicit TwoShots(const ReduceParams& params)
      : params_(params),
        link_(params.link),
        row_packets_(ceil_div(params.rows.row_vectors, kWarpSize)) {
    if constexpr (!std::is_empty_v<Codec>) codec_.is_half = params.has_half_scales;
  }

  __device__ __forceinline__ void scatter() const {
    constexpr int kAtOnce = 4;
    const NormRows& rows = params_.rows;
    const unsigned end = first_packet(blockIdx.x + 1);
    for (unsigned first = first_packet(blockIdx.x) + kAtOnce * warp_in_block(); first < end;
         first += kAtOnce * warps_in_block()) {
      uint4 vectors[kAtOnce] = {};
      std::int64_t row = first / row_packets_;
      int place = first % row_packets_ * kWarpSize + lane();
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < end && place < rows.row_vectors) {
          vectors[i] = rows.partial[row * rows.row_vectors + place];
        }
        place += kWarpSize;
        if (place >= row_packets_ * kWarpSize) {
          place = lane();
          ++row;
        }
      }
      int owner = first % link_.size;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i >= end) break;
        Codec::store(inbox(owner, first + i - owner + link_.rank), lane(), encode(vectors[i]));
        if (++owner == link_.size) owner = 0;
      }
    }
  }

  __device__ __forceinline__ void reduce() const {
    constexpr int kAtOnce = 2;
    constexpr int kSendersAtOnce = 2;
    const int size = link_.size;
    // A rank owns one packet of each run of `size`. These count the runs' first packets.
    const auto first_run = [&](int block) {
      return round_up(first_packet(block) + size - link_.rank, size) - size;
    };
    const int end = first_run(blockIdx.x + 1);
    const int stride = size * warps_in_block();
    for (int run = first_run(blockIdx.x) + size * warp_in_block(); run < end;
         run += kAtOnce * stride) {
      Floats sums[kAtOnce] = {};
#pragma unroll 1
      for (int first = 0; first < size; first += kSendersAtOnce) {
        Code codes[kAtOnce][kSendersAtOnce] = {};
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
#pragma unroll
          for (int j = 0; j < kSendersAtOnce; ++j) {
            if (run + i * stride >= end || first + j >= size) continue;
            codes[i][j] = Codec::load(inbox(link_.rank, run + i * stride + first + j), lane());
          }
        }
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
#pragma unroll
          for (const Code& code : codes[i]) add_to(sums[i], codec_.decode(code));
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (run + i * stride >= end) break;
        const Code code = codec_.encode(sums[i]);
#pragma unroll 1
        for (int step = 0, peer = link_.rank; step < size; ++step) {
          if (++peer == size) peer = 0;
          Codec::store(sum(peer, run + i * stride + link_.rank), lane(), code);
        }
      }
    }
  }

  template <int kVectors>
  __device__ __forceinline__ void normalize() const {
    RowNorm<T, kVectors, BlockTeam> norm(params_.rows, params_.rows.rounds());
    const int end = params_.first_row(blockIdx.x + 1);
    for (int row = params_.first_row(blockIdx.x) + threadIdx.y; row < end; row += blockDim.y) {
      Code codes[kVectors];
      norm.load(row, [&](int i, int place) {
        codes[i] = Codec::load(sum(link_.rank, row * row_packets_ + place / kWarpSize), lane());
      });
      uint4 partials[kVectors];
      norm.for_each_vector([&](int i, int) { partials[i] = decode(codes[i]); });
      norm.finish(row, partials);
      BlockTeam::sync();
    }
  }

 private:
  using Code = typename Codec::Code;
  static constexpr bool kIsExact = std::is_same_v<Codec, PlainCodec<T>>;

  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ int first_packet(int block) const { return params_.first_row(block) * row_packets_; }
  __device__ std::byte* inbox(int rank, std::size_t index) const {
    return params_.memory_of(rank) + params_.staging.inbox + index * kPacketBytes;
  }
  __device__ std::byte* sum(int rank, std::size_t packet) const {
    return params_.memory_of(rank) + params_.staging.sums + packet * kPacketBytes;
  }
  __device__ __forceinline__ Code encode(const uint4& vector) const {
    if constexpr (kIsExact) {
      return vector;
    } else {
      return codec_.encode(unpack<T>(vector));
    }
  }
  __device__ __forceinline__ uint4 decode(const Code& code) const {
    if constexpr (kIsExact) {
      return code;
    } else {
      return pack<T>(codec_.decode(code));
    }
  }

  const ReduceParams& params_;
  const Link& link_;
  int row_packets_;
  Codec codec_;
};

template <typename T, int kVectors, typename Codec>
__global__ void __launch_bounds__(most_threads(kVectors), 1)
    reduce_in_two_shots(const __grid_constant__ ReduceParams params) {
  const TwoShots<T, Codec> shots(params);
  Channel channel(params.link);
  shots.scatter();
  if (!channel.meet()) return;
  shots.reduce();
  if (channel.close()) shots.template normalize<kVectors>();
}

template <typename T, int kVectors>
auto find_two_shots(const Compression& compression) {
  switch (compression.codec) {
    case Codec::kFp8:
      return reduce_in_two_shots<T, kVectors, ScaledCodec<8>>;
    case Codec::kInt6:
      return reduce_in_two_shots<T, kVectors, ScaledCodec<6>>;
    case Codec::kInt4:
      return reduce_in_two_shots<T, kVectors, ScaledCodec<4>>;
    default:
      return compression.codec == Codec::kPlain && compression.casts_to_float16
                 ? reduce_in_two_shots<T, kVectors, PlainCodec<T, __half>>
                 : reduce_in_two_shots<T, kVectors, PlainCodec<T>>;
  }
}

template <typename T, int kVectors>
void launch_shots(const PeerLauncher& launcher, const ReduceParams& params,
                  const Compression& compression) {
  const int rows = params.row_count;
  const int channels = launcher.channels();
  Grid grid = {.threads = params.rows.threads()};
  const int most_teams = std::min<int>(most_threads(kVectors) / grid.threads, BlockTeam::kMost);
  const std::size_t sent = sizeof(uint4) * params.rows.row_vectors * rows * (params.link.size - 1);
  if (compression.codec == Codec::kOff && rows <= channels * most_teams &&
      sent <= kMostOneShotBytes) {
    grid.teams = ceil_div(rows, channels);
    grid.blocks = ceil_div(rows, grid.teams);
    return launcher.launch(reduce_in_one_shot<T, kVectors>, grid, params);
  }
  grid.teams = most_teams;
  grid.blocks = std::min(rows, channels);
  launcher.launch(find_two_shots<T, kVectors>(compression), grid, params);
}

}  // namespace

void launch_all_reduce(const PeerLauncher& launcher, const Staging& staging,
                       const AddNormArgs& args, const Compression& compression) {
  const Matrix& output = args.output.memory();
  const ReduceParams params = {launcher.link(), staging, NormRows(args),
                               static_cast<int>(output.rows),
                               output.type == DType::kFloat16 || compression.casts_to_float16};
  with_element(output.type, [&]<typename T>() {
    const auto launch =
        params.rows.is_narrow() ? launch_shots<T, kNarrowVectors> : launch_shots<T, kWideVectors>;
    launch(launcher, params, compression);
  });
}

}  // namespace sailfin::cuda
