#pragma once

// What the plans of attention_plan.h and latent_plan.h are made of.

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "backends/cuda/plans/attention_plan.h"
#include "core/error.h"

namespace sailfin::cuda {

inline constexpr int kSectionAlignment = 16;

/// Appends sections to a plan, after the room for its header.
class SectionWriter {
 public:
  SectionWriter(std::span<std::byte> plan, std::size_t header_bytes)
      : plan_(plan), used_(header_bytes) {}

  template <typename T>
  PlanSection append(const std::vector<T>& values) {
    const std::span bytes = std::as_bytes(std::span(values));
    const std::size_t offset = round_up(used_, kSectionAlignment);
    used_ = offset + bytes.size();
    if (used_ > plan_.size()) {
      fail("a step exceeds the {} bytes of its attention plan", plan_.size());
    }
    std::ranges::copy(bytes, plan_.begin() + offset);
    return {static_cast<int>(offset), static_cast<int>(values.size())};
  }

 private:
  std::span<std::byte> plan_;
  std::size_t used_;
};

/// The most queries of a PrefillTile.
inline int tile_queries(const AttentionShape& shape) {
  return shape.is_latent() ? kSplitQueries : kPrefillQueries;
}

/// Throws Error if it is beyond the step's scalars.
void check_span(const SequenceSpan& span, const Step& step);

/// Returns its PrefillTile::first_packed.
int add_pages(const AttentionShape& shape, const SequenceSpan& span,
              std::vector<PrefillPages>& prefills);

/// They leave out the keys before `first_key`.
void add_prefill_tiles(const AttentionShape& shape, const SequenceSpan& sequence, int first_key,
                       int first_packed, std::vector<PrefillTile>& tiles);

}  // namespace sailfin::cuda
