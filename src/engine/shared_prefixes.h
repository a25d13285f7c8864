#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "cache/page_pool.h"
#include "models/model_spec.h"
#include "ops/planner.h"

namespace sailfin {

/// When it pays to attend to a prefix once for all the sequences that have its pages.
struct SharingRule {
  /// As in SharingCost.
  double reads = 1;
  /// The keys that a step must be spared reading, to make up for the kernels that it adds.
  double least_keys = 0;
};

/// Unset if the device or the model's attention cannot share.
std::optional<SharingRule> sharing_rule(const Planner& planner, const ModelSpec& model,
                                        DType cache_type, int tp_size);

struct PrefixReader {
  /// The pages of a group that keeps all tokens, as far as they are full before the span begins.
  std::span<const PageId> pages;
  SequenceSpan* span = nullptr;
};

/// Sets SequenceSpan::shared for the prefixes that are worth it, and says whether any is. Reorders
/// the readers.
bool mark_shared_prefixes(std::span<PrefixReader> readers, int page_size, const SharingRule& rule);

/// Of the keys that the spans attend to, the share that is read.
double read_share(std::span<const SequenceSpan> spans);

}  // namespace sailfin
