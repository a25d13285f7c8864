#include "scheduler/scheduler.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <numeric>
#include <ranges>
#include <utility>

#include "core/math.h"

namespace sailfin {
namespace {

constexpr std::int64_t kTopRank = std::numeric_limits<std::int64_t>::min();

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options, CacheSpec spec)
    : options_(options),
      cache_(std::move(spec), options.blocks, options.max_length, options.caches_prefixes,
             options.host_pages),
      tower_(options.tower),
      free_slots_(options.max_sequences),
      gate_(options.lora_slots) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

void Scheduler::add(std::shared_ptr<Sequence> sequence) {
  Sequence& added = *sequence;
  added.arrival_ = arrivals_++;
  ++waiting_count_;
  if (added.lora() != nullptr) return enqueue(gate_.enter(std::move(sequence)));
  Sequence::Queue& queue = waiting_[added.rank_];
  added.place_ = queue.insert(queue.end(), std::move(sequence));
  added.state_ = State::kWaiting;
}

void Scheduler::finish(Sequence& sequence) {
  if (sequence.state_ == State::kRunning) {
    release(sequence, /*has_ended=*/true);
    running_.erase(sequence.place_);
  } else if (sequence.state_ == State::kWaiting) {
    Sequence::Queue dropped;
    leave_queue(sequence, dropped);
  } else if (sequence.state_ == State::kHeld) {
    --waiting_count_;
  }
  leave_gate(sequence);
  sequence.state_ = State::kFinished;
  sequence.tokens_ = std::vector<TokenId>();
  sequence.keys_ = std::vector<TokenId>();
}

void Scheduler::schedule(std::vector<Chunk>& step, bool others_decode) {
  step.clear();
  tower_.start_step();
  dismiss_fully_scheduled();
  grow_running();
  Budget budget = open_budget();
  prompts_.clear();
  for (const auto& sequence : running_) {
    const bool has_tiles_left =
        !sequence->tiles().empty() && sequence->computed_ < sequence->tiles().back().end();
    if (positions_left(*sequence) > 1 || has_tiles_left) {
      prompts_.push_back(sequence.get());
    } else if (can_run(*sequence)) {
      step.push_back(take_chunk(sequence, budget.rows + 1, budget));
    }
  }
  if (!prompts_.empty() || !waiting_.empty()) {
    if (!step.empty() || others_decode) budget.seconds = options_.pace.left_by(step, waiting());
    schedule_prompts(step, budget);
  }

  if (!step.empty()) cache_.host().count_step();
  for (const Chunk& chunk : step) {
    // So a long prompt goes to the host while its next chunk is computed.
    if (!chunk.sequence->scheduling_.is_handed_over) continue;
    cache_.pack_ahead(chunk.sequence->page_table_, chunk.start / cache_.spec().page_size());
  }
  // A sequence that waits with nothing ahead of it needs the transfers to come to an end.
  if (step.empty() && !waiting_.empty()) return;
  const CacheSpec& spec = cache_.spec();
  const std::int64_t pages_of_step =
      std::int64_t{ceil_div(options_.max_rows, spec.page_size())} * spec.groups();
  cache_.write_ahead(budget.reserved_pages + 2 * (pages_of_step + spec.state().pages));
}

void Scheduler::retire(const Chunk& chunk, std::span<const TokenId> gained) {
  Sequence& sequence = *chunk.sequence;
  if (sequence.is_finished()) return;
  --sequence.steps_in_flight_;
  if (chunk.samples) {
    --sequence.samples_in_flight_;
    sequence.drafts_in_flight_ -= chunk.drafts;
    sequence.computed_ += static_cast<int>(gained.size()) - 1;
    sequence.tokens_.insert(sequence.tokens_.end(), gained.begin(), gained.end());
    if (!sequence.keys_.empty())
      sequence.keys_.insert(sequence.keys_.end(), gained.begin(), gained.end());
  }
  if (chunk.samples ? sequence.tokens_left() == 0 : chunk.end() == sequence.final_positions()) {
    finish(sequence);
  }
}

void Scheduler::sit_out(Chunk& chunk) {
  Sequence& sequence = *chunk.sequence;
  chunk.void_samples = chunk.sampled_count();
  chunk.count -= chunk.void_samples;
  chunk.samples = false;
  sequence.drafts_in_flight_ -= std::exchange(chunk.drafts, 0);
  sequence.ready_drafts_ = 0;
  --sequence.computed_;
  --sequence.samples_in_flight_;
  sequence.is_sitting_out_ = true;
}

bool Scheduler::has_decoders() const {
  return std::ranges::any_of(running_, [](const auto& it) { return positions_left(*it) == 1; });
}

std::vector<std::shared_ptr<Sequence>> Scheduler::sequences() const {
  std::vector<std::shared_ptr<Sequence>> all = gate_.held();
  all.insert(all.end(), running_.begin(), running_.end());
  for (const auto& [priority, queue] : waiting_) all.insert(all.end(), queue.begin(), queue.end());
  return all;
}

void Scheduler::enqueue(Sequence::Queue passed) {
  const auto arrival_of = [](const std::shared_ptr<Sequence>& it) { return it->arrival_; };
  passed.sort(
      [&](const auto& one, const auto& other) { return arrival_of(one) < arrival_of(other); });
  // The youngest go first, so that no search passes those that were just added.
  while (!passed.empty()) {
    Sequence& sequence = *passed.back();
    Sequence::Queue& queue = waiting_[sequence.rank_];
    const auto is_younger = [&](const auto& other) {
      return arrival_of(other) > sequence.arrival_;
    };
    const bool is_last = queue.empty() || !is_younger(queue.back());
    queue.splice(is_last ? queue.end() : std::ranges::find_if(queue, is_younger), passed,
                 sequence.place_);
    sequence.state_ = State::kWaiting;
  }
}

void Scheduler::leave_gate(Sequence& sequence) {
  const State state = sequence.state_;
  const bool has_entered =
      state == State::kHeld || state == State::kWaiting || state == State::kRunning;
  if (has_entered && sequence.lora() != nullptr) enqueue(gate_.leave(sequence));
}

/// Their room goes to others in the very next step, not only once the last result is in.
void Scheduler::dismiss_fully_scheduled() {
  std::erase_if(running_, [this](const std::shared_ptr<Sequence>& sequence) {
    if (sequence->computed_ < sequence->final_positions()) return false;
    release(*sequence, /*has_ended=*/true);
    leave_gate(*sequence);
    sequence->state_ = State::kLeaving;
    return true;
  });
}

/// Finds room for each one's next position. It comes before any chunk is taken, because a victim
/// may be older than the sequence that needs its pages.
void Scheduler::grow_running() {
  for (const auto& sequence : running_) {
    publish(*sequence);
    cache_.slide(sequence->page_table_, sequence->computed_);
  }
  cache_.start_step();
  for (auto next = running_.begin(); next != running_.end();) {
    Sequence& sequence = **next;
    const int end = std::min(least_end(sequence), options_.max_length);
    sequence.lacks_page_ = cache_.grow(sequence.page_table_, end) < end;
    // A transfer gives its pages back in less time than a victim would lose.
    if (!sequence.lacks_page_ || cache_.host().is_busy()) {
      ++next;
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

Scheduler::Budget Scheduler::open_budget() const {
  Budget budget = {.rows = options_.max_rows};
  for (const auto& sequence : running_) {
    budget.rows -= sequence->scheduling_.extra_rows;
    budget.reserved_pages += reserve_for(*sequence);
  }
  // Drafts leave half of the rows to prompts.
  budget.drafts = std::min(options_.max_sampled_rows, budget.rows / 2) / std::max(running(), 1) - 1;
  // So no prompt takes the row of a decoding sequence, now or once it decodes itself.
  budget.rows -= running();
  return budget;
}

void Scheduler::schedule_prompts(std::vector<Chunk>& step, Budget& budget) {
  std::vector<const Sequence*> ready;
  std::ranges::copy_if(prompts_, std::back_inserter(ready),
                       [&](const Sequence* prompt) { return can_run(*prompt); });
  if (!ready.empty()) {
    const int due = positions_left(*ready.front());
    if (affordable(*ready.front(), due, step, budget) < due) {
      let_pass(*ready.front(), ready, step, budget);
    }
  }
  for (const Sequence* prompt : ready) {
    if (!budget.is_closed) add_prompt(*prompt, step, budget);
  }
  while (!waiting_.empty() &&
         admit(*waiting_.begin()->second.front(), options_.max_length, step, budget)) {
  }
}

void Scheduler::let_pass(const Sequence& leader, std::vector<const Sequence*>& ready,
                         std::vector<Chunk>& step, Budget& budget) {
  const int kept_rows = budget.rows / 2;
  const double kept_seconds = budget.seconds /= 2;
  budget.rows -= kept_rows;
  const int most_due = positions_left(leader) / kLongerToBePassed;
  const auto may_pass = [&](const Sequence& other) {
    return !budget.is_closed && other.priority() <= leader.priority();
  };
  for (auto next = ready.begin(); next != ready.end();) {
    const bool passes = may_pass(**next) && positions_left(**next) <= most_due;
    if (passes) add_prompt(**next, step, budget);
    next = passes ? ready.erase(next) : next + 1;
  }
  std::vector<Sequence*> searched;
  if (!waiting_.empty()) {
    for (const auto& sequence : waiting_.begin()->second | std::views::take(kSearchedToPass)) {
      searched.push_back(sequence.get());
    }
  }
  for (Sequence* sequence : searched) {
    // An admission may have promoted another.
    if (may_pass(*sequence) && sequence->rank_ == waiting_.begin()->first) {
      admit(*sequence, most_due, step, budget);
    }
  }
  budget.rows += kept_rows;
  budget.seconds = std::max(budget.seconds, 0.0) + kept_seconds;
  budget.is_closed = false;
}

bool Scheduler::admit(Sequence& sequence, int most_due, std::vector<Chunk>& step, Budget& budget) {
  if (budget.is_closed || budget.rows <= sequence.scheduling_.extra_rows) return false;
  // A preempted sequence starts again from tokens that the host must know.
  if (free_slots_.empty() || sequence.steps_in_flight_ > 0) return false;
  if (sequence.tokens_.empty()) {
    sequence.tokens_.assign(sequence.prompt_.begin(), sequence.prompt_.end());
    if (!sequence.tiles().empty()) {
      sequence.keys_ = sequence.tokens_;
      std::ranges::copy(sequence.scheduling_.keys, sequence.keys_.begin());
    }
  }
  // The cache has no logits: a position whose prediction is wanted must be computed.
  const int usable = sequence.is_scoring() ? sequence.first_unscored_ : sequence.known_length() - 1;
  const CacheManager::Hit hit =
      cache_.match(sequence.scheduling_.cache_scope, sequence.keys().first(usable));
  const int length = positions_due(sequence);
  if (hit.is_early || length - std::ssize(hit.prefixes) * cache_.spec().page_size() > most_due ||
      has_forerunner(sequence, usable, hit.shared_pages)) {
    return false;
  }
  const int reserve = budget.reserved_pages + reserve_for(sequence);
  const bool is_alone = running_.empty() && !cache_.host().is_busy();
  if (!is_alone && cache_.pages_to_admit(hit, length) + reserve > cache_.pool().available_pages()) {
    return false;
  }
  if (!cache_.save_for(hit, length, reserve)) return false;

  start(sequence, hit);
  budget.rows -= 1 + sequence.scheduling_.extra_rows;
  budget.reserved_pages = reserve;
  if (can_run(sequence)) add_prompt(sequence, step, budget);
  if (sequence.computed_ < length) prompts_.push_back(&sequence);
  make_up_for_overtaking(sequence);
  return true;
}

bool Scheduler::has_forerunner(const Sequence& sequence, int usable, int shared_pages) const {
  const int end = (shared_pages + 1) * cache_.spec().page_size();
  if (!options_.caches_prefixes || end > usable) return false;
  return std::ranges::any_of(prompts_, [&](const Sequence* other) {
    return other->computed_ < end && end <= other->known_length() &&
           other->scheduling_.cache_scope == sequence.scheduling_.cache_scope &&
           std::ranges::equal(other->keys().first(end), sequence.keys().first(end));
  });
}

void Scheduler::start(Sequence& sequence, const CacheManager::Hit& hit) {
  const int loaded_tokens = cache_.admit(sequence.page_table_, hit, positions_due(sequence));
  const int page_size = cache_.spec().page_size();
  sequence.computed_ = static_cast<int>(hit.prefixes.size()) * page_size;
  if (sequence.preemptions_ == 0) {
    sequence.cached_tokens_ = sequence.computed_;
    hits_.queried += sequence.prompt_length();
    hits_.on_device += sequence.computed_ - loaded_tokens;
    hits_.on_host += loaded_tokens;
  }
  if (cache_.spec().has_state() && options_.caches_prefixes) {
    sequence.parting_ = hit.shared_pages * page_size;
    sequence.snapshot_position_ = snapshot_after(sequence, sequence.computed_);
  }

  sequence.slot_ = free_slots_.back();
  free_slots_.pop_back();
  sequence.sent_pages_ = 0;
  sequence.ready_drafts_ = 0;
  sequence.has_sampled_in_slot_ = false;
  sequence.is_sitting_out_ = false;
  sequence.lacks_page_ = false;
  sequence.state_ = State::kRunning;
  leave_queue(sequence, running_);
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

int Scheduler::drafts_for(const Sequence& sequence, const Budget& budget) const {
  return std::max(std::min({sequence.wanted_drafts_, sequence.ready_drafts_, budget.drafts,
                            sequence.final_positions() - sequence.computed_ - 1,
                            options_.max_length - latest_start(sequence) - 1}),
                  0);
}

void Scheduler::plan_drafting(Chunk& chunk, const Budget& budget) {
  Sequence& sequence = *chunk.sequence;
  int end = chunk.end() + chunk.slack;
  if (options_.lookahead == 0) {
    sequence.ready_drafts_ = chunk.samples ? std::numeric_limits<int>::max() : 0;
  } else {
    const int left = sequence.final_positions() - (chunk.end() - chunk.drafts) - 1;
    const int wanted = std::min({sequence.wanted_drafts_, budget.drafts, left});
    const int reach = end + options_.lookahead;
    if (chunk.samples && wanted > 0 && reach <= options_.max_length &&
        cache_.grow(sequence.page_table_, reach) == reach) {
      chunk.next_drafts = wanted;
      end = reach;
    }
    sequence.ready_drafts_ = chunk.next_drafts;
  }
  const int pages = std::max(ceil_div(end, cache_.spec().page_size()), sequence.sent_pages_);
  chunk.new_pages = {sequence.sent_pages_, pages - sequence.sent_pages_};
  sequence.sent_pages_ = pages;
}

int Scheduler::positions_at_once(const Sequence& sequence, int due) const {
  if (!cache_.spec().has_state() || due == 1) return due;
  // Only a short span can be taken back from a state, so the position that samples gets its own.
  const int most = sequence.scheduling_.may_sit_out ? due - 1 : due;
  // A span saves one snapshot.
  const int first = sequence.snapshot_position_;
  const bool has_two =
      first > sequence.computed_ && snapshot_after(sequence, first) <= sequence.computed_ + most;
  return has_two ? first - sequence.computed_ : most;
}

void Scheduler::plan_state(Chunk& chunk, const Budget& budget) {
  Sequence& sequence = *chunk.sequence;
  PageTable& table = sequence.page_table_;
  chunk.source = cache_.take_source(table);
  if (chunk.source.empty() && chunk.start > 0) chunk.source = table.state();

  // Under drafts only the device knows which step gets there. All that may are given the pages, and
  // the last one that does leaves a state of accepted tokens alone.
  const int position = sequence.snapshot_position_;
  if (position <= chunk.start || position > chunk.end() + chunk.slack) return;
  if (table.snapshot().empty()) {
    cache_.begin_snapshot(table, position, budget.reserved_pages);
  }
  chunk.snapshot = table.snapshot();
  chunk.snapshot_position = position;
}

int Scheduler::snapshot_after(const Sequence& sequence, int latest) const {
  const int page_size = cache_.spec().page_size();
  return options_.snapshots.next(
      {.latest = latest,
       .parting = sequence.parting_,
       .prompt_length = sequence.prompt_length(),
       .reached = std::max(latest_start(sequence), sequence.known_length() - page_size),
       .is_handed_over = sequence.scheduling_.is_handed_over},
      page_size);
}

int Scheduler::affordable(const Sequence& sequence, int due, std::span<const Chunk> step,
                          const Budget& budget) const {
  const int rows = std::min(due, 1 + budget.rows / rows_per_position(sequence));
  return options_.pace.rows_within(budget.seconds, sequence.computed_, rows, step);
}

void Scheduler::add_prompt(const Sequence& sequence, std::vector<Chunk>& step, Budget& budget) {
  const int due = positions_left(sequence);
  int most = affordable(sequence, due, step, budget);
  const bool has_room =
      cache_.save_for(sequence.page_table_, latest_start(sequence) + most, budget.reserved_pages);
  most = has_room ? fit_to_tiles(**sequence.place_, most, step, budget) : 0;
  if (most == 0) {
    budget.is_closed = true;
    return;
  }
  const Chunk& chunk = step.emplace_back(take_chunk(*sequence.place_, most, budget));
  budget.seconds -= options_.pace.seconds_of(chunk);
  // One that is left with a decode's one row holds up nobody.
  budget.is_closed = chunk.count < due - 1 || budget.seconds <= 0;
}

int Scheduler::fit_to_tiles(Sequence& sequence, int most, std::span<const Chunk> step,
                            Budget& budget) {
  const int start = sequence.computed_;
  const std::span tiles = sequence.tiles_within(start, start + most);
  if (tiles.empty()) return most;
  const bool are_whole = options_.tower.keeps_tiles_whole;
  int end = start + most;
  if (are_whole) {
    end = std::max(end, least_end(sequence));
    if ((end - start - 1) * rows_per_position(sequence) > budget.rows) return 0;
    end = cache_.grow(sequence.page_table_, end);
  }
  const auto without_cut_tile = [&](int wanted) {
    const std::span cut = sequence.tiles_within(wanted - 1, wanted);
    return are_whole && !cut.empty() && cut.front().end() > wanted ? cut.front().first : wanted;
  };
  end = without_cut_tile(end);
  for (const PromptTile& tile : tiles) {
    if (tile.first >= end) break;
    const bool has_rows = !step.empty() || tile.first > start;
    if (!tower_.provide(*sequence.place_, static_cast<int>(&tile - sequence.tiles().data()),
                        has_rows, budget.seconds)) {
      end = tile.first;
    }
  }
  if (end <= start) return 0;
  // The tower has taken some of the time.
  const int paced = without_cut_tile(start + affordable(sequence, end - start, step, budget));
  return std::max(paced, least_end(sequence)) - start;
}

int Scheduler::least_end(const Sequence& sequence) const {
  const int start = latest_start(sequence);
  if (!options_.tower.keeps_tiles_whole) return start + 1;
  const std::span tiles = sequence.tiles_within(start, start + 1);
  return tiles.empty() ? start + 1 : tiles.front().end();
}

Chunk Scheduler::take_chunk(const std::shared_ptr<Sequence>& owner, int most, Budget& budget) {
  Sequence& sequence = *owner;
  const int due = positions_left(sequence);
  const int wanted =
      std::min(positions_at_once(sequence, due) + drafts_for(sequence, budget), most);
  const int end = cache_.grow(sequence.page_table_, latest_start(sequence) + wanted);
  const int count = end - latest_start(sequence);
  Chunk chunk{.sequence = owner,
              .start = sequence.computed_,
              .count = count,
              .slack = sequence.drafts_in_flight_,
              .drafts = std::max(count - due, 0),
              .first_scored = sequence.first_unscored_};
  const int scored_end = std::min(chunk.end(), sequence.prompt_length() - 1);
  chunk.scored_count = std::max(scored_end - chunk.first_scored, 0);
  chunk.samples = chunk.end() - chunk.drafts == sequence.length();
  chunk.is_first_sample_in_slot =
      chunk.samples && !std::exchange(sequence.has_sampled_in_slot_, true);

  for (const PromptTile& tile : sequence.tiles_within(chunk.start, chunk.end())) {
    const std::span rows = tower_.rows_of(tile.key);
    chunk.feature_rows.insert(chunk.feature_rows.end(),
                              rows.begin() + std::max(chunk.start - tile.first, 0),
                              rows.end() - std::max(tile.end() - chunk.end(), 0));
  }
  chunk.loads_lora = sequence.lora() != nullptr && gate_.take_load(sequence.lora_slot_);

  plan_drafting(chunk, budget);
  plan_state(chunk, budget);

  budget.rows -= (count - 1) * rows_per_position(sequence);
  sequence.computed_ = chunk.end() - chunk.drafts;
  sequence.drafts_in_flight_ += chunk.drafts;
  sequence.first_unscored_ += chunk.scored_count;
  if (chunk.samples) ++sequence.samples_in_flight_;
  ++sequence.steps_in_flight_;
  publish(sequence);
  return chunk;
}

void Scheduler::preempt(Sequence& sequence) {
  release(sequence, /*has_ended=*/false);
  sequence.state_ = State::kWaiting;
  ++sequence.preemptions_;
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
  const int settled = std::min(sequence.computed_, sequence.known_length());
  cache_.publish(sequence.page_table_, sequence.scheduling_.cache_scope,
                 sequence.keys().first(settled));

  // The snapshot has been published, or found no room when a step first came within its reach.
  const int position = sequence.snapshot_position_;
  if (position == 0) return;
  if (sequence.page_table_.snapshot().empty() && position <= latest_start(sequence)) {
    sequence.snapshot_position_ = snapshot_after(sequence, position);
  }
  const int reply = sequence.prompt_length() + 1;
  cache_.thin_snapshots(sequence.page_table_,
                        {reply, settled - options_.snapshots.unsure_end - reply});
}

void Scheduler::release(Sequence& sequence, bool has_ended) {
  publish(sequence);
  cache_.release(sequence.page_table_,
                 has_ended ? sequence.prompt_length() - options_.snapshots.unsure_end : 0);
  free_slots_.push_back(sequence.slot_);
}

bool Scheduler::can_run(const Sequence& sequence) const {
  // At the end of the context, only the steps in flight can tell whether a position is left.
  return !sequence.is_sitting_out_ && !sequence.lacks_page_ &&
         latest_start(sequence) < options_.max_length && cache_.has_arrived(sequence.page_table_);
}

int Scheduler::latest_start(const Sequence& sequence) {
  return sequence.computed_ + sequence.drafts_in_flight_;
}

int Scheduler::positions_due(const Sequence& sequence) {
  return std::min(sequence.length(), sequence.final_positions());
}

int Scheduler::positions_left(const Sequence& sequence) {
  return positions_due(sequence) - sequence.computed_;
}

int Scheduler::rows_per_position(const Sequence& sequence) {
  return sequence.is_scoring() ? sequence.scheduling_.rows_per_scored : 1;
}

int Scheduler::reserve_for(const Sequence& sequence) const {
  const CacheSpec& spec = cache_.spec();
  const bool may_grow = ceil_div(positions_due(sequence), spec.page_size()) <
                        ceil_div(sequence.final_positions(), spec.page_size());
  return may_grow ? spec.groups() : 0;
}

}  // namespace sailfin
