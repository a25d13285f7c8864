#include "backends/cuda/gemm/cublas.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <tuple>

#include "backends/cuda/load_gate.h"
#include "core/environment.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

/// What NVIDIA recommends for Hopper.
constexpr std::size_t kWorkspaceBytes = std::size_t{32} << 20;
constexpr std::uint32_t kBestAlignment = 256;

void check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("cuBLASLt failed while {}: {}", action, cublasLtGetStatusString(status));
}

/// A row-major matrix as cuBLASLt sees it: transposed.
cublasLtMatrixLayoutOpaque_t layout_of(const Matrix& matrix) {
  const cudaDataType type = matrix.type == DType::kFloat32   ? CUDA_R_32F
                            : matrix.type == DType::kFloat16 ? CUDA_R_16F
                            : matrix.type == DType::kFloat8  ? CUDA_R_8F_E4M3
                                                             : CUDA_R_16BF;
  cublasLtMatrixLayoutOpaque_t layout;
  check(cublasLtMatrixLayoutInit(&layout, type, matrix.columns, matrix.rows, matrix.columns),
        "describing a matrix");
  return layout;
}

std::uint32_t alignment_of(const Matrix& matrix) {
  const std::uintptr_t bits =
      reinterpret_cast<std::uintptr_t>(matrix.data) | matrix.row_bytes() | kBestAlignment;
  return bits & -bits;
}

cublasLtEpilogue_t kind_of(const CublasEpilogue& epilogue) {
  if (epilogue.bias == nullptr) return CUBLASLT_EPILOGUE_DEFAULT;
  return epilogue.has_gelu ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
}

cublasLtMatmulDescOpaque_t operation_for(const Product& product, const CublasEpilogue& epilogue) {
  cublasLtMatmulDescOpaque_t operation;
  check(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describing a product");
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto& value) {
    check(cublasLtMatmulDescSetAttribute(&operation, attribute, static_cast<const void*>(&value),
                                         sizeof(value)),
          "describing a product");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  if (epilogue.bias != nullptr) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, kind_of(epilogue));
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, epilogue.bias);
  }
  if (product.weight.type != DType::kFloat8) return operation;
  set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, std::int8_t{1});
#if SAILFIN_CUBLAS_SCALES_ROWS
  if (!epilogue.has_scales) return operation;
  set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
  set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
  set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, product.weight_scales);
  set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, product.token_scales);
#endif
  return operation;
}

cublasLtMatmulPreferenceOpaque_t preference_for(std::uint32_t output_alignment) {
  constexpr std::uint32_t kInputAlignment = 16;
  cublasLtMatmulPreferenceOpaque_t preference;
  check(cublasLtMatmulPreferenceInit(&preference), "describing a product");
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, const auto& value) {
    check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)),
          "describing a product");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  // The other schemes round partial sums to 16 bits.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, kInputAlignment);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, output_alignment);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, output_alignment);
  return preference;
}

/// cuBLASLt 13 rates this tile best for some sizes, such as 448 rows by a 28672 x 4096 weight,
/// where it takes 1.6 times as long as the others.
bool is_overrated(const cublasLtMatmulHeuristicResult_t& candidate) {
  std::uint32_t tile = 0;
  std::size_t size = 0;
  check(cublasLtMatmulAlgoConfigGetAttribute(&candidate.algo, CUBLASLT_ALGO_CONFIG_TILE_ID, &tile,
                                             sizeof(tile), &size),
        "choosing a kernel");
  return tile == CUBLASLT_MATMUL_TILE_512x64;
}

}  // namespace

struct Cublas::State {
  using Problem = std::tuple<std::int64_t, std::int64_t, std::int64_t, DType, DType, std::uint32_t,
                             cublasLtEpilogue_t>;

  Buffer workspace = allocate_device(kWorkspaceBytes);
  cublasLtHandle_t handle = nullptr;
  /// At most one entry for each shape of weight and number of rows in a step.
  std::map<Problem, cublasLtMatmulAlgo_t> algorithms;
};

bool Cublas::can_start() { return environment_variable("CUDA_FORCE_PTX_JIT") != "1"; }

Cublas::Cublas() : state_(std::make_unique<State>()) {
  const LoadPermit permit;
  check(cublasLtCreate(&state_->handle), "starting");
}

Cublas::~Cublas() {
  const LoadPermit permit;
  cublasLtDestroy(state_->handle);
}

void Cublas::multiply(cudaStream_t stream, const Product& product, const Matrix& output,
                      const CublasEpilogue& epilogue) {
  const Matrix& input = product.input;
  const Matrix& weight = product.weight;
  auto operation = operation_for(product, epilogue);
  auto weight_layout = layout_of(weight);
  auto input_layout = layout_of(input);
  auto output_layout = layout_of(output);
  const State::Problem problem = {input.rows,  weight.rows,          weight.columns,   weight.type,
                                  output.type, alignment_of(output), kind_of(epilogue)};
  auto known = state_->algorithms.find(problem);
  // Both choosing a kernel and its first launch can load it.
  std::optional<LoadPermit> permit;
  if (known == state_->algorithms.end()) {
    permit.emplace();
    auto preference = preference_for(alignment_of(output));
    std::array<cublasLtMatmulHeuristicResult_t, 4> ranking = {};
    int found = 0;
    check(cublasLtMatmulAlgoGetHeuristic(state_->handle, &operation, &weight_layout, &input_layout,
                                         &output_layout, &output_layout, &preference,
                                         ranking.size(), ranking.data(), &found),
          "choosing a kernel");
    if (found == 0) check(CUBLAS_STATUS_NOT_SUPPORTED, "choosing a kernel");
    const auto* best = std::find_if_not(ranking.data(), &ranking.at(found - 1), is_overrated);
    known = state_->algorithms.emplace(problem, best->algo).first;
  }
  const float factor = epilogue.has_scales ? 1 : 1 / kUnscaledUnit;
  const float zero = 0;
  check(
      cublasLtMatmul(state_->handle, &operation, &factor, weight.data, &weight_layout, input.data,
                     &input_layout, &zero, output.data, &output_layout, output.data, &output_layout,
                     &known->second, state_->workspace.get(), kWorkspaceBytes, stream),
      "multiplying");
}

}  // namespace sailfin::cuda
