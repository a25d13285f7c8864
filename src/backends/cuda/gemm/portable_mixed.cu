// Products of packed weights and 16-bit inputs on mma.sync, for GPUs without wgmma. As there, the
// weight is the 16-row operand. A block copies one stage while it multiplies the other:
//
//   stage:  [record] x strips of the tile x slices, then [tokens x 128 columns] x slices
//
// Few tokens leave few tiles, so their warps divide the columns too, in slices.

#include "backends/cuda/gemm/epilogue.cuh"
#include "backends/cuda/gemm/unpack.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kStageRecords = 8;
/// Tokens times slices.
constexpr int kStageTokens = 64;
constexpr int kChunkVectors = kChunkColumns / kVectorSize;

template <int kTileTokens>
struct Tile {
  static constexpr int kTokens = kTileTokens;
  static constexpr int kSlices = kStageTokens / kTokens;
  static constexpr int kStrips = kStageRecords / kSlices;
  /// Two strips share each load of the input, where there is most to load.
  static constexpr int kWarpStrips = kSlices == 1 ? 2 : 1;
  static constexpr int kSliceWarps = kStrips / kWarpStrips;
  static constexpr int kThreads = kSlices * kSliceWarps * kWarpSize;
};

constexpr int stage_bytes(const MixedLayout& layout) {
  return kStageRecords * layout.record_bytes() + kStageTokens * kChunkColumns * 2;
}

/// Where a vector of the input lies in its part of a stage, swizzled against bank conflicts.
__device__ __forceinline__ int input_offset(int token, int vector) {
  return (token * kChunkVectors + (vector ^ token % 8)) * 16;
}

template <typename T, typename Tile>
class BlockProduct {
 public:
  __device__ BlockProduct(const Product& product, SharedAddress stages)
      : product_(product),
        layout_(product.layout),
        stages_(stages),
        // Neighbours share a strip of the weight, which so comes from memory once.
        token_tiles_(ceil_div(product.output.tokens, Tile::kTokens)),
        first_strip_(blockIdx.x / token_tiles_ * Tile::kStrips),
        first_token_(blockIdx.x % token_tiles_ * Tile::kTokens) {}

  __device__ __forceinline__ void run() const {
    Sums sums = {};
    copy_weights(0);
    wait_for_predecessor();
    copy_inputs(0);
    with_unpacker<T, false>(layout_, [&](const auto& unpacker) {
#pragma unroll 1
      for (int chunk = 0; chunk < layout_.chunks; chunk += Tile::kSlices) {
        wait_for_copies<0>();
        __syncthreads();
        if (chunk + Tile::kSlices < layout_.chunks) {
          copy_weights(chunk + Tile::kSlices);
          copy_inputs(chunk + Tile::kSlices);
        }
        if (chunk + slice() < layout_.chunks) multiply(unpacker, chunk, sums);
      }
    });
    if constexpr (Tile::kSlices > 1) {
      Slices{Tile::kSlices, Tile::kSliceWarps * kWarpSize, 0}.add_up(sums[0], stages_);
    }
    if (slice() == 0) store(sums);
  }

 private:
  using Sums = float[Tile::kWarpStrips][Tile::kTokens / 2];

  static __device__ int slice() {
    return Tile::kSlices == 1 ? 0 : uniform_warp_index() / Tile::kSliceWarps;
  }
  static __device__ int own_strip() {
    return threadIdx.x / kWarpSize % Tile::kSliceWarps * Tile::kWarpStrips;
  }
  __device__ SharedAddress weights(int chunk) const {
    return stages_ + chunk / Tile::kSlices % 2 * stage_bytes(layout_);
  }
  __device__ SharedAddress inputs(int chunk) const {
    return weights(chunk) + kStageRecords * layout_.record_bytes();
  }

  /// Each slice copies its own chunk.
  __device__ __forceinline__ void copy_weights(int first_chunk) const {
    constexpr int kSliceThreads = Tile::kSliceWarps * kWarpSize;
    const int chunk = first_chunk + slice();
    if (chunk >= layout_.chunks) return;
    const int bytes = min(Tile::kStrips, layout_.strips - first_strip_) * layout_.record_bytes();
    const std::byte* source = static_cast<const std::byte*>(product_.weight.data) +
                              layout_.record_offset(chunk, first_strip_);
    const SharedAddress target = weights(chunk) + slice() * Tile::kStrips * layout_.record_bytes();
#pragma unroll 1
    for (int offset = threadIdx.x % kSliceThreads * 16; offset < bytes;
         offset += kSliceThreads * 16) {
      copy_async(target + offset, source + offset, true);
    }
  }

