#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <utility>

#include "engine/draft/acceptance.h"
#include "engine/images/prompt_images.h"
#include "engine/output/output_builder.h"
#include "engine/request/accepted_request.h"
#include "engine/request/mask_builder.h"
#include "ops/slots.h"
#include "scheduler/sequence.h"

namespace sailfin {

/// One of a request's `n` replies. Its Sequence belongs to the step thread.
struct Choice : Sequence {
  Choice(std::shared_ptr<const AcceptedRequest> accepted, int choice_index,
         std::uint64_t choice_seed, int choice_dp_rank)
      : Sequence(
            accepted->prompt, accepted->max_tokens, accepted->prompt_logprobs.has_value(),
            {.priority = accepted->priority,
             .cache_scope = accepted->cache_scope,
             .extra_rows = accepted->extra_rows,
             .rows_per_scored = accepted->rows_per_scored,
             .may_sit_out = accepted->rules != nullptr,
             .is_handed_over = accepted->is_handed_over,
             .tiles = accepted->images ? accepted->images->tiles : std::span<const PromptTile>(),
             .keys = accepted->images ? accepted->images->keys : std::span<const TokenId>(),
             .lora = accepted->lora.get()}),
        request(std::move(accepted)),
        index(choice_index),
        seed(choice_seed),
        dp_rank(choice_dp_rank) {}

  const std::shared_ptr<const AcceptedRequest> request;
  const int index;
  const std::uint64_t seed;
  /// Counted through all replicas.
  const int dp_rank;
  /// How many of the sequences that the router counted arrive with it.
  int routed = 1;

  /// Set by any thread once no further Output is wanted: the last has gone, or the caller left.
  std::atomic<bool> is_closed = false;
  /// Set once, before its first step.
  std::chrono::steady_clock::time_point scheduled_at;
  /// Belongs to the step thread, from the first mask on.
  std::unique_ptr<MaskBuilder> masks;
  // These belong to the step thread.
  /// While it needs masks: those in its slot after the last step that was retired.
  std::array<TokenId, kMostDrafts> drafts = {};
  Acceptance acceptance;
  /// Belongs to the output thread.
  std::unique_ptr<OutputBuilder> builder;
};

using Choices = std::vector<std::shared_ptr<Choice>>;

/// The engine schedules nothing but choices.
inline const Choice& choice_of(const Chunk& chunk) {
  return static_cast<const Choice&>(*chunk.sequence);
}

}  // namespace sailfin
