#include "backends/cuda/host_link.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "backends/cuda/check.h"
#include "backends/cuda/load_gate.h"
#include "backends/cuda/runtime.h"
#include "core/error.h"
#include "core/math.h"

namespace sailfin::cuda {
namespace {

constexpr std::size_t kMebibyte = std::size_t{1} << 20;
constexpr std::size_t kSmallPage = 4096;
constexpr std::size_t kHugePage = 2 * kMebibyte;
/// Of the time while steps run, how much pinning may hold the driver's locks.
constexpr int kPinPercent = 10;

/// The best that a copy may take. Each is the way out for the one before.
enum class Method {
  /// One call for all its rows, if the driver takes their pitch.
  kPitched,
  /// One call for all rows of all such copies, from CUDA 13 on.
  kBatch,
  kRowByRow
};

/// cudaHostAlloc would fault the pages in while it holds the driver's locks. Registering pages that
/// are there, and huge ones if possible, holds them for a small part of that time.
Buffer allocate_resident(std::size_t bytes) {
  const std::size_t length = bytes + kHugePage;
  void* mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail("the host cannot give {} MiB more", bytes / kMebibyte);
  // Only advice. A fork would copy pinned pages at once.
  for (const int advice : {MADV_HUGEPAGE, MADV_DONTFORK, MADV_DONTDUMP}) {
    madvise(mapping, length, advice);
  }
  auto* start =
      reinterpret_cast<std::byte*>(round_up(reinterpret_cast<std::uintptr_t>(mapping), kHugePage));
  for (std::size_t offset = 0; offset < bytes; offset += kSmallPage) start[offset] = {};
  return {start, [=](std::byte*) { munmap(mapping, length); }};
}

/// One direction of the link.
class Lane {
 public:
  Lane(cudaMemcpyKind kind, Method method) : kind_(kind), method_(method) {
    int device = 0;
    check(cudaGetDevice(&device), "asking for the current GPU");
    check(cudaDeviceGetAttribute(&most_pitch_, cudaDevAttrMaxPitch, device), "measuring the GPU");
  }

  void copy(std::span<const StridedCopy> copies) {
    targets_.clear();
    sources_.clear();
    sizes_.clear();
    for (const StridedCopy& copy : copies) queue(copy);
    queue_rows();
    stream_.synchronize();
  }

 private:
  struct Side {
    std::byte* start = nullptr;
    std::size_t pitch = 0;
  };

  void queue(const StridedCopy& copy) {
    Side target = {copy.device, copy.pitch};
    Side source = {copy.host, copy.width};
    if (kind_ == cudaMemcpyDeviceToHost) std::swap(target, source);
    if (method_ == Method::kPitched && copy.rows > 1 &&
        copy.pitch <= static_cast<std::size_t>(most_pitch_)) {
      check(cudaMemcpy2DAsync(target.start, target.pitch, source.start, source.pitch, copy.width,
                              copy.rows, kind_, stream_.handle()),
            "copying the KV cache");
      return;
    }
    for (std::size_t row = 0; row < copy.rows; ++row) {
      targets_.push_back(target.start + row * target.pitch);
      sources_.push_back(source.start + row * source.pitch);
      sizes_.push_back(copy.width);
    }
  }

  void queue_rows() {
#if CUDART_VERSION >= 13000
    if (method_ != Method::kRowByRow && sizes_.size() > 1) {
      cudaMemcpyAttributes attributes = {.srcAccessOrder = cudaMemcpySrcAccessOrderStream,
                                         .flags = cudaMemcpyFlagPreferOverlapWithCompute};
      std::size_t first = 0;
      check(cudaMemcpyBatchAsync(targets_.data(), sources_.data(), sizes_.data(), sizes_.size(),
                                 &attributes, &first, 1, stream_.handle()),
            "copying the KV cache");
      return;
    }
#endif
    for (std::size_t row = 0; row < sizes_.size(); ++row) {
      stream_.copy(targets_[row], sources_[row], sizes_[row]);
    }
  }

  cudaMemcpyKind kind_;
  Method method_;
  int most_pitch_ = 0;
  CudaStream stream_;
  // The rows that no pitched copy took.
  std::vector<void*> targets_;
  std::vector<const void*> sources_;
  std::vector<std::size_t> sizes_;
};

class CudaHostLink final : public HostLink {
 public:
  explicit CudaHostLink(const Tuning& tuning)
      : portions_{.pin_bytes = tuned_bytes(tuning, "pin_mib", Portions().pin_bytes),
                  .copy_bytes = tuned_bytes(tuning, "copy_mib", Portions().copy_bytes)},
        pin_percent_(std::clamp(tuning.get("pin_percent", kPinPercent), 1, 100)),
        down_(cudaMemcpyDeviceToHost, method_of(tuning)),
        up_(cudaMemcpyHostToDevice, method_of(tuning)) {}

  Portions portions() const override { return portions_; }

  Pinned pin(std::size_t bytes) override {
    using Clock = std::chrono::steady_clock;
    bytes = round_up(bytes, kSmallPage);
    const Buffer memory = allocate_resident(bytes);
    const LoadPermit permit;
    const Clock::time_point start = Clock::now();
    check(cudaHostRegister(memory.get(), bytes, cudaHostRegisterDefault), "pinning host memory");
    const auto unpin = [memory](std::byte* pinned) {
      const LoadPermit again;
      cudaHostUnregister(pinned);
    };
    return {.memory = {memory.get(), unpin},
            .pause = (Clock::now() - start) * (100.0 / pin_percent_ - 1)};
  }

  void to_host(std::span<const StridedCopy> copies) override { down_.copy(copies); }
  void to_device(std::span<const StridedCopy> copies) override { up_.copy(copies); }

 private:
  static std::size_t tuned_bytes(const Tuning& tuning, const char* name, std::size_t otherwise) {
    return tuning.get(name, static_cast<int>(otherwise / kMebibyte)) * kMebibyte;
  }
  static Method method_of(const Tuning& tuning) {
    return static_cast<Method>(
        std::min(tuning.get("copy_method", 0), static_cast<int>(Method::kRowByRow)));
  }

  Portions portions_;
  int pin_percent_;
  Lane down_;
  Lane up_;
};

}  // namespace

std::unique_ptr<HostLink> create_host_link(const Tuning& tuning) {
  return std::make_unique<CudaHostLink>(tuning);
}

}  // namespace sailfin::cuda
