// sums += input * A^T * B^T, and then the gate if there is one. Both products are mma.sync with a
// tile's rows as its 8 columns. A warp loads its operands straight into registers: without shared
// memory, a block fits on an SM beside one of the GEMM's.
//
//   shrink: a warp takes a tile, one factor of one slice, and a split of the columns ---> partials
//   expand: a warp adds up the splits, and takes a strip of the tile's outputs       ---> sums
//
// In a small step one kernel does both while the GEMM still runs, and waits for it only to add:
//
//   GEMM    | . . . . . . . . . . . . . . . . . . . |
//   terms         | shrink | all blocks meet | expand   | add |
//
// The terms of an MMA may come in any order, so a lane takes whichever are adjacent in memory.

#include "backends/cuda/gemm/gating.cuh"
#include "backends/cuda/lora/lora_terms.h"
#include "backends/cuda/ptx/ampere.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/global_memory.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kOctet = 8;
/// What the lanes of a warp load of one row of A, and of B, with a vector each.
constexpr int kStepColumns = 4 * kVectorSize;
constexpr int kUnitColumns = 8 * kVectorSize;
constexpr int kSumThreads = 256;
constexpr std::size_t kSectorBytes = 32;
/// The values after a site, which are the next one's A, that L2 gets too.
constexpr int kValuesAhead = 128 * 1024;
static_assert(kSliceRank == 16, "a slice is the rows of one MMA, and the depth of the other");
static_assert(kLoraBandAlignment % kVectorSize == 0, "no vector may straddle two bands");

struct TermParams : LoraTerms {
  bool shrinks;
  bool expands;
  /// Whether the input may be read before the wait.
  bool finds_input;
  /// Whether L2 adds to the sums, which spares a load.
  bool adds_in_memory;
};

// As in an MMA's fragments.
__device__ __forceinline__ int quad() { return threadIdx.x % kWarpSize / 4; }
__device__ __forceinline__ int in_quad() { return threadIdx.x % 4; }

/// Past L1, which may hold what the memory had before a kernel that this one has not waited for.
template <typename Vector>
__device__ __forceinline__ Vector load_if(bool condition, const void* source) {
  return condition ? __ldcg(static_cast<const Vector*>(source)) : Vector();
}

__device__ __forceinline__ std::int64_t split_floats(const LoraTerms& terms) {
  return terms.input.rows * terms.slots.slices * terms.site.factors * kSliceRank;
}

/// In the order of the splits, however many loads are under way at once.
template <int kAtOnce>
__device__ __forceinline__ float4 add_splits(const LoraTerms& terms, const float* first) {
  float4 total = {};
#pragma unroll 1
  for (int split = 0; split < terms.launch.splits; split += kAtOnce) {
    float4 parts[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i, first += split_floats(terms)) {
      parts[i] = load_if<float4>(split + i < terms.launch.splits, first);
    }
#pragma unroll
    for (const float4& part : parts) {
      total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
    }
  }
  return total;
}

/// The outputs that a warp expands.
struct Strip {
  int band;
  /// This lane's first, within the band.
  int first;
};

__device__ __forceinline__ Strip find_strip(const LoraSite& site, int index, int columns) {
  int band = 0;
  for (; index >= ceil_div(site.bands[band].rows, columns); ++band) {
    index -= ceil_div(site.bands[band].rows, columns);
  }
  return {band, index * columns + quad() * kVectorSize};
}

/// One warp's view of a tile of kOctets * 8 rows.
template <typename T, int kOctets>
class Tile {
 public:
  __device__ Tile(const TermParams& params, int index)
      : params_(params),
        rows_(params.plan.rows + std::ptrdiff_t{index} * kOctets * kOctet),
        lora_(params.plan.tiles[index]),
        slices_((lora_.kinds & params.site.kind) != 0 ? lora_.slices : 0),
        first_rows_{rows_[quad()], rows_[result_place(0)], rows_[result_place(1)]} {}

