#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "scheduler/page_pool.h"
#include "scheduler/sequence.h"

namespace sailfin {

struct SchedulerOptions {
  int max_sequences = 0;
  /// The most positions in one step.
  int max_rows = 0;
  /// Enough for the longest sequence on its own.
  int page_count = 0;
  int page_size = 0;
  bool caches_prefixes = true;
};

/// Decides what each step computes. The most urgent is admitted first and preempted last; among
/// equals, the oldest is. So that none starves, one that keeps giving way to more urgent ones is
/// promoted above them.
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

  explicit Scheduler(const SchedulerOptions& options);

  /// The sequence must need the model.
  void add(std::shared_ptr<Sequence> sequence);
  /// Ends a sequence in any state. The caller must own it.
  void finish(Sequence& sequence);

  /// Replaces `step` with the next one, which is empty if nothing can run before a step retires.
  /// The sequences' slots and pages hold until the next call that changes the scheduler.
  void schedule(std::vector<Chunk>& step);
  /// Takes a chunk's result, with a token if it sampled. Finishes a sequence at its full length.
  void retire(const Chunk& chunk, std::optional<TokenId> sampled);

  /// Takes back the sampling position of a chunk of the newest step, which must sample no token.
  /// The host must know the position's token. It is computed again after resume() or preemption.
  static void sit_out(Chunk& chunk);
  static void resume(Sequence& sequence) { sequence.is_sitting_out_ = false; }

  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return waiting_count_; }
  std::int64_t preemptions() const { return preemptions_; }
  const PagePool& pool() const { return pool_; }
  /// All that are running or waiting.
  std::vector<std::shared_ptr<Sequence>> sequences() const;

 private:
  using State = Sequence::State;

  /// What is left while a step is put together.
  struct Budget {
    int rows = 0;
    /// One for each running sequence that may still grow. Admitting a sequence into these would
    /// only have it preempted a few steps later.
    int reserved_pages = 0;
  };

  void dismiss_fully_scheduled();
  void grow_running();
  Sequence& choose_victim() const;
  bool admit(Sequence& sequence, const Budget& budget);
  PrefixId find_cached_pages(const Sequence& sequence);
  void make_up_for_overtaking(const Sequence& admitted);
  void keep_room_for(const Sequence& sequence, int rows, Budget& budget) const;
  Chunk take_chunk(const std::shared_ptr<Sequence>& owner, Budget& budget);
  void preempt(Sequence& sequence);
  /// Moves it from the queue to the end of `target`.
  void leave_queue(Sequence& sequence, Sequence::Queue& target);
  void publish(Sequence& sequence);
  void release(Sequence& sequence);

  int pages_needed_now(const Sequence& sequence) const;
  bool may_grow(const Sequence& sequence) const;
  std::span<const TokenId> tokens_in_page(const Sequence& sequence, int index) const;

  SchedulerOptions options_;
  PagePool pool_;
  std::vector<int> free_slots_;
  /// In the order of admission.
  Sequence::Queue running_;
  /// By rank, each oldest first. None is empty.
  std::map<std::int64_t, Sequence::Queue> waiting_;
  int waiting_count_ = 0;
  /// What find_cached_pages() found.
  std::vector<PageId> hits_;
  std::int64_t preemptions_ = 0;
  std::int64_t arrivals_ = 0;
  int overtakes_ = 0;
};

}  // namespace sailfin
