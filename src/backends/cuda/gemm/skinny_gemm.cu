// output^T = weight * input^T for small weights and few tokens, on mma.sync. A small step is a
// chain of short kernels, and one of those takes as long as the instructions that a single warp
// runs after the kernel before has ended. So there is no ring and no loop over tiles:
//
//   before:  a block copies a few whole strips of the weight, each warp a slice of one
//   after:   it copies up to 8 tokens, each warp multiplies its slice, and one adds up each strip
//
// Blocks are small, so those of the next GEMM move in and start copying as these end.

#include "backends/cuda/gemm/epilogue.cuh"
#include "backends/cuda/gemm/skinny_formats.cuh"
#include "backends/cuda/gemm/skinny_gemm.h"
#include "backends/cuda/moe/direct_route.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/streaming_copy.cuh"

namespace sailfin::cuda {
namespace {

__device__ __forceinline__ unsigned lane() { return threadIdx.x % kWarpSize; }

/// The next kernel starts only then. Any sooner, and its copies would hold up the small kernels
/// before this one. What follows the experts' GEMMs also reads their routes at once.
__device__ __forceinline__ void await_input() {
  wait_for_predecessor();
  release_successor();
}

struct Tile {
  /// With no tokens if the block has no work.
  TileCorner corner;
  /// The row of the input for the first token.
  int source;
};

__device__ __forceinline__ Tile find_tile(const SkinnyParams& params) {
  const int row = (blockIdx.x * blockDim.y + threadIdx.y) * kStripRows;
  const int index = blockIdx.y;
  if (params.direct.logits == nullptr) {
    const int token = index * kSkinnyTokens;
    return {{row, token, min(token + kSkinnyTokens, params.product.output.tokens), 0}, token};
  }
  const DirectRoute route(params.direct, index);
  const bool is_first = params.direct.places != nullptr;
  if (is_first) await_input();
  const int expert = route.local_expert();
  return {{row, index, expert == kAbsentExpert ? index : index + 1, expert},
          is_first ? route.token : index};
}

/// A warp's items of one strip.
struct Slice {
  int first;
  int count;
  SharedAddress slots;
};

template <typename Format>
__device__ __forceinline__ void copy_records(const SkinnyParams& params, const TileCorner& corner,
                                             const Slice& slice) {
  constexpr int kCodeBytes = record_code_bytes(Format::kCoding);
  const int bytes = params.plan.slot_bytes;
  const unsigned strips = params.product.layout.strips;
  const unsigned record = slice.first * strips + static_cast<unsigned>(corner.row) / kStripRows;
  const unsigned own = lane() * 16;
  const unsigned pitch = strips * bytes;
  const std::byte* source = weight_of(params.product, corner) + std::uint64_t{record} * bytes + own;
  SharedAddress target = stream_target(slice.slots + lane() * 16);
#pragma unroll 1
  for (int item = 0; item < slice.count; ++item, source += pitch, target += bytes) {
#pragma unroll
    for (int offset = 0; offset <= kCodeBytes; offset += kWarpSize * 16) {
      if (offset < kCodeBytes || kCodeBytes + lane() * 16 < bytes)
        stream_async(target + offset, source + offset, true);
    }
  }
}

template <Operands kOperands>
__device__ __forceinline__ void copy_boxes(const SkinnyParams& params, const TileCorner& corner,
                                           const Slice& slice) {
  constexpr int kRowLanes = kBoxRowBytes / 16;
  const Product& product = params.product;
  const unsigned row_bytes = product.weight.columns * (kOperands == Operands::kDense ? 2 : 1);
  const int own_row = lane() / kRowLanes;
  const int rows_left = product.output.rows - corner.row - own_row;
  unsigned column = slice.first * kBoxRowBytes + lane() % kRowLanes * 16;
  const std::byte* source = weight_of(product, corner) +
                            std::uint64_t{row_bytes} * static_cast<unsigned>(corner.row + own_row) +
                            column;
  const unsigned own = own_row * kBoxRowBytes + (lane() % kRowLanes ^ own_row) * 16;
  SharedAddress slot = stream_target(slice.slots);
#pragma unroll 1
  for (int item = 0; item < slice.count; ++item, slot += params.plan.slot_bytes) {
#pragma unroll
    for (int row = 0; row < kStripRows; row += kWarpSize / kRowLanes) {
      const auto offset = row * row_bytes;
      stream_async(slot + (own ^ row % 8 * 16) + row * kBoxRowBytes, source + offset,
                   column < row_bytes && row < rows_left);
    }
    source += kBoxRowBytes;
    column += kBoxRowBytes;
  }
  if (kOperands != Operands::kFp8 || product.operands != Operands::kFp8Blocks) return;
  const unsigned first =
      static_cast<unsigned>(corner.row) / kStripRows * params.plan.depth + slice.first;
#pragma unroll 1
  for (int item = lane(); item < slice.count; item += kWarpSize) {
    const auto offset = 2 * (first + item);
    copy_pair_async(slice.slots + item * params.plan.slot_bytes + kItemBoxBytes,
                    scales_of(product, corner) + offset);
  }
}

/// For the whole block. Columns past the last become zeros.
template <typename Format>
__device__ __forceinline__ void copy_tokens(const SkinnyParams& params, const Tile& tile,
                                            SharedAddress target) {
  constexpr bool kHasCodes = std::is_same_v<Format, Fp8PairItems>;
  const Matrix& input = params.product.input;
  const unsigned row_bytes = input.columns * (kHasCodes ? 1 : 2);
  const unsigned first = (threadIdx.y * blockDim.x + threadIdx.x) * 16;
#pragma unroll 1
  for (int token = 0; token < tile.corner.tokens(); ++token, target += params.plan.input_pitch) {
    const unsigned row = tile.source + token;
    const auto* source = static_cast<const std::byte*>(input.data) + std::uint64_t{row} * row_bytes;
#pragma unroll 1
    for (unsigned offset = first; offset < params.plan.depth * Format::kInputBytes;
         offset += blockDim.x * blockDim.y * 16) {
      copy_async(target + offset, source + offset, offset < row_bytes);
    }
  }
  commit_copies();
}

/// Leaves a strip's total with its first slice. The others' parts pass through their first slots.
__device__ __forceinline__ void add_slices(const SkinnyPlan& plan, const Slice& slice,
                                           OctetSums& sums) {
  if (plan.slices == 1) return;
  auto* part = static_cast<float4*>(__cvta_shared_to_generic(slice.slots)) + lane();
  __syncwarp();
  if (slice.first > 0) *part = {sums[0], sums[1], sums[2], sums[3]};
  __syncthreads();
  if (slice.first > 0) return;
  const int slice_bytes = plan.slice_items * plan.slot_bytes;
  const unsigned step = slice_bytes / sizeof(float4);
#pragma unroll 4
  for (int other = 1; other < plan.slices; ++other) {
    const unsigned offset = other * step;
    add_to(sums, part[offset]);
  }
}

template <typename T, typename Format>
__global__ void __maxnreg__(48) skinny_gemm(const __grid_constant__ SkinnyParams params) {
  constexpr bool kIsQuantized = Format::kOperands != Operands::kDense;
  extern __shared__ __align__(128) std::byte skinny_shared[];
  const Product& product = params.product;
  const GemmOutput& output = product.output;
  const SkinnyPlan& plan = params.plan;
  const SharedAddress memory = shared_address(skinny_shared);
  // One more column of blocks does only this.
  if (params.direct.places != nullptr && blockIdx.x + 1 == gridDim.x) {
    await_input();
    return write_direct_routes(params.direct);
  }
  const Tile tile = find_tile(params);
  const TileCorner& corner = tile.corner;
  if (corner.tokens() == 0) {
    if (blockIdx.x == 0) await_input();
    return;
  }

  const int first = threadIdx.x / kWarpSize * plan.slice_items;
  const Slice slice = {first,
                       corner.row < output.rows ? min(plan.slice_items, plan.depth - first) : 0,
                       memory + (threadIdx.y * plan.depth + first) * plan.slot_bytes};
  if constexpr (Format::kOperands == Operands::kMixed) {
    copy_records<Format>(params, corner, slice);
  } else {
    copy_boxes<Format::kOperands>(params, corner, slice);
  }
  const Epilogue<T, kIsQuantized> epilogue(output, corner.row, output.rows, corner);
  float2 row_scales = {1, 1};
  if (kIsQuantized && product.operands != Operands::kFp8Blocks)
    row_scales = load_row_scales(scales_of(product, corner), corner.row, output.rows);
  SharedAddress input = memory + plan.input_offset + first * Format::kInputBytes +
                        Format::lane_input(corner.tokens(), plan.input_pitch);
  await_input();

  copy_tokens<Format>(params, tile, memory + plan.input_offset);
  float token_scales[] = {1, 1};
  if constexpr (std::is_same_v<Format, Fp8PairItems>) {
    for (int i = 0; i < 2; ++i)
      token_scales[i] = product.token_scales[min(
          corner.token + static_cast<int>(lane() % 4 * 2) + i, corner.end_token - 1)];
  }
  wait_for_copies<0>();
  __syncthreads();
  OctetSums sums = {};
  SharedAddress slot = slice.slots;
#pragma unroll 1
  for (int item = 0; item < slice.count; ++item) {
    Format::multiply(product, slot, input, sums);
    slot += plan.slot_bytes;
    input += Format::kInputBytes;
  }
  add_slices(plan, slice, sums);
  if (first == 0) {
    scale_rows(sums, row_scales);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] *= token_scales[i % 2];
    epilogue.store_octet(0, sums);
  }
}

template <typename T>
auto find_kernel(const Product& product) {
  if (product.operands == Operands::kDense) return skinny_gemm<T, DenseItems<T>>;
  if (product.token_scales != nullptr) return skinny_gemm<T, Fp8PairItems>;
  if (is_fp8(product.operands)) return skinny_gemm<T, Fp8Items<T>>;
  const MixedLayout& layout = product.layout;
  if (layout.coding == Coding::kInt4) {
    return 1 << layout.run_shift >= Int4Items<T>::kRunSteps
               ? skinny_gemm<T, Int4Items<T>>
               : skinny_gemm<T, UnpackedItems<T, Coding::kInt4>>;
  }
  if (layout.coding == Coding::kInt8) return skinny_gemm<T, UnpackedItems<T, Coding::kInt8>>;
  if (layout.coding == Coding::kE4M3) return skinny_gemm<T, UnpackedItems<T, Coding::kE4M3>>;
  return skinny_gemm<T, UnpackedItems<T, Coding::kE2M1>>;
}

}  // namespace

void launch_skinny_gemm(const Queue& queue, const SkinnyPlan& plan, const Product& product,
                        int token_tiles, const DirectRouting& direct) {
  const Grid grid = {
      .blocks = static_cast<unsigned>(ceil_div(product.output.rows, plan.strips * kStripRows)) +
                (direct.places != nullptr ? 1 : 0),
      .threads = static_cast<unsigned>(plan.slices * kWarpSize),
      .shared_bytes = static_cast<unsigned>(plan.shared_bytes),
      .layers = static_cast<unsigned>(token_tiles),
      .teams = static_cast<unsigned>(plan.strips)};
  with_element(product.type, [&]<typename T>() {
    launch(queue, find_kernel<T>(product), grid, SkinnyParams{product, plan, direct});
  });
}

}  // namespace sailfin::cuda