  __device__ void shrink(int slice, int factor, int split) const {
    if (slice >= slices_) return;
    constexpr int kSteps = kLoraRunColumns / kStepColumns / (kIsNarrow ? 1 : 2);
    const std::int64_t columns = params_.input.columns;
    const T* const a =
        values_of(slice) + params_.site.offset + (factor * kSliceRank + quad()) * columns;
    const int end = min((split + 1) * params_.launch.depth, static_cast<int>(columns));
    float sums[kOctets][4] = {};
#pragma unroll 1
    for (int first = split * params_.launch.depth; first < end; first += kSteps * kStepColumns) {
      uint4 low[kSteps];
      uint4 high[kSteps];
      uint4 inputs[kSteps][kOctets];
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int column = first + step * kStepColumns + in_quad() * kVectorSize;
        low[step] = load_if<uint4>(column < end, a + column);
        high[step] = load_if<uint4>(column < end, a + kSliceRank / 2 * columns + column);
#pragma unroll
        for (int octet = 0; octet < kOctets; ++octet) {
          const int row = operand_row(octet);
          inputs[step][octet] =
              load_if<uint4>(column < end && row != kNoRow, vector_at(params_.input, row, column));
        }
      }
      // Keeps every load ahead of the first product.
      if constexpr (kIsNarrow) __syncwarp();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
#pragma unroll
        for (int octet = 0; octet < kOctets; ++octet) {
          const uint4& x = inputs[step][octet];
          mma<T>(sums[octet], {low[step].x, high[step].x, low[step].y, high[step].y}, x.x, x.y);
          mma<T>(sums[octet], {low[step].z, high[step].z, low[step].w, high[step].w}, x.z, x.w);
        }
      }
    }
