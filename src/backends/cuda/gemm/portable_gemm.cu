// Products with 16-bit inputs on mma.sync, for GPUs without wgmma. As there, the
// weight is the 16-row operand. A block copies one stage while it multiplies the other:
//
//   stage:  [record] x strips of the tile x slices, then [tokens x 128 columns] x slices
//
// Few tokens leave few tiles, so their warps divide the columns too, in slices. That
// changes the order of a sum, so deterministic products have lower tiles instead.

#include "backends/cuda/gemm/epilogue.cuh"
#include "backends/cuda/gemm/portable_gemm.h"
#include "backends/cuda/gemm/unpack.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kWidestTokens = 64;
constexpr int kChunkVectors = kChunkColumns / kVectorSize;

template <int kTileTokens, bool kIsSliced = true>
struct Tile {
  static constexpr int kTokens = kTileTokens;
  static constexpr int kSlices = kIsSliced ? kWidestTokens / kTokens : 1;
  static constexpr int kStrips = kTokens / 8;
  static constexpr int kStageRecords = kStrips * kSlices;
  static constexpr int kStageTokens = kTokens * kSlices;
  /// Two strips share each load of the input, where there is most to load.
  static constexpr int kWarpStrips = kTokens == kWidestTokens ? 2 : 1;
  static constexpr int kSliceWarps = kStrips / kWarpStrips;
  static constexpr int kThreads = kSlices * kSliceWarps * kWarpSize;
};

/// A record of a 16-bit weight is laid out as the input is.
constexpr int record_bytes(const Product& product) {
  return product.operands == Operands::kMixed ? product.layout.record_bytes()
                                              : kStripRows * kChunkColumns * 2;
}

template <typename Tile>
constexpr int stage_bytes(const Product& product) {
  return Tile::kStageRecords * record_bytes(product) + Tile::kStageTokens * kChunkColumns * 2;
}

/// Where a vector of a row lies in its part of a stage, swizzled against bank conflicts.
__device__ __forceinline__ int vector_offset(int row, int vector) {
  return (row * kChunkVectors + (vector ^ row % 8)) * 16;
}

/// In place of an Unpacker, for a 16-bit weight.
struct PlainReader {
  static __device__ __forceinline__ void unpack(const MixedLayout& /*layout*/, SharedAddress record,
                                                int step, std::uint32_t (&fragment)[4]) {
    const int lane = threadIdx.x % kWarpSize;
    load_matrices(fragment, record + vector_offset(lane % 16, 2 * step + lane / 16));
  }
};

/// Starts to copy a thread's vector of a chunk of `row`. Columns past the last become zeros.
__device__ __forceinline__ void copy_vector(SharedAddress rows, int place, const void* matrix,
                                            std::int64_t row, int columns, int chunk) {
  const int vector = threadIdx.x % kChunkVectors;
  const int column = chunk * kChunkColumns + vector * kVectorSize;
  const bool is_real = column < columns;
  copy_async(rows + vector_offset(place, vector),
             static_cast<const std::uint16_t*>(matrix) + row * columns + (is_real ? column : 0),
             is_real);
}

template <typename T, typename Tile>
class BlockProduct {
 public:
  __device__ BlockProduct(const Product& product, const TileCorner& corner, SharedAddress stages)
      : product_(product),
        corner_(corner),
        stages_(stages),
        chunks_(ceil_div(product.weight.columns, kChunkColumns)),
        record_bytes_(record_bytes(product)) {}

  __device__ __forceinline__ void run() const {
    Sums sums = {};
    copy_weights(0);
    wait_for_predecessor();
    copy_inputs(0);
    const auto multiply_all = [&](const auto& unpacker) {
#pragma unroll 1
      for (int chunk = 0; chunk < chunks_; chunk += Tile::kSlices) {
        wait_for_copies<0>();
        __syncthreads();
        if (chunk + Tile::kSlices < chunks_) {
          copy_weights(chunk + Tile::kSlices);
          copy_inputs(chunk + Tile::kSlices);
        }
        if (chunk + slice() < chunks_) multiply(unpacker, chunk, sums);
      }
    };
    if (is_mixed()) {
      with_unpacker<T, false>(product_.layout, multiply_all);
    } else {
      multiply_all(PlainReader());
    }
    if constexpr (Tile::kSlices > 1) {
      Slices{Tile::kSlices, Tile::kSliceWarps * kWarpSize, 0}.add_up(sums[0], stages_);
    }
    if (slice() == 0) store(sums);
  }

 private:
  using Sums = float[Tile::kWarpStrips][Tile::kTokens / 2];

  __device__ bool is_mixed() const { return product_.operands == Operands::kMixed; }
  static __device__ int slice() {
    return Tile::kSlices == 1 ? 0 : uniform_warp_index() / Tile::kSliceWarps;
  }
  static __device__ int own_strip() {
    return threadIdx.x / kWarpSize % Tile::kSliceWarps * Tile::kWarpStrips;
  }
  __device__ SharedAddress weights(int chunk) const {
    return stages_ + chunk / Tile::kSlices % 2 * stage_bytes<Tile>(product_);
  }
  __device__ SharedAddress inputs(int chunk) const {
    return weights(chunk) + Tile::kStageRecords * record_bytes_;
  }

