#pragma once

// residual += partial; output = rms_norm(residual), for a team that holds one row in registers.

#include "backends/cuda/rows/row_block.cuh"

namespace sailfin::cuda {

inline constexpr int kMaxNormThreads = 512;
// Of each thread.
inline constexpr int kNarrowVectors = 2;
inline constexpr int kWideVectors = kWidestNorm / kVectorSize / kMaxNormThreads;
static_assert(kWidestCombiningNorm == kNarrowVectors * kMaxNormThreads * kVectorSize,
              "only narrow rows leave registers for it");

/// AddNormArgs as a kernel sees them.
struct NormRows {
  /// Throws Error for rows that are too wide.
  explicit NormRows(const AddNormArgs& args)
      : partial(static_cast<const uint4*>(args.partial.memory().data)),
        residual(static_cast<uint4*>(args.residual.data)),
        output(static_cast<uint4*>(args.output.memory().data)),
        rounded(as_fp8_rows(args.output)),
        norm(args.norm),
        row_vectors(args.residual.columns / kVectorSize) {
    check_norm_width(args.residual.columns);
  }

  SAILFIN_HOST_DEVICE bool rounds() const { return rounded.codes.data != nullptr; }
  bool is_narrow() const { return row_vectors <= kNarrowVectors * kMaxNormThreads; }
  /// For one row.
  unsigned threads() const {
    return is_narrow() ? round_up(ceil_div(row_vectors, kNarrowVectors), kWarpSize)
                       : kMaxNormThreads;
  }

  const uint4* partial;
  uint4* residual;
  uint4* output;
  Fp8Rows rounded;
  RmsNorm norm;
  int row_vectors;
};

template <typename T, int kVectors, typename Team>
class RowNorm {
 public:
  /// Reads only weights, so it may come before the wait for the predecessor. `rounds` is that of
  /// the rows, which a caller may know as a constant.
  __device__ RowNorm(const NormRows& rows, bool rounds)
      : rows_(rows), rounds_(rounds), fixed_scale_(rounds ? fixed_scale(rows.rounded, 0) : 0) {
    if (kHoldsScales) for_each_vector([&](int i, int place) { load_scales(i, place); });
  }

  /// Calls visit(i, place in the row) for each of this thread's vectors.
  template <typename Visit>
  __device__ __forceinline__ void for_each_vector(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const int place = i * blockDim.x + threadIdx.x;
      if (place < rows_.row_vectors) visit(i, place);
    }
  }

  /// Loads the residual, and lets `load_partial` be called as by for_each_vector.
  template <typename LoadPartial>
  __device__ __forceinline__ void load(std::int64_t row, const LoadPartial& load_partial) {
    for_each_vector([&](int i, int place) {
      sums_[i] = rows_.residual[row * rows_.row_vectors + place];
      load_partial(i, place);
    });
  }

  /// `partials` take the place of the rows' own, if they have any.
  __device__ __forceinline__ void finish(std::int64_t row, const uint4 (&partials)[kVectors]) {
    const std::int64_t row_start = row * rows_.row_vectors;
    float squares = 0;
    for_each_vector([&](int i, int place) {
      if (rows_.partial != nullptr) {
        Floats sum = unpack<T>(sums_[i]);
        const Floats partial = unpack<T>(partials[i]);
        for (int j = 0; j < kVectorSize; ++j) sum.at[j] += partial.at[j];
        sums_[i] = pack<T>(sum);
        rows_.residual[row_start + place] = sums_[i];
      }
      for (const float value : unpack<T>(sums_[i]).at) squares += value * value;
    });
    const float mean = sum_block<Team>(squares) / (rows_.row_vectors * kVectorSize);
    const float factor = rsqrtf(mean + rows_.norm.epsilon);
    float largest = 0;
    for_each_vector([&](int i, int place) {
      if (!kHoldsScales) load_scales(i, place);
      Floats values = unpack<T>(sums_[i]);
      for (int j = 0; j < kVectorSize; ++j) values.at[j] *= factor * scales_[i].at[j];
      sums_[i] = pack<T>(values);
      if (rounds_) {
        largest = largest_of(unpack<T>(sums_[i]), largest);
      } else {
        rows_.output[row_start + place] = sums_[i];
      }
    });
    if (!rounds_) return;
    const RowQuantizer<Team> quantizer(rows_.rounded, row, fixed_scale_, largest);
    for_each_vector([&](int i, int place) { quantizer.store(place, unpack<T>(sums_[i])); });
  }

 private:
  static constexpr bool kHoldsScales = kVectors == kNarrowVectors;

  __device__ __forceinline__ void load_scales(int i, int place) {
    scales_[i] = load_floats(rows_.norm.scale + std::int64_t{place} * kVectorSize);
  }

  /// A copy for the compiler's sake: with a reference, kernels take 7 more registers.
  const NormRows rows_;
  bool rounds_;
  float fixed_scale_;
  Floats scales_[kVectors];
  uint4 sums_[kVectors];
};

}  // namespace sailfin::cuda
