#include <atomic>
#include <cstdlib>

#include "backends/cuda/architecture.h"
#include "backends/cuda/check.h"
#include "backends/cuda/collectives/connect.h"
#include "backends/cuda/cuda_ops.h"
#include "backends/cuda/gemm/hopper_gemm.h"
#include "backends/cuda/host_link.h"
#include "backends/cuda/runtime.h"
#include "core/environment.h"
#include "core/error.h"
#include "core/log.h"
#include "ops/mesh.h"
#include "ops/numerics.h"

namespace sailfin::cuda {
namespace {

/// Streams take turns in 8 queues of the hardware unless this says otherwise. A collective that
/// waits at the head of one would hold up a peer's behind it.
void ask_for_queues(const DevicePlace& place) {
  constexpr const char* kVariable = "CUDA_DEVICE_MAX_CONNECTIONS";
  static std::atomic<bool> has_started = false;
  const bool is_late = has_started.exchange(true);
  if (place.sharers == 1 || environment_variable(kVariable)) return;
  setenv(kVariable, "32", 1);
  if (is_late) {
    log_warning("CUDA started before ranks shared a GPU; if they hang, set {}=32", kVariable);
  }
}

void check_index(int index) {
  constexpr int kVersionsInMajor = 1000;
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    fail("NVIDIA's driver is too old for this build; install one for CUDA {} or later",
         CUDART_VERSION / kVersionsInMajor);
  }
  check(status, "looking for a GPU");
  if (index >= 0 && index < count) return;
  fail(
      "there is no GPU {}: this process sees {}, counted from 0; place the ranks with --devices, "
      "where they may share a GPU, or check CUDA_VISIBLE_DEVICES",
      index, count);
}

/// Makes it the calling thread's GPU.
cudaDeviceProp open_gpu(const DevicePlace& place) {
  ask_for_queues(place);
  check_index(place.index);
  cudaDeviceProp properties = {};
  check(cudaGetDeviceProperties(&properties, place.index), "looking for a GPU");
  if (10 * properties.major < kAmpere) {
    fail("the {} has compute capability {}.{}, and the kernels need 8.0 (Ampere) or later",
         std::string(properties.name), properties.major, properties.minor);
  }
  check(cudaSetDevice(place.index), "opening the GPU");
  return properties;
}

/// Of the calling thread's GPU.
Gpu measure_card(const cudaDeviceProp& properties) {
  const int architecture = running_architecture();
  if (architecture != kHopper) {
    log_warning(
        "the {} runs the portable kernels for sm_{}, which are slower and were only ever tried on "
        "Hopper; the tuned ones are for Hopper (H100, H200)",
        std::string(properties.name), architecture);
  }
  Gpu card = {.multiprocessors = properties.multiProcessorCount,
              .has = capabilities_of(architecture),
              .shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin)};
  if (card.has.clusters) card.clusters = count_gemm_clusters();
  return card;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(const cudaDeviceProp& properties, const DevicePlace& place, const Numerics& numerics)
      : index_(place.index),
        name_(properties.name),
        planner_(measure_card(properties), place, numerics),
        ops_(create_cuda_ops(planner_)) {}

  const Planner& planner() const override { return planner_; }
  std::string description() const override { return name_; }

  MemoryStatus memory() const override {
    MemoryStatus status;
    check(cudaMemGetInfo(&status.available, &status.total), "measuring the GPU's memory");
    return status;
  }

  void attach_thread() override { check(cudaSetDevice(index_), "opening the GPU"); }
  Buffer allocate(std::size_t bytes) override { return allocate_device(bytes); }
  Buffer allocate_host(std::size_t bytes) override { return allocate_pinned(bytes); }
  std::unique_ptr<Stream> create_stream() override { return std::make_unique<CudaStream>(); }
  std::unique_ptr<Stream> create_side_stream() override {
    return std::make_unique<CudaStream>(true);
  }
  std::vector<std::unique_ptr<Mesh>> connect(std::span<Device* const> local,
                                             const MeshOptions& options) override {
    std::vector<Seat> seats;
    for (const Device* device : local) {
      const auto& own = static_cast<const CudaDevice&>(*device);
      seats.push_back({own.index_, own.planner_.gpu()});
    }
    return connect_ranks(seats, options, planner_.tuning());
  }
  std::unique_ptr<Event> create_event() override { return std::make_unique<CudaEvent>(); }
  std::unique_ptr<HostLink> create_host_link() override {
    return cuda::create_host_link(planner_.tuning());
  }
  Ops& ops() override { return *ops_; }

 private:
  int index_;
  std::string name_;
  CudaPlanner planner_;
  std::unique_ptr<Ops> ops_;
};

}  // namespace
}  // namespace sailfin::cuda

/// The module's only symbol. The caller owns the result. Throws Error.
extern "C" [[gnu::visibility("default")]] sailfin::Device* sailfin_create_cuda_device(
    const sailfin::DevicePlace* place, const sailfin::Numerics* numerics) {
  return new sailfin::cuda::CudaDevice(sailfin::cuda::open_gpu(*place), *place, *numerics);
}