#pragma unroll
    for (int own = 0; own < kOwnRows; ++own) {
      if (result_row(own) == kNoRow) continue;
      float* const target =
          partials_of(result_row(own), slice, factor) + split * split_floats(params_) + quad();
      target[0] = sums[own / 2][own % 2];
      target[kSliceRank / 2] = sums[own / 2][2 + own % 2];
    }
  }

  /// Has L2 fetch this block's share of B. For one warp.
  __device__ void prefetch() const {
    constexpr std::int64_t kLineValues = kLineBytes / sizeof(T);
    const std::int64_t end = min(params_.site.end + kValuesAhead, params_.slots.slice_values);
    const int thread = threadIdx.x % kWarpSize * gridDim.x + blockIdx.x;
    for (int slice = 0; slice < slices_; ++slice) {
#pragma unroll 1
      for (std::int64_t value = params_.site.bands[0].offset + thread * kLineValues; value < end;
           value += kLineValues * gridDim.x * kWarpSize) {
        prefetch_line_to_l2(values_of(slice) + value);
      }
    }
  }

  __device__ void expand(const Strip& strip) const {
    if (slices_ == 0) return;
    const LoraBand& band = params_.site.bands[strip.band];
    const int first = strip.first;
    const Vectors terms = terms_of(band, first);
    wait_for_predecessor();
    const auto sum_at = [&](int row, int column) {
      return vector_at(params_.sums, row, band.first_row + column);
    };
    if (params_.adds_in_memory) {
      return for_own(band, first, [&](int i, bool is_real, int row, int column) {
        if (is_real) add_vector<T>(sum_at(row, column), terms.at[i]);
      });
    }
    Vectors sums;
    for_own(band, first, [&](int i, bool is_real, int row, int column) {
      sums.at[i] = load_if<uint4>(is_real, sum_at(row, column));
    });
    for_own(band, first, [&](int i, bool is_real, int row, int column) {
      if (is_real) *sum_at(row, column) = pack<T>(added(sums.at[i], terms.at[i]));
    });
  }

  /// Vectors of the sums alternate between gate and up.
  __device__ void expand_gated(const Strip& strip) const {
    const LoraBand& band = params_.site.bands[0];
    const int first = strip.first;
    if constexpr (!kIsNarrow) {
      for_own(band, first, [&](int /*i*/, bool is_real, int row, int column) {
        if (is_real && quad() % 4 == 0)
          prefetch_line_to_l2(vector_at(params_.sums, row, 2 * column));
      });
    }
    const Vectors gate_terms = terms_of(band, first);
    const Vectors up_terms = terms_of(params_.site.bands[1], first);
    wait_for_predecessor();
    Vectors gates;
    Vectors ups;
    for_own(band, first, [&](int i, bool is_real, int row, int column) {
      gates.at[i] = load_if<uint4>(is_real, vector_at(params_.sums, row, 2 * column));
      ups.at[i] = load_if<uint4>(is_real, vector_at(params_.sums, row, 2 * column) + 1);
    });
    for_own(band, first, [&](int i, bool is_real, int row, int column) {
      if (kIsNarrow && !is_real) return;
      Floats values = added(gates.at[i], gate_terms.at[i]);
      const Floats up = added(ups.at[i], up_terms.at[i]);
#pragma unroll
      for (int j = 0; j < kVectorSize; ++j) {
        values.at[j] = swiglu(params_.gating, values.at[j], up.at[j]);
      }
      if (is_real) *vector_at(params_.output, row, column) = pack<T>(values);
    });
  }

 private:
  static constexpr bool kIsNarrow = kOctets * kOctet == kNarrowLoraTile;
  static constexpr int kStripColumns = lora_strip_columns(kOctets * kOctet);
  static constexpr int kUnits = kStripColumns / kUnitColumns;
  static constexpr int kOwnRows = 2 * kOctets;

  /// A lane's part of a strip: [unit][own row].
  struct Vectors {
    uint4 at[kUnits * kOwnRows];
  };

  // The rows that a lane brings to an MMA, and those of which it gets results.
  __device__ int operand_row(int octet) const {
    return kIsNarrow ? first_rows_[0] : __ldg(&rows_[octet * kOctet + quad()]);
  }
  static __device__ int result_place(int own) { return own / 2 * kOctet + 2 * in_quad() + own % 2; }
  __device__ int result_row(int own) const {
    return kIsNarrow ? first_rows_[1 + own % 2] : __ldg(&rows_[result_place(own)]);
  }

  __device__ const T* values_of(int slice) const {
    const LoraSlots& slots = params_.slots;
    return static_cast<const T*>(slots.values) +
           (lora_.slot * slots.slices + slice) * slots.slice_values;
  }
  __device__ float* partials_of(std::int64_t row, int slice, int factor) const {
    return params_.partials +
           ((row * params_.slots.slices + slice) * params_.site.factors + factor) * kSliceRank;
  }
  static __device__ uint4* vector_at(const Matrix& matrix, int row, int column) {
    return reinterpret_cast<uint4*>(static_cast<T*>(matrix.data) + row * matrix.columns + column);
  }
  static __device__ Floats added(const uint4& sums, const uint4& terms) {
    Floats values = unpack<T>(sums);
    const Floats others = unpack<T>(terms);
#pragma unroll
    for (int i = 0; i < kVectorSize; ++i) values.at[i] += others.at[i];
    return values;
  }

  /// Calls visit(index in Vectors, whether it exists, row, column of the band).
  template <typename Visit>
  __device__ __forceinline__ void for_own(const LoraBand& band, int first,
                                          const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kUnits * kOwnRows; ++i) {
      const int row = result_row(i % kOwnRows);
      const int column = first + i / kOwnRows * kUnitColumns;
      visit(i, row != kNoRow && column < band.rows, row, column);
    }
  }

  /// Four ranks of a row. The splits of wide tiles have been added up.
  __device__ __forceinline__ uint2 shrunk_of(int row, int slice, int factor) const {
    if (row == kNoRow) return {};
    const float* const first = partials_of(row, slice, factor) + 4 * in_quad();
    const float4 four =
        kIsNarrow ? add_splits<16>(params_, first) : *reinterpret_cast<const float4*>(first);
    return {pack<T>(four.x, four.y), pack<T>(four.z, four.w)};
  }

  /// Each of four MMAs takes two of a vector's columns, as its rows r and r + 8.
  __device__ __forceinline__ Vectors terms_of(const LoraBand& band, int first) const {
    constexpr unsigned kLowHalves = 0x5410;
    constexpr unsigned kHighHalves = 0x7632;
    float sums[kUnits][kOctets][4][4] = {};
#pragma unroll 1
    for (int slice = 0; slice < slices_; ++slice) {
#pragma unroll 1
      for (int factor = 0; factor < band.factors; ++factor) {
        const T* const b = values_of(slice) + band.offset +
                           (factor * kSliceRank + 4 * in_quad()) * band.rows + first;
        uint4 ranks[kUnits][4];
#pragma unroll
        for (int i = 0; i < kUnits * 4; ++i) {
          const int column = i / 4 * kUnitColumns;
          ranks[i / 4][i % 4] =
              load_if<uint4>(first + column < band.rows, b + i % 4 * band.rows + column);
        }
        uint2 shrunk[kOctets];
#pragma unroll
        for (int octet = 0; octet < kOctets; ++octet) {
          shrunk[octet] = shrunk_of(operand_row(octet), slice, band.first_factor + factor);
        }
#pragma unroll
        for (int i = 0; i < kUnits * 4; ++i) {
          const auto word = [&](int rank) {
            const uint4& vector = ranks[i / 4][rank];
            return i % 4 < 2 ? (i % 2 == 0 ? vector.x : vector.y)
                             : (i % 2 == 0 ? vector.z : vector.w);
          };
          const std::uint32_t fragment[4] = {__byte_perm(word(0), word(1), kLowHalves),
                                             __byte_perm(word(0), word(1), kHighHalves),
                                             __byte_perm(word(2), word(3), kLowHalves),
                                             __byte_perm(word(2), word(3), kHighHalves)};
#pragma unroll
          for (int octet = 0; octet < kOctets; ++octet) {
            mma<T>(sums[i / 4][octet][i % 4], fragment, shrunk[octet].x, shrunk[octet].y);
          }
        }
      }
    }
    Vectors terms;
#pragma unroll
    for (int i = 0; i < kUnits * kOwnRows; ++i) {
      const auto pair = [&](int index) {
        const float* const four = sums[i / kOwnRows][i % kOwnRows / 2][index];
        return pack<T>(four[i % 2], four[2 + i % 2]);
      };
      terms.at[i] = {pair(0), pair(1), pair(2), pair(3)};
    }
    return terms;
  }

  const TermParams& params_;
  const std::int32_t* rows_;
  RowLora lora_;
  /// Zero if the adapter does not have this site.
  int slices_;
  /// Of a narrow tile: this lane's operand row, and its two result rows.
  int first_rows_[3];
};

