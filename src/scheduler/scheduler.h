#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "cache/cache_manager.h"
#include "scheduler/lora_gate.h"
#include "scheduler/sequence.h"
#include "scheduler/snapshot_rules.h"
#include "scheduler/step_pace.h"
#include "scheduler/tower_scheduler.h"

namespace sailfin {

struct SchedulerOptions {
  int max_sequences = 0;
  /// The most positions in one step.
  int max_rows = 0;
  /// Drafts are verified only while they and the running sequences are no more than this.
  int max_sampled_rows = 0;
  /// Every position is below this, those of drafts too.
  int max_length = 0;
  /// As in CacheSpec. Enough for the longest sequence on its own.
  int blocks = 0;
  bool caches_prefixes = true;
  /// The positions past a chunk that a model fills as it drafts. If it is zero, drafts cost no room
  /// and every sample brings all that a sequence may ask for.
  int lookahead = 0;
  SnapshotRules snapshots;
  /// The most that the host tier will have.
  int host_pages = 0;
  StepPace pace;
  TowerOptions tower;
  /// The most adapters in one step.
  int lora_slots = 0;
};

/// Tokens of prompts, counted when a sequence is first admitted.
struct HitCounts {
  std::int64_t queried = 0;
  std::int64_t on_device = 0;
  std::int64_t on_host = 0;
};

/// Decides what each step computes. The most urgent is admitted first and preempted last; among
/// equals, the oldest is. So that none starves, one that keeps giving way to more urgent ones is
/// promoted above them. A prompt that takes several steps gives up to half of each to much shorter
/// ones.
///
/// A step may be scheduled before the earlier ones have been retired, but every step must run, and
/// in order. That is what lets a page or a slot go to its next owner while a step in flight still
/// uses it, and lets a page be shared before it has been written.
class Scheduler {
 public:
  /// Of the admissions that pass a less urgent sequence, every so many promote the oldest such.
  static constexpr int kOvertakesPerPromotion = 32;
  /// A sequence is promoted once it has lost its pages to more urgent ones so often.
  static constexpr int kMostDisplacements = 3;
  /// A prompt passes another that has so many times as much left to compute.
  static constexpr int kLongerToBePassed = 4;
  /// So many of the queue are searched for such prompts.
  static constexpr int kSearchedToPass = 8;

  Scheduler(const SchedulerOptions& options, CacheSpec spec);

  /// The sequence must need the model.
  void add(std::shared_ptr<Sequence> sequence);
  /// Ends a sequence in any state. The caller must own it.
  void finish(Sequence& sequence);

  /// Replaces `step` with the next one, which is empty if nothing can run before a step retires or
  /// a transfer ends.
  /// The sequences' slots and pages hold until the next call that changes the scheduler.
  /// `others_decode` says that the step also keeps the decoding of another scheduler waiting.
  void schedule(std::vector<Chunk>& step, bool others_decode = false);
  /// Takes the tokens that a chunk gained: if it sampled, its accepted drafts and one more, but at
  /// most Sequence::tokens_left(). Finishes a sequence at its full length.
  void retire(const Chunk& chunk, std::span<const TokenId> gained);

  /// Takes back the sampling position of a chunk of the newest step, which must sample no token.
  /// The chunk must not be on the device. It is computed again after resume() or preemption.
  static void sit_out(Chunk& chunk);
  static void resume(Sequence& sequence) { sequence.is_sitting_out_ = false; }

  // The host tier.
  /// Those that may start, given how many of this scheduler's steps with rows are not retired.
  Transfers take_transfers(int steps_in_flight) {
    return cache_.host().take_transfers(steps_in_flight);
  }
  /// `progress` is the least of all ranks'.
  void advance(const TransferProgress& progress) { cache_.host().advance(progress); }

  /// Its work() goes with the latest step.
  const TowerScheduler& tower() const { return tower_; }
  bool has_decoders() const;
  const HitCounts& hits() const { return hits_; }
  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return waiting_count_; }
  std::int64_t preemptions() const { return preemptions_; }
  const CacheManager& cache() const { return cache_; }
  /// For its journal and its parcels.
  CacheManager& cache() { return cache_; }
  /// All that are running or waiting.
  std::vector<std::shared_ptr<Sequence>> sequences() const;
  /// As in LoraGate.
  void list_loras(std::vector<std::string>& of_running,
                  std::vector<std::string>& of_waiting) const {
    gate_.list_names(running_, of_running, of_waiting);
  }

