#include "backends/cpu/host_link.h"

#include <cstring>

#include "backends/cpu/memory.h"

namespace sailfin::cpu {
namespace {

class CpuHostLink final : public HostLink {
 public:
  Pinned pin(std::size_t bytes) override { return {allocate_buffer(bytes)}; }

  void to_host(std::span<const StridedCopy> copies) override {
    for (const auto& [device, host, width, rows, pitch] : copies) {
      for (std::size_t row = 0; row < rows; ++row) {
        std::memcpy(host + row * width, device + row * pitch, width);
      }
    }
  }

  void to_device(std::span<const StridedCopy> copies) override {
    for (const auto& [device, host, width, rows, pitch] : copies) {
      for (std::size_t row = 0; row < rows; ++row) {
        std::memcpy(device + row * pitch, host + row * width, width);
      }
    }
  }
};

}  // namespace

std::unique_ptr<HostLink> create_host_link() { return std::make_unique<CpuHostLink>(); }

}  // namespace sailfin::cpu