/// Returns when all blocks have come, and this one sees what they wrote.
__device__ __forceinline__ void meet_all_blocks(int* counters) {
  const int blocks = gridDim.x;
  __syncthreads();
  if (threadIdx.x == 0 && count_arrival(counters) + 1 < blocks) {
    while (load_acquired(counters) < blocks) {
    }
  }
  __syncthreads();
  // The last to leave clears up. A block's first warp is the likeliest to be idle now.
  if (threadIdx.x == 0 && atomicAdd(counters + 1, 1) + 1 == blocks) {
    counters[0] = counters[1] = 0;
  }
}

/// So that one trip to L2 serves all the loads that follow each other through a small plan.
__device__ __forceinline__ void prefetch_plan(const LoraPlan& plan) {
  const auto* const first = reinterpret_cast<const std::byte*>(plan.counts);
  const auto* const last =
      reinterpret_cast<const std::byte*>(&plan.rows[plan.most_tiles * plan.tile_rows - 1]);
  const std::byte* const own = first + threadIdx.x % kWarpSize * kSectorBytes;
  prefetch_to_l1(own < last ? own : last);
}

/// The bounds only set the registers, which ptxas would otherwise save by making loads take turns.
/// A narrow block takes under 224, and so fits beside that of a GEMM for up to 32 tokens.
template <typename T, int kOctets, bool kIsGated>
__global__ void __launch_bounds__((kOctets == 1 ? 2 : 3) * kLoraWarps * kWarpSize, 1)
    lora_terms(const __grid_constant__ TermParams params) {
  using OwnTile = Tile<T, kOctets>;
  if (kOctets == 1) prefetch_plan(params.plan);
  const LoraCounts counts = *params.plan.counts;
  if (!params.finds_input) wait_for_predecessor();
  release_successor();

  // Few items should spread over the SMs, and many should share their tile within a block.
  const auto first_item_of = [](int warp) -> int {
    return kOctets == 1 ? warp * gridDim.x + blockIdx.x : blockIdx.x * kLoraWarps + warp;
  };
  const int warps = gridDim.x * kLoraWarps;
  // With few items, the first warp shrinks while the second prefetches and the last gets ready.
  const int warp = threadIdx.x / kWarpSize;
  if (params.shrinks) {
    // Signed divisions take longer.
    const unsigned factors = params.site.factors;
    const unsigned splits = params.launch.splits;
    const unsigned tile_items = counts.slices * factors * splits;
#pragma unroll 1
    for (unsigned item = first_item_of(warp); item < counts.adapted_tiles * tile_items;
         item += warps) {
      const unsigned own = item % tile_items;
      OwnTile(params, item / tile_items)
          .shrink(own / (factors * splits), own % factors, own / factors % splits);
    }
  }
  const bool is_fused = kOctets == 1 && params.shrinks && params.expands;
  if (is_fused) {
#pragma unroll 1
    for (int tile = (warp + kLoraWarps - 1) % kLoraWarps; tile < counts.adapted_tiles;
         tile += kLoraWarps) {
      if (tile == 0 || params.plan.tiles[tile].slot != params.plan.tiles[tile - 1].slot)
        OwnTile(params, tile).prefetch();
    }
  }
  if (params.expands) {
    const int first_item = first_item_of(kLoraWarps - 1 - warp);
    const unsigned strips = params.launch.strips;
    const int items = (kIsGated ? counts.tiles : counts.adapted_tiles) * params.launch.strips;
#pragma unroll 1
    for (int item = first_item; item == first_item || item < items; item += warps) {
      // The first is read before the meeting, which empties L1.
      const unsigned own = item < items ? item : 0;
      const OwnTile tile(params, own / strips);
      const Strip strip =
          find_strip(params.site, own % strips, lora_strip_columns(kOctets * kOctet));
      if (is_fused && item == first_item) meet_all_blocks(params.counters);
      if (item < items) kIsGated ? tile.expand_gated(strip) : tile.expand(strip);
    }
  }
  if (blockIdx.x == 0) wait_for_predecessor();
}

