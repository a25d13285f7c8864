#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "cache/cache_manager.h"
#include "core/range.h"
#include "images/digest.h"
#include "images/pixels.h"
#include "sailfin/request.h"

namespace sailfin {

/// The positions of a prompt that one tile of an image takes.
struct PromptTile {
  /// Tiles with one key have the same features.
  Digest key = {};
  int first = 0;
  /// In tokens.
  ImageSize grid;

  int tokens() const { return grid.height * grid.width; }
  int end() const { return first + tokens(); }
};

/// What a request says about how its sequences are scheduled.
struct SchedulingParams {
  /// Lower is more urgent.
  std::int64_t priority = 0;
  /// Only sequences of one scope share pages.
  std::string_view cache_scope;
  /// Rows of a step's budget that it takes beside its positions, for as long as it runs. They must
  /// be fewer than SchedulerOptions::max_rows.
  int extra_rows = 0;
  /// What each position but the first takes of the budget, in a chunk that scores the prompt.
  int rows_per_scored = 1;
  /// Whether Scheduler::sit_out() may be called for it.
  bool may_sit_out = false;
  /// As in SnapshotRules::Progress.
  bool is_handed_over = false;
  /// By rising position. The prompt goes on after the last.
  std::span<const PromptTile> tiles;
  /// With tiles: what the prefix cache takes for the prompt's first tokens, since all images have
  /// the same ids.
  std::span<const TokenId> keys;
  /// Null for the base model.
  const LoraAdapter* lora = nullptr;
};

/// One continuation of one prompt. Only the Scheduler moves it on.
///
/// Position p holds token p. Computing it writes its keys and values, and predicts token p + 1.
///
/// The host cannot know how many drafts the steps in flight will accept. It counts as if none
/// passed, and keeps room for them all.
class Sequence {
 public:
  using Queue = std::list<std::shared_ptr<Sequence>>;

  /// `prompt` and what `scheduling` points to must outlive the sequence. It ends after `max_tokens`
  /// more at most.
  Sequence(std::span<const TokenId> prompt, int max_tokens, bool scores_prompt,
           SchedulingParams scheduling = {})
      : prompt_(prompt),
        scheduling_(scheduling),
        rank_(scheduling.priority),
        max_length_(prompt_length() + max_tokens),
        first_unscored_(scores_prompt ? 0 : prompt_length() - 1) {}

  int prompt_length() const { return static_cast<int>(prompt_.size()); }
  std::int64_t priority() const { return scheduling_.priority; }
  const LoraAdapter* lora() const { return scheduling_.lora; }
  /// Whether it has given way so often that it now counts as the most urgent.
  bool is_promoted() const { return rank_ != priority(); }
  /// Whether it has a token to sample or to score at all.
  bool needs_model() const { return first_unscored_ < max_length_ - 1; }
  bool is_finished() const { return state_ == State::kFinished; }

  std::span<const PromptTile> tiles() const { return scheduling_.tiles; }
  /// Those that have any of the positions from `start` up to `end`.
  std::span<const PromptTile> tiles_within(int start, int end) const {
    const auto first = std::ranges::upper_bound(tiles(), start, {}, &PromptTile::end);
    return {first, std::ranges::lower_bound(first, tiles().end(), end, {}, &PromptTile::first)};
  }

  /// For the steps that are yet to be scheduled. They verify fewer if room is short.
  void ask_for_drafts(int count) { wanted_drafts_ = count; }

  // These hold from the first step until the sequence is finished.
  /// The prompt, and the sampled tokens that have reached the host.
  std::span<const TokenId> tokens() const { return tokens_; }
  /// How much of the prompt came from the prefix cache at first.
  int cached_tokens() const { return cached_tokens_; }
  int preemptions() const { return preemptions_; }
  /// How many more it may gain.
  int tokens_left() const { return max_length_ - known_length(); }

  // These hold while it runs.
  int slot() const { return slot_; }
  /// If it has an adapter.
  int lora_slot() const { return lora_slot_; }
  const PageTable& page_table() const { return page_table_; }

 private:
  friend class LoraGate;
  friend class Scheduler;

