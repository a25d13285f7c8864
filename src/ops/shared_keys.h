#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/step.h"

namespace sailfin {

/// Whether the layers of that shape read the SequenceSpan::shared keys of this step once for all.
inline bool shares_keys(const AttentionShape& shape, const Step& step) {
  return step.shares_keys && shape.window == 0 && !shape.is_sparse() && !shape.is_latent();
}

/// Two or more spans that have the same SharedKeys at one level.
struct SharingGroup {
  /// As SharedKeys::end.
  std::int32_t keys = 0;
  /// Indices of spans, rising.
  std::vector<std::int32_t> members;
  /// Those of the step, of all the members.
  std::vector<std::int32_t> rows;
};

std::vector<SharingGroup> sharing_groups(std::span<const SequenceSpan> spans, int level);

}  // namespace sailfin