/// Leaves the totals in the first split.
__global__ void __launch_bounds__(kSumThreads) sum_splits(const __grid_constant__ LoraTerms terms) {
  release_successor();
  wait_for_predecessor();
  const std::int64_t first = 4 * (std::int64_t{blockIdx.x} * kSumThreads + threadIdx.x);
  if (first >= split_floats(terms)) return;
  *reinterpret_cast<float4*>(terms.partials + first) = add_splits<8>(terms, terms.partials + first);
}

void launch_terms(const Queue& queue, int blocks, TermParams params) {
  params.adds_in_memory = queue.gpu.has.bulk_copies;
  const bool is_gated = params.expands && params.sums.columns != params.output.columns;
  with_element(params.input.type, [&]<typename T>() {
    constexpr int kWide = kWideLoraTile / kOctet;
    const auto narrow = is_gated ? lora_terms<T, 1, true> : lora_terms<T, 1, false>;
    const auto wide = is_gated ? lora_terms<T, kWide, true> : lora_terms<T, kWide, false>;
    launch(queue, params.plan.tile_rows == kNarrowLoraTile ? narrow : wide,
           {static_cast<unsigned>(blocks), kLoraWarps * kWarpSize}, params);
  });
}

}  // namespace

void launch_lora_shrink(const Queue& queue, const LoraTerms& terms) {
  TermParams params = {terms};
  params.shrinks = true;
  launch_terms(queue, terms.launch.shrink_blocks, params);
  if (terms.plan.tile_rows == kNarrowLoraTile || terms.launch.splits == 1) return;
  const std::int64_t fours =
      terms.input.rows * terms.slots.slices * terms.site.factors * kSliceRank / 4;
  launch(queue, sum_splits, {static_cast<unsigned>(ceil_div(fours, kSumThreads)), kSumThreads},
         terms);
}

void launch_lora_expand(const Queue& queue, const LoraTerms& terms) {
  TermParams params = {terms};
  params.expands = true;
  launch_terms(queue, terms.launch.expand_blocks, params);
}

void launch_fused_lora(const Queue& queue, const LoraTerms& terms, bool finds_input) {
  TermParams params = {terms};
  params.shrinks = params.expands = true;
  params.finds_input = finds_input;
  launch_terms(queue, terms.launch.expand_blocks, params);
}

}  // namespace sailfin::cuda
