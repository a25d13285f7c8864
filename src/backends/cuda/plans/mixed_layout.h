#pragma once

// How a weight is stored for kernels that unpack it in registers. It is cut into strips of 16 rows
// and chunks of 128 columns, and the records of these lie [chunk][strip], so that one plain copy
// fetches a chunk of any tile. A record holds
//
//   [vector][lane][4 words]   each lane's tensor-core fragments, 16 columns at a time
//   [run][8 words]            the scales of rows r and r + 8 for a run of columns, in 16 bits,
//                             each followed by 8 words of zero points if the weight has any
//
// A fragment is four pairs of values. Pair i lies in field i of both halves of a word, counted
// over two words if the codes have 8 bits. unpack.cuh says where the fields are.

#include <array>
#include <cstdint>

#include "core/math.h"
#include "ops/weights.h"

namespace sailfin::cuda {

inline constexpr int kStripRows = 16;
inline constexpr int kChunkColumns = 128;
/// The columns of one tensor-core instruction.
inline constexpr int kStepColumns = 16;
inline constexpr int kChunkSteps = kChunkColumns / kStepColumns;
inline constexpr int kScalesBytes = kStripRows * 2;

constexpr int record_code_bytes(Coding coding) {
  return kStripRows * kChunkColumns * bits_of(coding) / 8;
}

struct MixedLayout {
  Coding coding = Coding::kInt4;
  bool has_zero_points = false;
  /// A run, which shares a scale, is 2^run_shift steps long.
  int run_shift = 0;
  int strips = 0;
  int chunks = 0;
  /// The run_offset() of each step's run. As a kernel's parameter it takes no registers.
  std::array<int, kChunkSteps> step_offsets = {};

  constexpr int runs() const { return kChunkSteps >> run_shift; }
  constexpr int run_offset(int run) const {
    return record_code_bytes(coding) + run * kScalesBytes * (has_zero_points ? 2 : 1);
  }
  constexpr int record_bytes() const { return run_offset(runs()); }
  constexpr std::int64_t record_offset(std::int64_t chunk, int strip) const {
    return (chunk * strips + strip) * record_bytes();
  }
  constexpr std::int64_t bytes() const { return record_offset(chunks, 0); }
};

}  // namespace sailfin::cuda