  /// Each slice copies its own chunk.
  __device__ __forceinline__ void copy_weights(int first_chunk) const {
    constexpr int kSliceThreads = Tile::kSliceWarps * kWarpSize;
    const int chunk = first_chunk + slice();
    if (chunk >= chunks_) return;
    const int thread = threadIdx.x % kSliceThreads;
    const int rows = min(Tile::kStrips * kStripRows, product_.output.rows - corner_.row);
    const std::byte* source = weight_of(product_, corner_);
    const SharedAddress target = weights(chunk) + slice() * Tile::kStrips * record_bytes_;
    if (!is_mixed()) {
#pragma unroll 1
      for (int row = thread / kChunkVectors; row < rows; row += kSliceThreads / kChunkVectors) {
        copy_vector(target, row, source, corner_.row + row, product_.weight.columns, chunk);
      }
      return;
    }
    source += product_.layout.record_offset(chunk, corner_.row / kStripRows);
    const int bytes = ceil_div(rows, kStripRows) * record_bytes_;
#pragma unroll 1
    for (int offset = thread * 16; offset < bytes; offset += kSliceThreads * 16) {
      copy_async(target + offset, source + offset, true);
    }
  }

  /// Tokens past the last stay as they are, since their sums are dropped.
  __device__ __forceinline__ void copy_inputs(int first_chunk) const {
    const std::int32_t* sources = product_.grouping.sources;
#pragma unroll
    for (int first = 0; first < Tile::kStageTokens; first += Tile::kThreads / kChunkVectors) {
      const int place = first + threadIdx.x / kChunkVectors;
      const int token = corner_.token + place % Tile::kTokens;
      if (token >= corner_.end_token) continue;
      copy_vector(inputs(first_chunk), place, product_.input.data,
                  sources == nullptr ? token : sources[token], product_.input.columns,
                  first_chunk + place / Tile::kTokens);
    }
    commit_copies();
  }

  template <typename Unpacker>
  __device__ __forceinline__ void multiply(const Unpacker& /*kind*/, int first_chunk,
                                           Sums& sums) const {
    const int lane = threadIdx.x % kWarpSize;
    const SharedAddress record =
        weights(first_chunk) + (slice() * Tile::kStrips + own_strip()) * record_bytes_;
    Unpacker unpackers[Tile::kWarpStrips];
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
      std::uint32_t fragments[Tile::kWarpStrips][4];
#pragma unroll
      for (int strip = 0; strip < Tile::kWarpStrips; ++strip) {
        unpackers[strip].unpack(product_.layout, record + strip * record_bytes_, step,
                                fragments[strip]);
      }
#pragma unroll
      for (int first = 0; first < Tile::kTokens; first += 16) {
        const int token = slice() * Tile::kTokens + first + lane / 16 * 8 + lane % 8;
        std::uint32_t operand[4];
        load_matrices(operand, inputs(first_chunk) + vector_offset(token, 2 * step + lane / 8 % 2));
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
      const int row = corner_.row + (own_strip() + strip) * kStripRows;
      const Epilogue<T> epilogue(output, row, output.rows, corner_);
      if (is_mixed())
        scale_rows(sums[strip], load_row_scales(scales_of(product_, corner_), row, output.rows));
#pragma unroll
      for (int i = 0; i < Tile::kTokens / 2; i += 4) epilogue.store_octet(i / 4, &sums[strip][i]);
    }
  }

  const Product& product_;
  TileCorner corner_;
  SharedAddress stages_;
  int chunks_;
  int record_bytes_;
};

/// Neighbouring blocks share their rows of the weight, which so come from memory once.
template <typename T, typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kSlices == 1 ? 3 : 2)
    portable_gemm(const __grid_constant__ Product product) {
  extern __shared__ __align__(128) std::byte gemm_stages[];
  const Grouping& grouping = product.grouping;
  if (grouping.segments != nullptr) {
    wait_for_predecessor();
    if (blockIdx.x >= *grouping.segment_count) return;
  }
  const TileCorner corner =
      corner_of(product, blockIdx.y * Tile::kStrips * kStripRows, blockIdx.x, Tile::kTokens);
  BlockProduct<T, Tile>(product, corner, shared_address(gemm_stages)).run();
}

template <typename Tile>
std::int64_t row_tiles(std::int64_t rows) {
  return ceil_div(rows, Tile::kStrips * kStripRows);
}

template <typename Tile>
void launch_tiles(const Queue& queue, const Product& product, unsigned token_tiles) {
  const Grid grid = {.blocks = token_tiles,
                     .threads = Tile::kThreads,
                     .shared_bytes = 2U * stage_bytes<Tile>(product),
                     .layers = static_cast<unsigned>(row_tiles<Tile>(product.output.rows))};
  with_element(product.type,
               [&]<typename T>() { launch(queue, portable_gemm<T, Tile>, grid, product); });
}

}  // namespace

void launch_portable_gemm(const Queue& queue, const Product& product, int tile_tokens,
                          int token_tiles) {
  auto launcher = tile_tokens == 64   ? launch_tiles<Tile<64>>
                  : tile_tokens == 32 ? launch_tiles<Tile<32>>
                                      : launch_tiles<Tile<16>>;
  if (queue.tuning->is_deterministic()) {
    // Only a grouped product has tiles of 32 here, and its segments need not fill them.
    launcher = tile_tokens > 16 ? launch_tiles<Tile<64>> : launch_tiles<Tile<16, false>>;
  }
  launcher(queue, product, token_tiles);
}

int portable_tile_tokens(const Queue& queue, const GemmShape& shape) {
  const int multiprocessors = queue.gpu.multiprocessors;
  const std::int64_t wide = row_tiles<Tile<64>>(shape.rows) * ceil_div(shape.tokens, 64);
  if (shape.tokens > 32 && wide >= multiprocessors) return 64;
  if (queue.tuning->is_deterministic()) return 16;
  const std::int64_t middle = row_tiles<Tile<32>>(shape.rows) * ceil_div(shape.tokens, 32);
  return shape.tokens > 16 && middle >= multiprocessors / 2 ? 32 : 16;
}

}  // namespace sailfin::cuda
