#include "backends/cuda/check.h"
#include "backends/cuda/cuda_ops.h"
#include "backends/cuda/gemm/hopper_gemm.h"
#include "backends/cuda/runtime.h"
#include "core/error.h"
#include "ops/mesh.h"

namespace sailfin::cuda {
namespace {

constexpr int kAmpere = 8;
constexpr int kHopper = 9;

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int index) : index_(index) {
    cudaDeviceProp properties = {};
    check(cudaGetDeviceProperties(&properties, index), "looking for a GPU");
    name_ = properties.name;
    if (properties.major < kAmpere) {
      fail("the {} has compute capability {}.{}, and the kernels need 8.0 (Ampere) or later", name_,
           properties.major, properties.minor);
    }
    check(cudaSetDevice(index), "opening the GPU");
    Gpu gpu = {properties.multiProcessorCount, properties.major == kHopper};
    if (gpu.is_hopper) gpu.clusters = count_gemm_clusters();
    ops_ = create_cuda_ops(gpu);
  }

  DeviceKind kind() const override { return DeviceKind::kCuda; }
  std::string description() const override { return name_; }
  bool is_asynchronous() const override { return true; }

  MemoryStatus memory() const override {
    MemoryStatus status;
    check(cudaMemGetInfo(&status.available, &status.total), "measuring the GPU's memory");
    return status;
  }

  DType activation_type(DType type) const override { return type; }
  void attach_thread() override { check(cudaSetDevice(index_), "opening the GPU"); }
  Buffer allocate(std::size_t bytes) override { return allocate_device(bytes); }
  Buffer allocate_host(std::size_t bytes) override { return allocate_pinned(bytes); }
  std::unique_ptr<Stream> create_stream() override { return std::make_unique<CudaStream>(); }
  std::unique_ptr<Stream> create_side_stream() override { return create_stream(); }
  std::vector<std::unique_ptr<Mesh>> connect(std::span<Device* const> /*local*/,
                                             const MeshOptions& /*options*/) override {
    fail("the GPU serves one rank");
  }
  std::unique_ptr<Event> create_event() override { return std::make_unique<CudaEvent>(); }
  Ops& ops() override { return *ops_; }

 private:
  int index_;
  std::string name_;
  std::unique_ptr<Ops> ops_;
};

}  // namespace
}  // namespace sailfin::cuda

/// The module's only symbol. The caller owns the result. Throws Error.
extern "C" [[gnu::visibility("default")]] sailfin::Device* sailfin_create_cuda_device(
    const sailfin::DevicePlace* place) {
  return new sailfin::cuda::CudaDevice(place->index);
}