  /// Tokens past the last stay as they are, since their sums are dropped.
  __device__ __forceinline__ void copy_inputs(int first_chunk) const {
    const Matrix& input = product_.input;
    const int vector = threadIdx.x % kChunkVectors;
#pragma unroll
    for (int first = 0; first < kStageTokens; first += Tile::kThreads / kChunkVectors) {
      const int place = first + threadIdx.x / kChunkVectors;
      const int token = first_token_ + place % Tile::kTokens;
      const int column =
          (first_chunk + place / Tile::kTokens) * kChunkColumns + vector * kVectorSize;
      if (token >= input.rows) continue;
      const bool is_real = column < input.columns;
      copy_async(inputs(first_chunk) + input_offset(place, vector),
                 static_cast<const T*>(input.data) + token * input.columns + (is_real ? column : 0),
                 is_real);
    }
    commit_copies();
  }

  template <typename Unpacker>
  __device__ __forceinline__ void multiply(const Unpacker& /*kind*/, int first_chunk,
                                           Sums& sums) const {
    const int lane = threadIdx.x % kWarpSize;
    const SharedAddress record =
        weights(first_chunk) + (slice() * Tile::kStrips + own_strip()) * layout_.record_bytes();
    Unpacker unpackers[Tile::kWarpStrips];
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
      std::uint32_t fragments[Tile::kWarpStrips][4];
#pragma unroll
      for (int strip = 0; strip < Tile::kWarpStrips; ++strip) {
        unpackers[strip].unpack(layout_, record + strip * layout_.record_bytes(), step,
                                fragments[strip]);
      }
#pragma unroll
      for (int first = 0; first < Tile::kTokens; first += 16) {
        const int token = slice() * Tile::kTokens + first + lane / 16 * 8 + lane % 8;
        std::uint32_t operand[4];
        load_matrices(operand, inputs(first_chunk) + input_offset(token, 2 * step + lane / 8 % 2));
#pragma unroll
        for (int strip = 0; strip < Tile::kWarpStrips; ++strip) {
          mma<T>(&sums[strip][first / 2], fragments[strip], operand[0], operand[1]);
          mma<T>(&sums[strip][first / 2 + 4], fragments[strip], operand[2], operand[3]);
        }
      }
    }
  }

  __device__ __forceinline__ void store(Sums& sums) const {
    const GemmOutput& output = product_.output;
#pragma unroll
    for (int strip = 0; strip < Tile::kWarpStrips; ++strip) {
      const int row = (first_strip_ + own_strip() + strip) * kStripRows;
      const Epilogue<T> epilogue(output, row, output.rows, first_token_);
      scale_rows(sums[strip], load_row_scales(product_.weight_scales, row, output.rows));
#pragma unroll
      for (int i = 0; i < Tile::kTokens / 2; i += 4) epilogue.store_octet(i / 4, &sums[strip][i]);
    }
  }

  const Product& product_;
  const MixedLayout& layout_;
  SharedAddress stages_;
  int token_tiles_;
  int first_strip_;
  int first_token_;
};

template <typename T, typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, 3)
    portable_mixed(const __grid_constant__ Product product) {
  extern __shared__ __align__(128) std::byte mixed_stages[];
  BlockProduct<T, Tile>(product, shared_address(mixed_stages)).run();
}

template <typename Tile>
std::int64_t count_tiles(const Product& product) {
  return ceil_div(product.layout.strips, Tile::kStrips) *
         ceil_div(product.input.rows, Tile::kTokens);
}

template <typename Tile>
void launch_tiles(const Queue& queue, const Product& product) {
  const Grid grid = {static_cast<unsigned>(count_tiles<Tile>(product)), Tile::kThreads,
                     2U * stage_bytes(product.layout)};
  with_element(product.type,
               [&]<typename T>() { launch(queue, portable_mixed<T, Tile>, grid, product); });
}

}  // namespace

void launch_portable_gemm(const Queue& queue, const Product& product) {
  const std::int64_t tokens = product.input.rows;
  const int wanted = queue.gpu.multiprocessors;
  if (tokens > 32 && count_tiles<Tile<64>>(product) >= wanted) {
    launch_tiles<Tile<64>>(queue, product);
  } else if (tokens > 16 && count_tiles<Tile<32>>(product) >= wanted / 2) {
    launch_tiles<Tile<32>>(queue, product);
  } else {
    launch_tiles<Tile<16>>(queue, product);
  }
}

}  // namespace sailfin::cuda