 private:
  using State = Sequence::State;

  /// What is left while a step is put together.
  struct Budget {
    /// Beyond the one that is kept for each running sequence.
    int rows = 0;
    /// For each sequence.
    int drafts = 0;
    /// A block for each running sequence that may still grow. Admitting a sequence into these would
    /// only have it preempted a few steps later.
    int reserved_pages = 0;
    /// For prompts, as StepPace estimates them.
    double seconds = std::numeric_limits<double>::infinity();
    /// Whether a prompt was cut short, so that none may follow it.
    bool is_closed = false;
  };

  /// Each takes the place in the queue that it would have had without waiting for its adapter.
  void enqueue(Sequence::Queue passed);
  void leave_gate(Sequence& sequence);
  void dismiss_fully_scheduled();
  void grow_running();
  Sequence& choose_victim() const;
  Budget open_budget() const;
  void schedule_prompts(std::vector<Chunk>& step, Budget& budget);
  /// Gives part of the step to prompts that are much shorter than `leader`, and takes those out
  /// of `ready`.
  void let_pass(const Sequence& leader, std::vector<const Sequence*>& ready,
                std::vector<Chunk>& step, Budget& budget);
  /// Also schedules it, unless its pages are on their way. It may have `most_due` to compute.
  bool admit(Sequence& sequence, int most_due, std::vector<Chunk>& step, Budget& budget);
  /// Whether an unfinished prompt is about to compute the page after a hit's `shared_pages`.
  bool has_forerunner(const Sequence& sequence, int usable, int shared_pages) const;
  void start(Sequence& sequence, const CacheManager::Hit& hit);
  void make_up_for_overtaking(const Sequence& admitted);
  int drafts_for(const Sequence& sequence, const Budget& budget) const;
  void plan_drafting(Chunk& chunk, const Budget& budget);
  /// Of the `due` positions, those that its next chunk may have.
  int positions_at_once(const Sequence& sequence, int due) const;
  void plan_state(Chunk& chunk, const Budget& budget);
  /// `latest` is as in SnapshotRules::Progress.
  int snapshot_after(const Sequence& sequence, int latest) const;
  /// Of its `due` positions, those that the budget has rows and time for. `step` is the one so far.
  int affordable(const Sequence& sequence, int due, std::span<const Chunk> step,
                 const Budget& budget) const;
  void add_prompt(const Sequence& sequence, std::vector<Chunk>& step, Budget& budget);
  /// Of `most` positions, those that its next chunk can have with the features of its tiles, which
  /// may be none. To finish a tile that must stay whole, it may be more.
  int fit_to_tiles(Sequence& sequence, int most, std::span<const Chunk> step, Budget& budget);
  /// The least end of its next chunk.
  int least_end(const Sequence& sequence) const;
  /// It has at most `most` positions.
  Chunk take_chunk(const std::shared_ptr<Sequence>& owner, int most, Budget& budget);
  void preempt(Sequence& sequence);
  /// Moves it from the queue to the end of `target`.
  void leave_queue(Sequence& sequence, Sequence::Queue& target);
  void publish(Sequence& sequence);
  void release(Sequence& sequence, bool has_ended);

  bool can_run(const Sequence& sequence) const;
  /// The latest position at which its next chunk may start.
  static int latest_start(const Sequence& sequence);
  static int positions_due(const Sequence& sequence);
  static int positions_left(const Sequence& sequence);
  /// What each position of its next chunk but the first takes of the budget.
  static int rows_per_position(const Sequence& sequence);
  int reserve_for(const Sequence& sequence) const;

  SchedulerOptions options_;
  CacheManager cache_;
  TowerScheduler tower_;
  std::vector<int> free_slots_;
  LoraGate gate_;
  /// In the order of admission.
  Sequence::Queue running_;
  /// While a step is put together: those of them that had more than a decode's row to compute.
  std::vector<Sequence*> prompts_;
  /// By rank, each oldest first. None is empty.
  std::map<std::int64_t, Sequence::Queue> waiting_;
  /// With those that the gate holds.
  int waiting_count_ = 0;
  std::int64_t preemptions_ = 0;
  std::int64_t arrivals_ = 0;
  int overtakes_ = 0;
  HitCounts hits_;
};

}  // namespace sailfin
