#include "checkpoint/tensors/fingerprint.h"

#include <fmt/format.h>

#include <algorithm>

#include "checkpoint/tensors/mapped_file.h"

namespace sailfin {
namespace {

std::span<const std::byte> sample_of(const StoredTensor& tensor) {
  constexpr std::size_t kSampleBytes = 256;
  const std::size_t count = std::min(kSampleBytes, tensor.bytes.size());
  return tensor.bytes.subspan((tensor.bytes.size() - count) / 2, count);
}

}  // namespace

std::string fingerprint_of(const StoredTensors& tensors) {
  // Otherwise each sample would wait for the disk, and bring in the pages around it.
  for (const auto& [name, tensor] : tensors) prefetch(sample_of(tensor));
  // FNV-1a, because std::hash may differ between hosts.
  std::uint64_t hash = 0xCBF2'9CE4'8422'2325;
  const auto add = [&](std::span<const std::byte> bytes) {
    for (const std::byte byte : bytes) hash = (hash ^ std::to_integer<int>(byte)) * 0x100'0000'01B3;
  };
  for (const auto& [name, tensor] : tensors) {
    const std::string header =
        fmt::format("{} {} [{}]", name, tensor.type, fmt::join(tensor.shape, ","));
    add(std::as_bytes(std::span(header)));
    add(sample_of(tensor));
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace sailfin
