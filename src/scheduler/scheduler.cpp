#include "scheduler/scheduler.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "core/math.h"

namespace sailfin {
namespace {

constexpr std::int64_t kTopRank = std::numeric_limits<std::int64_t>::min();

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options)
    : options_(options),
      pool_(options.page_count, options.page_size),
      free_slots_(options.max_sequences) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

void Scheduler::add(std::shared_ptr<Sequence> sequence) {
  Sequence& added = *sequence;
  added.arrival_ = arrivals_++;
  Sequence::Queue& queue = waiting_[added.rank_];
  added.place_ = queue.insert(queue.end(), std::move(sequence));
  ++waiting_count_;
  added.state_ = State::kWaiting;
}

void Scheduler::finish(Sequence& sequence) {
  if (sequence.state_ == State::kRunning) {
    release(sequence);
    running_.erase(sequence.place_);
  } else if (sequence.state_ == State::kWaiting) {
    Sequence::Queue dropped;
    leave_queue(sequence, dropped);
  }
  sequence.state_ = State::kFinished;
  sequence.tokens_ = std::vector<TokenId>();
  sequence.pages_ = std::vector<PageId>();
}

void Scheduler::schedule(std::vector<Chunk>& step) {
  step.clear();
  dismiss_fully_scheduled();
  grow_running();
  Budget budget{.rows = options_.max_rows};
  // A sequence is admitted only into rows that the others left over, so only the youngest can be
  // short of the end of its prompt, and a long prompt never takes the row of a decoding one.
  for (const auto& sequence : running_) {
    if (sequence->is_sitting_out_) {
      keep_room_for(*sequence, /*rows=*/1, budget);
    } else {
      step.push_back(take_chunk(sequence, budget));
    }
  }
  while (budget.rows > 0 && !waiting_.empty() && admit(*waiting_.begin()->second.front(), budget)) {
    step.push_back(take_chunk(running_.back(), budget));
    make_up_for_overtaking(*running_.back());
  }
}

void Scheduler::retire(const Chunk& chunk, std::optional<TokenId> sampled) {
  Sequence& sequence = *chunk.sequence;
  if (sequence.is_finished()) return;
  --sequence.steps_in_flight_;
  if (sampled) {
    --sequence.samples_in_flight_;
    sequence.tokens_.push_back(*sampled);
  }
  if (sequence.ends_after(chunk.end() - 1)) finish(sequence);
}

void Scheduler::sit_out(Chunk& chunk) {
  Sequence& sequence = *chunk.sequence;
  --chunk.count;
  chunk.samples = false;
  chunk.has_sat_out = true;
  --sequence.computed_;
  --sequence.samples_in_flight_;
  sequence.is_sitting_out_ = true;
}

std::vector<std::shared_ptr<Sequence>> Scheduler::sequences() const {
  std::vector<std::shared_ptr<Sequence>> all(running_.begin(), running_.end());
  for (const auto& [priority, queue] : waiting_) all.insert(all.end(), queue.begin(), queue.end());
  return all;
}

/// Their room goes to others in the very next step, not only once the last result is in.
void Scheduler::dismiss_fully_scheduled() {
  std::erase_if(running_, [this](const std::shared_ptr<Sequence>& sequence) {
    if (sequence->computed_ < sequence->final_positions()) return false;
    release(*sequence);
    sequence->state_ = State::kLeaving;
    return true;
  });
}

/// Finds room for each one's next position. It comes before any chunk is taken, because a victim
/// may be older than the sequence that needs its pages.
void Scheduler::grow_running() {
  for (auto next = running_.begin(); next != running_.end();) {
    Sequence& sequence = **next;
    if (std::ssize(sequence.pages_) == pages_needed_now(sequence)) {
      ++next;
    } else if (pool_.available_pages() > 0) {
      sequence.pages_.push_back(pool_.allocate());
    } else {
      Sequence& victim = choose_victim();
      if (&victim == &sequence) ++next;
      preempt(victim);
    }
  }
}

/// The youngest of the least urgent.
Sequence& Scheduler::choose_victim() const {
  return **std::ranges::max_element(running_.rbegin(), running_.rend(), {}, &Sequence::rank_);
}

/// Takes the pages for the whole prompt at once: two half-computed prompts could starve each other.
bool Scheduler::admit(Sequence& sequence, const Budget& budget) {
  // A preempted sequence starts again from tokens that the host must know.
  if (free_slots_.empty() || sequence.steps_in_flight_ > 0) return false;
  if (sequence.tokens_.empty()) {
    sequence.tokens_.assign(sequence.prompt_.begin(), sequence.prompt_.end());
  }
  const PrefixId prefix = find_cached_pages(sequence);
  const int pages = pages_needed_now(sequence);
  const auto held_already =
      std::ranges::count_if(hits_, [this](PageId page) { return pool_.holders(page) > 0; });
  const int reserve = budget.reserved_pages + (may_grow(sequence) ? 1 : 0);
  if (pages - held_already + reserve > pool_.available_pages()) return false;

  for (const PageId page : hits_) pool_.share(page);
  sequence.pages_ = hits_;
  while (std::ssize(sequence.pages_) < pages) sequence.pages_.push_back(pool_.allocate());
  sequence.published_pages_ = static_cast<int>(hits_.size());
  sequence.published_prefix_ = prefix;
  sequence.computed_ = sequence.published_pages_ * options_.page_size;
  if (!sequence.was_preempted_) sequence.cached_tokens_ = sequence.computed_;

  sequence.slot_ = free_slots_.back();
  free_slots_.pop_back();
  sequence.has_sampled_in_slot_ = false;
  sequence.is_sitting_out_ = false;
  sequence.state_ = State::kRunning;
  leave_queue(sequence, running_);
  return true;
}

PrefixId Scheduler::find_cached_pages(const Sequence& sequence) {
  // The cache has no logits: a position whose prediction is wanted must be computed.
  const bool is_scoring = sequence.first_unscored_ < sequence.prompt_length() - 1;
  const int usable = is_scoring ? sequence.first_unscored_ : sequence.known_length() - 1;
  hits_.clear();
  PrefixId prefix = pool_.root_of(sequence.scheduling_.cache_scope);
  for (int index = 0; index < usable / options_.page_size; ++index) {
    const auto match = pool_.find(prefix, tokens_in_page(sequence, index));
    if (!match) break;
    hits_.push_back(match->page);
    prefix = match->prefix;
  }
  return prefix;
}

void Scheduler::make_up_for_overtaking(const Sequence& admitted) {
  const auto less_urgent = waiting_.upper_bound(admitted.priority());
  if (less_urgent == waiting_.end() || ++overtakes_ < kOvertakesPerPromotion) return;
  overtakes_ = 0;
  const auto first_arrival = [](const auto& queue) { return queue.second.front()->arrival_; };
  Sequence& oldest =
      *std::ranges::min_element(less_urgent, waiting_.end(), {}, first_arrival)->second.front();
  if (oldest.arrival_ > admitted.arrival_) return;
  leave_queue(oldest, waiting_[kTopRank]);
  oldest.rank_ = kTopRank;
  ++waiting_count_;
}

void Scheduler::keep_room_for(const Sequence& sequence, int rows, Budget& budget) const {
  budget.rows -= rows;
  if (may_grow(sequence)) ++budget.reserved_pages;
}

Chunk Scheduler::take_chunk(const std::shared_ptr<Sequence>& owner, Budget& budget) {
  Sequence& sequence = *owner;
  const int wanted = std::min(sequence.length(), sequence.final_positions()) - sequence.computed_;
  Chunk chunk{.sequence = owner,
              .start = sequence.computed_,
              .count = std::min(wanted, budget.rows),
              .first_scored = sequence.first_unscored_};
  const int scored_end = std::min(chunk.end(), sequence.prompt_length() - 1);
  chunk.scored_count = std::max(scored_end - chunk.first_scored, 0);
  chunk.samples = chunk.end() == sequence.length();
  chunk.is_first_sample_in_slot =
      chunk.samples && !std::exchange(sequence.has_sampled_in_slot_, true);

  keep_room_for(sequence, chunk.count, budget);
  sequence.computed_ = chunk.end();
  sequence.first_unscored_ += chunk.scored_count;
  if (chunk.samples) ++sequence.samples_in_flight_;
  ++sequence.steps_in_flight_;
  publish(sequence);
  return chunk;
}

void Scheduler::preempt(Sequence& sequence) {
  release(sequence);
  sequence.state_ = State::kWaiting;
  sequence.was_preempted_ = true;
  const auto is_more_urgent = [&](const auto& other) {
    return other->priority() < sequence.priority();
  };
  if (std::ranges::any_of(running_, is_more_urgent) &&
      ++sequence.times_displaced_ >= kMostDisplacements) {
    sequence.rank_ = kTopRank;
  }
  Sequence::Queue& queue = waiting_[sequence.rank_];
  queue.splice(queue.begin(), running_, sequence.place_);
  ++waiting_count_;
  ++preemptions_;
}

void Scheduler::leave_queue(Sequence& sequence, Sequence::Queue& target) {
  const auto queue = waiting_.find(sequence.rank_);
  target.splice(target.end(), queue->second, sequence.place_);
  if (queue->second.empty()) waiting_.erase(queue);
  --waiting_count_;
}

/// Even a later sequence of the same step may share these pages, because each layer writes the
/// cache for all rows before any row attends.
void Scheduler::publish(Sequence& sequence) {
  if (!options_.caches_prefixes) return;
  const int full_pages = std::min(sequence.computed_, sequence.known_length()) / options_.page_size;
  for (int& index = sequence.published_pages_; index < full_pages; ++index) {
    sequence.published_prefix_ = pool_.publish(sequence.pages_[index], sequence.published_prefix_,
                                               tokens_in_page(sequence, index));
  }
}

void Scheduler::release(Sequence& sequence) {
  publish(sequence);
  // The tail goes first and so is evicted first: it is of no use without what precedes it.
  for (; !sequence.pages_.empty(); sequence.pages_.pop_back()) {
    pool_.release(sequence.pages_.back());
  }
  free_slots_.push_back(sequence.slot_);
}

int Scheduler::pages_needed_now(const Sequence& sequence) const {
  return ceil_div(std::min(sequence.length(), sequence.final_positions()), options_.page_size);
}

bool Scheduler::may_grow(const Sequence& sequence) const {
  return pages_needed_now(sequence) < ceil_div(sequence.final_positions(), options_.page_size);
}

std::span<const TokenId> Scheduler::tokens_in_page(const Sequence& sequence, int index) const {
  const std::size_t page_size = options_.page_size;
  return sequence.tokens().subspan(index * page_size, page_size);
}

}  // namespace sailfin