  /// kHeld waits for its adapter. kLeaving has had its last step scheduled, and holds nothing while
  /// it waits for the result.
  enum class State { kNew, kHeld, kWaiting, kRunning, kLeaving, kFinished };

  /// tokens(), as the prefix cache knows them.
  std::span<const TokenId> keys() const { return keys_.empty() ? tokens_ : keys_; }
  int known_length() const { return static_cast<int>(tokens_.size()); }
  bool is_scoring() const { return first_unscored_ < prompt_length() - 1; }
  int length() const { return known_length() + samples_in_flight_; }
  /// The last token predicts nothing that is wanted, so it is never computed.
  int final_positions() const { return max_length_ - 1; }

  std::span<const TokenId> prompt_;
  SchedulingParams scheduling_;
  /// The priority that it is scheduled by.
  std::int64_t rank_;
  /// How many were added before it.
  std::int64_t arrival_ = 0;
  /// How often it was preempted while a more urgent one ran on.
  int times_displaced_ = 0;
  int max_length_;
  State state_ = State::kNew;
  Queue::iterator place_;

  /// Empty until it is first in the queue, so that many waiting choices share one prompt.
  std::vector<TokenId> tokens_;
  /// Empty without tiles.
  std::vector<TokenId> keys_;
  int samples_in_flight_ = 0;
  int drafts_in_flight_ = 0;
  int steps_in_flight_ = 0;
  /// The first position whose prediction of the prompt is wanted and has not been scheduled.
  int first_unscored_;
  int cached_tokens_ = 0;
  int preemptions_ = 0;

  int wanted_drafts_ = 0;

  int slot_ = 0;
  int lora_slot_ = 0;
  /// Those that its slot has, once the scheduled steps have run.
  int ready_drafts_ = 0;
  bool has_sampled_in_slot_ = false;
  /// It keeps its slot and its pages, but gets no row.
  bool is_sitting_out_ = false;
  /// The same, because the page that it needs next is held by a transfer.
  bool lacks_page_ = false;
  PageTable page_table_;
  /// The pages whose ids the slot has been sent.
  int sent_pages_ = 0;
  /// The positions that are in the cache at least, once the scheduled steps have run.
  int computed_ = 0;

  // For a model with a recurrent state.
  /// As in SnapshotRules::Progress.
  int parting_ = 0;
  /// The position of its next snapshot, or of the one that it has begun. Zero means none.
  int snapshot_position_ = 0;
};

/// One sequence's part of a step: `count` positions from `start`, or from up to `slack` later.
struct Chunk {
  std::shared_ptr<Sequence> sequence;
  int start = 0;
  int count = 0;
  int slack = 0;
  /// How many of them, at the end, hold drafts.
  int drafts = 0;
  /// How many a model is to draft after the step. See SchedulerOptions::lookahead.
  int next_drafts = 0;
  /// The pages, counted from the sequence's start, whose ids its slot does not have yet.
  Range new_pages;
  /// Each of `scored_count` positions from `first_scored` scores the prompt's next token.
  int first_scored = 0;
  int scored_count = 0;
  /// Whether the position before the drafts samples a new token, as each of theirs then does.
  bool samples = false;
  /// Whether that is the first since the sequence got its slot. All its tokens are known then.
  bool is_first_sample_in_slot = false;
  /// If it sat out: how many more positions it was launched with, whose samples are void.
  int void_samples = 0;
  /// Whether its adapter must be copied to its slot before the step.
  bool loads_lora = false;

  // The pages of recurrent states, as in StateSpan. They hold as long as the page table does.
  std::span<const PageId> source;
  std::span<const PageId> snapshot;
  int snapshot_position = 0;

  /// For each of its positions that is in a tile, the row in the cache of features.
  std::vector<std::int32_t> feature_rows;

  int end() const { return start + count; }
  int sampled_count() const { return samples ? 1 + drafts : 0; }
  /// Whether only the device has its tokens and its start. It holds until a step is retired.
  bool is_on_device() const { return drafts > 0 || start >= std::ssize(sequence->tokens()); }
};

}  // namespace sailfin
