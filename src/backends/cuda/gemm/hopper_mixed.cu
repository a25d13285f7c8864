// Products of packed weights and 16-bit inputs. Each warp unpacks its strip into one half of its
// fragment registers while the tensor cores read the other.

#include "backends/cuda/gemm/hopper_mainloop.cuh"
#include "backends/cuda/gemm/unpack.cuh"

namespace sailfin::cuda {
namespace {

template <int kTokens>
constexpr bool kIsCrowded = most_warpgroups(Operands::kMixed, kTokens) == 4;

template <typename T, int kSums, typename Unpacker>
__device__ __forceinline__ void multiply_unpacked(StageReader& reader, Unpacker unpacker,
                                                  float (&sums)[kSums]) {
  constexpr int kTokens = 2 * kSums;
  constexpr int kCopyBytes = kTokens * kBoxRowBytes;
  // Short products need long batches to hide their latency, and long ones need the registers.
  constexpr int kBatchSteps = kTokens <= 32 ? 4 : 2;
  // Four warpgroups hide each other's pauses, and lack the registers to run on across boxes.
  constexpr bool kDrains = kIsCrowded<kTokens>;
  const GemmParams& params = reader.params;
  const BlockSchedule& schedule = reader.schedule;
  std::uint32_t fragments[2][kBatchSteps][4];
  // The stages that were left. A slice may have no box in the last, and then holds two.
  int older = kNoStage;
  int held = kNoStage;
  for (int depth = schedule.first_depth; depth < schedule.end_depth; ++depth) {
    const int boxes = schedule.boxes_at(depth);
    const SharedAddress strip = reader.weight() + reader.strip * params.plan.record_bytes;
    const std::uint64_t inputs = describe_operand(reader.input(), kSwizzleAtomBytes);
    reader.wait();
#pragma unroll 1
    for (int box = reader.slice; box < boxes; box += params.plan.slices) {
      const SharedAddress record = strip + box * params.weight_box_bytes;
      const std::uint64_t input = advance_operand(inputs, box * 2 * kCopyBytes);
      float part[kSums];
      auto& target = Unpacker::kLeavesScales ? part : sums;
#pragma unroll
      for (int first = 0; first < kChunkSteps; first += kBatchSteps) {
        auto& batch = fragments[first / kBatchSteps % 2];
#pragma unroll
        for (int i = 0; i < kBatchSteps; ++i) {
          unpacker.unpack(params.product.layout, record, first + i, batch[i]);
          pin_registers(batch[i]);
        }
        begin_products();
#pragma unroll
        for (int step = first; step < first + kBatchSteps; ++step) {
          wgmma<T, 0>(target, batch[step - first],
                      advance_operand(input, step / 4 * kCopyBytes + step % 4 * 32),
                      !Unpacker::kLeavesScales || step > 0);
        }
        commit_products();
        if (kDrains && first + kBatchSteps == kChunkSteps) {
          wait_for_products<0>();
        } else {
          wait_for_products<1>();
        }
        if (!kDrains && first == 0) {
          reader.release(held);
          held = kNoStage;
        }
      }
      if constexpr (Unpacker::kLeavesScales) {
        static_assert(kDrains, "the chunk's sums must be complete");
        pin_registers(part);
        add_scaled(sums, part, unpacker.left_scales());
      }
    }
    if (kDrains) {
      reader.release(reader.advance());
    } else {
      older = held;
      held = reader.advance();
    }
  }
  wait_for_products<0>();
  pin_registers(sums);
  if (kDrains) return;
  reader.release(older);
  reader.release(held);
}

template <typename T>
struct MixedMultiplier {
  static constexpr Operands kOperands = Operands::kMixed;

  template <int kSums>
  static __device__ __forceinline__ void multiply(StageReader& reader, const TileCorner& corner,
                                                  int warp_row, float (&sums)[kSums]) {
    const Product& product = reader.params.product;
    const float2 scales =
        load_row_scales(scales_of(product, corner), warp_row, product.output.rows);
    clear_sums(sums);
    with_unpacker<T, !kIsCrowded<2 * kSums>, 2 * kSums <= 32>(
        product.layout, [&](const auto& unpacker) { multiply_unpacked<T>(reader, unpacker, sums); },
        reader.params.plan.scales_parts);
    scale_rows(sums, scales);
  }
};

}  // namespace

GemmKernel mixed_kernel(DType type, int tile_tokens) {
  return find_kernel<MixedMultiplier, 8, 16, 32, 64, 96, 128, 192, 256>(type, tile_tokens);
}

}  // namespace sailfin::cuda
