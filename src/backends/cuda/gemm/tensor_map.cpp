#include "backends/cuda/gemm/tensor_map.h"

#include <dlfcn.h>

#include <array>

#include "backends/cuda/plans/gemm_plan.h"
#include "core/error.h"

namespace sailfin::cuda {

CUtensorMap map_boxes(const Matrix& matrix, int box_rows) {
  // Looked up at run time, so that the module links where there is no driver.
  static const auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(
      dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuTensorMapEncodeTiled"));
  if (encode == nullptr) fail("the NVIDIA driver is too old for Hopper's tensor copies; update it");

  const std::array<cuuint64_t, 2> sizes = {static_cast<cuuint64_t>(matrix.columns),
                                           static_cast<cuuint64_t>(matrix.rows)};
  const cuuint64_t row_stride = matrix.row_bytes();
  const bool has_bytes = size_of(matrix.type) == 1;
  const cuuint32_t box_columns = kBoxRowBytes / size_of(matrix.type);
  const std::array<cuuint32_t, 2> box = {box_columns, static_cast<cuuint32_t>(box_rows)};
  const std::array<cuuint32_t, 2> steps = {1, 1};
  CUtensorMap map;
  // Promoting reads to 256 bytes costs 5 to 10% of the bandwidth.
  const CUresult status =
      encode(&map, has_bytes ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
             sizes.size(), matrix.data, sizes.data(), &row_stride, box.data(), steps.data(),
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail("the driver refused to map a {} x {} matrix for tensor copies (error {})", matrix.rows,
         matrix.columns, static_cast<int>(status));
  }
  return map;
}

}  // namespace sailfin::cuda
