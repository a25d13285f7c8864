// The ops of ops/image_rows.h, with a block for each row.

#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/element.cuh"
#include "backends/cuda/rows/image_rows.h"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 256;

template <typename T, typename Args>
__global__ void __launch_bounds__(kThreads) fill_rows(const __grid_constant__ Args args) {
  // It releases no successor: those read rotations and positions before they wait.
  wait_for_predecessor();
  args.template fill<T>(blockIdx.x, threadIdx.x, kThreads);
}

}  // namespace

template <FillsRows Args>
void launch_fill_rows(const Queue& queue, const Args& args) {
  if (args.rows() == 0) return;
  with_element(args.written().type, [&]<typename T>() {
    launch(queue, fill_rows<T, Args>, {static_cast<unsigned>(args.rows()), kThreads}, args);
  });
}

template void launch_fill_rows(const Queue&, const CutPatchesArgs&);
template void launch_fill_rows(const Queue&, const PlacePatchesArgs&);
template void launch_fill_rows(const Queue&, const PoolPatchesArgs&);
template void launch_fill_rows(const Queue&, const ClampValuesArgs&);
template void launch_fill_rows(const Queue&, const PutRowsArgs&);
template void launch_fill_rows(const Queue&, const MixAxesArgs&);

}  // namespace sailfin::cuda
