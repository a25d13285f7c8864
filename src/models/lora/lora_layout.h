#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/tensors/tensor_source.h"
#include "ops/lora_linear.h"

namespace sailfin {

/// The room for LoRA adapters on a device. By default there is none.
struct LoraLimits {
  std::int32_t slots = 0;
  std::int32_t rank = 0;

  std::int32_t slices() const { return ceil_div(rank, kSliceRank); }
};

/// A weight that adapters may add to.
struct Projection {
  const Weight* weight = nullptr;
  /// Unset if the model has no room for adapters.
  std::optional<LoraSite> site;
};

/// Where one rank keeps an adapter's values.
struct LoraLayout {
  /// Where one of a request's modules goes.
  struct Place {
    std::int32_t band = 0;
    /// Among those of the site.
    std::int32_t factor = 0;
    /// Within the band.
    std::int32_t first_row = 0;
  };

  struct Entry {
    WeightRequest request;
    LoraSite site;
    /// One for each of the request's modules.
    std::vector<Place> places;
    /// The order of its rows if the request is sorted for another, or of its columns if it has a
    /// sorted input. Empty means their own.
    std::vector<std::int32_t> order;
  };

  /// Gives it the next place.
  LoraSite add(const WeightRequest& request);
  /// Sets the entries' orders.
  void read_orders(TensorSource& tensors);

  std::int64_t slice_values() const { return entries.empty() ? 0 : entries.back().site.end; }

  std::vector<Entry> entries;
  /// The last part of the requests' names, for each bit of LoraSite::kind.
  std::vector<std::string> kinds;
};

}  // namespace sailfin
