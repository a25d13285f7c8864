#pragma once

#include <cstddef>
#include <span>

#include "backends/cuda/gemm/linear.h"
#include "ops/lora_linear.h"
#include "ops/workspace.h"

namespace sailfin::cuda {

/// Ops::lora_linear for one stream.
class LoraLinear {
 public:
  LoraLinear(const WorkspaceNeeds& needs, const Tuning& tuning);

  /// Throws Error unless `scratch` holds a gated weight's sums beside what `linear` needs.
  void run(const Queue& queue, Linear& linear, const LoraLinearArgs& args,
           std::span<std::byte> scratch) const;

 private:
  /// Not part of the scratch memory, which the GEMM may be reading while they are written.
  std::size_t partial_bytes_;
  Buffer partials_;
  Buffer counters_;
};

}  // namespace sailfin::cuda
