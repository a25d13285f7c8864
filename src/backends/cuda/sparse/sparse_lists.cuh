#pragma once

#include "backends/cuda/plans/attention_plan.h"
#include "backends/cuda/plans/sparse_plan.h"

namespace sailfin::cuda {

/// The lists of sparse_plan.h. They come by a copy, which no kernel overtakes.
struct SparseLists {
  __device__ explicit SparseLists(const std::byte* plan) {
    plan += reinterpret_cast<const PlanHeader*>(plan)->sparse_offset;
    counts = *reinterpret_cast<const SparseHeader*>(plan);
    runs = reinterpret_cast<const RowRun*>(plan + sizeof(SparseHeader));
    decodes = reinterpret_cast<const ScoredDecode*>(runs + counts.run_count);
  }

  SparseHeader counts;
  const RowRun* runs;
  const ScoredDecode* decodes;
};

/// The first of `count` entries that passes a test which all later ones pass too, or `count`.
template <typename Entry, typename Test>
__device__ __forceinline__ int find_first(const Entry* entries, int count, const Test& test) {
  int low = 0;
  while (low < count) {
    const int middle = (low + count) / 2;
    if (test(entries[middle])) {
      count = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace sailfin::cuda
