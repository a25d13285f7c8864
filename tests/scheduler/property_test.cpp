// Random arrivals, stops, drafts, late masks and cancellations, over random groups of a cache. A
// fake device runs each step only when it is retired, and its "model" hashes whatever it finds in a
// sequence's pages and in its recurrent state. Copies to and from its host tier spoil their target
// at once, and end at any later time.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <random>
#include <set>
#include <string_view>
#include <vector>

#include "cache/tiny_spec.h"
#include "ops/step.h"
#include "scheduler/scheduler.h"

namespace sailfin {
namespace {

constexpr int kVocabulary = 3;
constexpr int kDrafts = 4;
constexpr int kRequests = 60;
constexpr int kSeeds = 1000;
constexpr int kMostSteps = 100'000;
constexpr std::array<std::string_view, 2> kScopes = {"", "salted"};

/// Like a key or a value, it depends on the token and on all before it.
using State = std::uint64_t;

State advance(State before, TokenId token) { return (before + token + 1) * 0x9E37'79B9'7F4A'7C15; }
TokenId predict(State state) { return static_cast<TokenId>((state >> 32) % kVocabulary); }

/// A request, and its reply as a model without pages, steps or neighbours gives it. Each scope
/// starts from a state of its own, so that a page from another scope shows.
struct Case {
  Case(std::vector<TokenId> tokens, int max_tokens, int scope_index)
      : scope(scope_index), prompt(std::move(tokens)), text(prompt) {
    for (const TokenId token : prompt) push_state(token);
    for (int i = 0; i < max_tokens; ++i) push_state(text.emplace_back(predict(states.back())));
  }
  void push_state(TokenId token) {
    states.push_back(advance(states.empty() ? State(scope) * kVocabulary : states.back(), token));
  }

  int scope;
  std::vector<TokenId> prompt;
  std::vector<TokenId> text;
  std::vector<State> states;
};

struct Tracked : Sequence {
  Tracked(const Case& request, bool scores, int urgency, int drafts, bool is_masked)
      : Sequence(request.prompt, static_cast<int>(request.text.size() - request.prompt.size()),
                 scores,
                 {.priority = urgency,
                  .cache_scope = kScopes.at(request.scope),
                  .may_sit_out = is_masked,
                  .is_handed_over = request.text.size() % 4 == 0}),
        truth(request),
        scores_wanted(scores ? prompt_length() - 1 : 0),
        received(prompt_length()),
        takes_drafts(drafts > 0),
        has_masks(is_masked) {
    ask_for_drafts(drafts);
  }

  const Case& truth;
  int scores_wanted;
  int scores_received = 0;
  int received;
  bool takes_drafts;
  bool has_masks;
  bool was_cut_short = false;
  /// How often it had been preempted when its latest chunk sampled, or -1 if that did not.
  int decodes_since = -1;
};

/// A chunk as the device gets it: a copy made when it was scheduled.
struct Launched {
  Chunk chunk;
  int slot = 0;
  /// For each group.
  std::vector<std::vector<PageId>> new_pages;
  // As in StateSpan.
  std::vector<PageId> source;
  std::vector<PageId> own;
  std::vector<PageId> snapshot;
  // If the chunk is on the device, these are known once its step runs.
  int start = 0;
  std::vector<TokenId> inputs;

  Tracked& tracked() const { return static_cast<Tracked&>(*chunk.sequence); }
};

struct Slot {
  std::vector<std::vector<PageId>> page_tables;
  int length = 0;
  std::vector<TokenId> newest;
  /// Whose penalty counts it holds.
  const Sequence* owner = nullptr;
};

/// What each page of a recurrent state holds: the states that a span may start from, by position.
using Resumable = std::map<int, State>;

struct Tally {
  std::int64_t preemptions = 0;
  int cache_hits = 0;
  int hits_without_a_start = 0;
  int accepted_drafts = 0;
  int snapshot_hits = 0;
  std::int64_t tokens_from_host = 0;
  int snapshots_from_host = 0;
  int cancelled_in_transfer = 0;
  int passed_prompts = 0;
};

/// The pages of one tier.
struct Memory {
  Memory(int pages, int tokens_in_page)
      : page_size(tokens_in_page),
        keys(static_cast<std::size_t>(pages) * tokens_in_page),
        states(pages) {}

  std::span<State> keys_of(PageId page) {
    return {&keys.at(page * page_size), &keys.at(page * page_size) + page_size};
  }
  void spoil(PageId page) {
    std::ranges::fill(keys_of(page), 0);
    states.at(page).clear();
  }
  void copy(PageId page, Memory& source, PageId from) {
    std::ranges::copy(source.keys_of(from), keys_of(page).begin());
    states.at(page) = source.states.at(from);
  }

  std::size_t page_size;
  std::vector<State> keys;
  std::vector<Resumable> states;
};

class Simulation {
 public:
  Simulation(int seed, Tally& tally)
      : random_(seed),
        tally_(tally),
        spec_(spec_with_windows(draw_windows(seed), 1 << draw(1, 3), seed % 5 < 2)),
        options_(draw_options()),
        depth_(draw(1, 3)),
        priorities_(draw(1, 4)),
        has_late_masks_(seed % 2 == 0),
        scheduler_(options_, spec_),
        device_(page_count(), spec_.page_size()),
        host_(options_.host_pages, spec_.page_size()),
        slots_(options_.max_sequences) {}

  void run() {
    for (int step = 0; !testing::Test::HasFailure(); ++step) {
      ASSERT_LT(step, kMostSteps);
      while (cases_.size() < kRequests && draw(0, 2) == 0) arrive();
      if (!tracked_.empty() && draw(0, 15) == 0) cut_short(*pick(tracked_));
      if (!sitting_out_.empty() && draw(0, 3) == 0) {
        Scheduler::resume(*sitting_out_.front());
        sitting_out_.pop_front();
      }
      end_transfers();
      const bool has_launched = launch();
      begin_transfers();
      cancel_in_transfer();
      check_accounting();
      if (in_flight_.empty()) {
        if (!sitting_out_.empty() || scheduler_.cache().host().is_busy()) continue;
        ASSERT_EQ(scheduler_.running() + scheduler_.waiting(), 0) << "it is stuck";
        if (cases_.size() == kRequests) break;
      } else if (std::ssize(in_flight_) == depth_ || !has_launched) {
        retire();
        check_accounting();
      }
    }
    for (const auto& sequence : tracked_) check_outcome(*sequence);
    EXPECT_EQ(scheduler_.cache().pool().available_pages(), page_count());
    EXPECT_EQ(host_pool().available_pages(), host_pool().page_count());
    tally_.tokens_from_host += scheduler_.hits().on_host;
    tally_.preemptions += scheduler_.preemptions();
  }

 private:
  int draw(int lowest, int highest) { return lowest + random_() % (highest - lowest + 1); }
  template <typename Items>
  const typename Items::value_type& pick(const Items& items) {
    return items[random_() % items.size()];
  }

  std::vector<int> draw_windows(int seed) {
    if (seed % 3 == 0) return {0};
    std::vector<int> windows(draw(1, 4));
    for (int& window : windows) window = draw(0, 2) == 0 ? 0 : draw(2, 20);
    return windows;
  }

  SchedulerOptions draw_options() {
    const int blocks = draw(3, 24) + spec_.state().pages;
    SchedulerOptions options = {.max_sequences = draw(1, 8),
                                .max_rows = draw(1, 40),
                                .max_sampled_rows = draw(1, 30),
                                .max_length = spec_.longest_in(blocks, 150),
                                .blocks = blocks,
                                .caches_prefixes = draw(0, 3) > 0,
                                .lookahead = draw(0, 1) * kDrafts,
                                .snapshots = {draw(0, 4), draw(1, 6), draw(1, 12), draw(1, 12)}};
    if (options.caches_prefixes && draw(0, 2) > 0) {
      options.host_pages = draw(1, draw(0, 2) == 0 ? blocks : 8 * blocks * spec_.groups());
    }
    if (draw(0, 1) == 0) {
      options.pace = {.seconds = [](int start, int rows) { return rows * (1 + start / 20.0); },
                      .step_seconds = 1.0 * draw(1, 40),
                      .backlog_seconds = 1.0 * draw(0, 40),
                      .tile_rows = draw(1, 4)};
    }
    return options;
  }

  int page_count() const { return options_.blocks * spec_.groups(); }
  const PagePool& host_pool() const { return scheduler_.cache().host().pages().pool(); }
  static bool is_running(const Sequence& sequence) { return sequence.page_table().groups() > 0; }

  void arrive() {
    const int context = options_.max_length;
    // Most prompts begin like an earlier prompt and its reply.
    std::vector<TokenId> prompt;
    if (!cases_.empty() && draw(0, 3) > 0) prompt = pick(cases_).text;
    const std::size_t length = draw(1, draw(0, 3) == 0 ? context : context / 3);
    while (prompt.size() < length) prompt.push_back(draw(0, kVocabulary - 1));
    prompt.resize(length);
    const int max_tokens = draw(0, context - static_cast<int>(length));
    const Case& request = cases_.emplace_back(prompt, max_tokens, draw(0, 3) == 0 ? 1 : 0);
    const bool scores = draw(0, 3) == 0;
    const int drafts = draw(0, 1) * draw(1, kDrafts);
    auto sequence = std::make_shared<Tracked>(request, scores, draw(1, priorities_), drafts,
                                              has_late_masks_ && drafts == 0);
    if (!sequence->needs_model()) return;
    tracked_.push_back(sequence);
    scheduler_.add(sequence);
  }

  void cut_short(Tracked& sequence) {
    sequence.was_cut_short = sequence.was_cut_short || !sequence.is_finished();
    scheduler_.finish(sequence);
  }

  std::set<const Sequence*> running() const {
    std::set<const Sequence*> found;
    for (const auto& sequence : tracked_) {
      if (is_running(*sequence)) found.insert(sequence.get());
    }
    return found;
  }

  void expect_no_overtaking(const std::set<const Sequence*>& running_before) const {
    const auto all = scheduler_.sequences();
    ASSERT_EQ(std::ssize(all), scheduler_.running() + scheduler_.waiting());
    for (const Sequence* admitted : running()) {
      if (running_before.contains(admitted) || admitted->is_promoted()) continue;
      for (const auto& other : all) {
        EXPECT_FALSE(!is_running(*other) && other->priority() < admitted->priority());
      }
    }
  }

  void begin_transfers() {
    const Transfers transfers = scheduler_.take_transfers(static_cast<int>(in_flight_.size()));
    for (const PageMove& move : transfers.saves) {
      ASSERT_LT(move.host, progress_.pinned);
      host_.spoil(saves_.emplace_back(move).host);
    }
    for (const PageMove& move : transfers.loads) device_.spoil(loads_.emplace_back(move).device);
    // Some end before the steps in flight have run.
    if (draw(0, 1) == 0) copy_pages();
  }

  void cancel_in_transfer() {
    for (const auto& sequence : scheduler_.sequences()) {
      if (scheduler_.cache().has_arrived(sequence->page_table()) || draw(0, 9) > 0) continue;
      cut_short(static_cast<Tracked&>(*sequence));
      ++tally_.cancelled_in_transfer;
    }
  }

  void copy_pages() {
    for (int left = draw(0, 6); left > 0 && !saves_.empty(); --left, ++progress_.saved) {
      host_.copy(saves_.front().host, device_, saves_.front().device);
      saves_.pop_front();
    }
    for (int left = draw(0, 4); left > 0 && !loads_.empty(); --left, ++progress_.loaded) {
      const auto [device, host] = loads_.front();
      device_.copy(device, host_, host);
      if (!host_.states[host].empty()) ++tally_.snapshots_from_host;
      loads_.pop_front();
    }
  }

  void end_transfers() {
    copy_pages();
    progress_.pinned = std::min(progress_.pinned + draw(0, 10), options_.host_pages);
    scheduler_.advance(progress_);
  }

  bool launch() {
    const std::set<const Sequence*> before = running();
    std::vector<Chunk> step;
    const bool may_lack_pages = scheduler_.cache().host().is_busy();
    scheduler_.schedule(step);
    expect_no_overtaking(before);
    if (step.empty()) return false;
    for (const Sequence* sequence : running()) {
      const auto& tracked = static_cast<const Tracked&>(*sequence);
      if (may_lack_pages || tracked.decodes_since != tracked.preemptions()) continue;
      const bool nears_the_end =
          tracked.takes_drafts &&
          std::ssize(sequence->tokens()) + std::int64_t{depth_} * (1 + kDrafts) >=
              options_.max_length;
      EXPECT_TRUE(std::ranges::count(step, sequence,
                                     [](const Chunk& it) { return it.sequence.get(); }) == 1 ||
                  std::ranges::count(sitting_out_, sequence, &std::shared_ptr<Sequence>::get) > 0 ||
                  nears_the_end)
          << "a decoding sequence was left out";
    }
    int rows = 0;
    std::set<int> slots;
    std::vector<Launched>& launched = in_flight_.emplace_back();
    for (const Chunk& chunk : step) {
      const Sequence& sequence = *chunk.sequence;
      Launched& copy = launched.emplace_back(Launched{.chunk = chunk, .slot = sequence.slot()});
      for (int group = 0; group < spec_.groups(); ++group) {
        const std::span pages = sequence.page_table().pages(group).subspan(chunk.new_pages.first,
                                                                           chunk.new_pages.count);
        copy.new_pages.emplace_back(pages.begin(), pages.end());
      }
      const std::span own = sequence.page_table().state();
      copy.source.assign(chunk.source.begin(), chunk.source.end());
      copy.own.assign(own.begin(), own.end());
      copy.snapshot.assign(chunk.snapshot.begin(), chunk.snapshot.end());
      if (!chunk.is_on_device()) {
        const std::span tokens = sequence.tokens().subspan(chunk.start, chunk.count);
        copy.start = chunk.start;
        copy.inputs.assign(tokens.begin(), tokens.end());
      }
      EXPECT_LE(chunk.end() + chunk.slack, options_.max_length);
      rows += chunk.count;
      copy.tracked().decodes_since = chunk.samples ? sequence.preemptions() : -1;
      if (!before.contains(&sequence) && before.contains(step.back().sequence.get())) {
        ++tally_.passed_prompts;
      }
      EXPECT_GT(chunk.count, 0);
      EXPECT_LT(chunk.end(), std::ssize(copy.tracked().truth.text));
      EXPECT_TRUE(slots.insert(sequence.slot()).second);
      if (chunk.is_first_sample_in_slot) {
        EXPECT_EQ(std::ssize(sequence.tokens()), chunk.end());
      }
    }
    EXPECT_LE(rows, options_.max_rows);
    for (Launched& copy : launched) {
      const bool may_be_late = !copy.chunk.is_on_device() && copy.tracked().has_masks;
      if (!copy.chunk.samples || !may_be_late || draw(0, 4) > 0) continue;
      Scheduler::sit_out(copy.chunk);
      sitting_out_.push_back(copy.chunk.sequence);
    }
    return true;
  }

  void place_rows(Launched& launched) {
    const Chunk& chunk = launched.chunk;
    Slot& slot = slots_.at(launched.slot);
    slot.page_tables.resize(spec_.groups());
    for (int group = 0; group < spec_.groups(); ++group) {
      std::vector<PageId>& table = slot.page_tables[group];
      table.resize(chunk.new_pages.first);
      table.insert(table.end(), launched.new_pages[group].begin(), launched.new_pages[group].end());
    }
    if (!launched.inputs.empty()) return;
    ASSERT_GE(std::ssize(slot.newest), chunk.count);
    launched.start = slot.length;
    launched.inputs.assign(slot.newest.begin(), slot.newest.begin() + chunk.count);
    EXPECT_GE(launched.start, chunk.start);
    EXPECT_LE(launched.start, chunk.start + chunk.slack);
  }

  /// Each group marks what it writes, so that a page of another group shows.
  State& cached(const Launched& launched, int group, int position) {
    const PageId page = slots_[launched.slot].page_tables[group].at(position / spec_.page_size());
    device_.states.at(page).clear();
    return device_.keys_of(page)[position % spec_.page_size()];
  }

  void write_cache(const Launched& launched) {
    for (int group = 0; group < spec_.groups(); ++group) {
      int position = launched.start;
      for (const TokenId input : launched.inputs) {
        const State before = position == 0 ? State(launched.tracked().truth.scope) * kVocabulary
                                           : cached(launched, group, position - 1) - group;
        cached(launched, group, position++) = advance(before, input) + group;
      }
    }
  }

  void write_state(const std::vector<PageId>& pages, const Resumable& content) {
    for (const PageId page : pages) {
      device_.spoil(page);
      device_.states[page] = content;
    }
  }

  void run_recurrent_layer(const Launched& launched) {
    const Case& truth = launched.tracked().truth;
    int position = launched.start;
    State state = position == 0 ? State(truth.scope) * kVocabulary : 0;
    ASSERT_EQ(launched.source.empty(), launched.chunk.start == 0);
    for (const PageId page : launched.source) {
      ASSERT_TRUE(device_.states.at(page).contains(position));
      state = device_.states[page][position];
      if (position <= std::ssize(truth.states)) {
        ASSERT_EQ(state, truth.states[position - 1]);
      }
    }
    Resumable passed = {{position, state}};
    for (const TokenId input : launched.inputs) passed[++position] = state = advance(state, input);
    if (const int saved = launched.chunk.snapshot_position;
        saved > launched.start && saved <= position) {
      write_state(launched.snapshot, {{saved, passed[saved]}});
    }
    const bool can_undo = std::ssize(launched.inputs) <= 1 + kDrafts;
    write_state(launched.own, can_undo ? passed : Resumable{{position, state}});
  }

  /// They run side by side, so none may write what another uses.
  static void expect_states_apart(const std::vector<Launched>& step) {
    std::multiset<PageId> written;
    for (const Launched& launched : step) {
      written.insert(launched.own.begin(), launched.own.end());
      written.insert(launched.snapshot.begin(), launched.snapshot.end());
    }
    for (const PageId page : written) ASSERT_EQ(written.count(page), 1);
    for (const Launched& launched : step) {
      if (launched.source == launched.own) continue;
      for (const PageId page : launched.source) ASSERT_FALSE(written.contains(page));
    }
  }

  /// Checks the keys before `end` that the chunk's rows read.
  void expect_keys(const Launched& launched, int end) {
    const std::vector<State>& truth = launched.tracked().truth.states;
    for (int group = 0; group < spec_.groups(); ++group) {
      const int window = spec_.window(group);
      for (int position = window == 0 ? 0 : std::max(launched.start + 1 - window, 0);
           position < std::min<int>(end, truth.size()); ++position) {
        ASSERT_EQ(cached(launched, group, position), truth[position] + group);
      }
    }
  }

  std::vector<TokenId> attend_and_sample(const Launched& launched) {
    const Chunk& chunk = launched.chunk;
    Slot& slot = slots_[launched.slot];
    if (chunk.is_first_sample_in_slot) slot.owner = chunk.sequence.get();
    slot.length = launched.start + chunk.count - chunk.drafts;
    std::vector<TokenId> gained;
    while (chunk.samples) {
      EXPECT_EQ(slot.owner, chunk.sequence.get());
      gained.push_back(predict(cached(launched, 0, slot.length - 1)));
      if (std::ssize(gained) > chunk.drafts || gained.back() != launched.inputs[gained.size()])
        break;
      ++slot.length;
      ++tally_.accepted_drafts;
    }
    expect_keys(launched, slot.length);

    // A model that drafts writes ahead, which must harm no one.
    for (int ahead = 0; chunk.next_drafts > 0 && ahead < options_.lookahead; ++ahead) {
      for (int group = 0; group < spec_.groups(); ++group)
        cached(launched, group, slot.length + ahead) = 0;
    }
    const int drafts = options_.lookahead > 0 ? chunk.next_drafts : kDrafts;
    const std::vector<TokenId>& text = launched.tracked().truth.text;
    slot.newest = {gained.empty() ? 0 : gained.back()};
    for (int position = slot.length + 1; position <= slot.length + drafts; ++position) {
      const bool is_right = position < std::ssize(text) && draw(0, 2) > 0;
      slot.newest.push_back(is_right ? text[position] : draw(0, kVocabulary - 1));
    }
    return gained;
  }

  void retire() {
    std::vector<Launched>& step = in_flight_.front();
    for (Launched& launched : step) place_rows(launched);
    const auto only_samples = [](const Launched& launched) {
      return std::ssize(launched.inputs) == 1 + launched.chunk.drafts;
    };
    // A GPU reads these keys before the step has written any.
    if (std::ranges::all_of(step, only_samples)) {
      for (const Launched& launched : step)
        expect_keys(launched, launched.start + 1 - kFreshDecodeKeys);
    }
    for (const Launched& launched : step) write_cache(launched);
    if (spec_.has_state()) {
      expect_states_apart(step);
      for (const Launched& launched : step) run_recurrent_layer(launched);
    }
    for (const Launched& launched : step) {
      std::vector<TokenId> gained = attend_and_sample(launched);
      Tracked& sequence = launched.tracked();
      if (sequence.is_finished()) continue;
      gained.resize(std::min<std::size_t>(gained.size(), sequence.tokens_left()));
      receive(launched, gained);
      scheduler_.retire(launched.chunk, gained);
      if (sequence.takes_drafts) sequence.ask_for_drafts(draw(0, kDrafts));
      if (!gained.empty() && draw(0, 40) == 0) cut_short(sequence);
    }
    in_flight_.pop_front();
  }

  static void receive(const Launched& launched, const std::vector<TokenId>& gained) {
    const Chunk& chunk = launched.chunk;
    Tracked& sequence = launched.tracked();
    if (chunk.scored_count > 0) {
      EXPECT_EQ(chunk.first_scored, sequence.scores_received);
      EXPECT_GE(chunk.first_scored, chunk.start);
      EXPECT_LE(chunk.first_scored + chunk.scored_count, chunk.end());
      sequence.scores_received += chunk.scored_count;
    }
    if (gained.empty()) return;
    EXPECT_EQ(launched.start + chunk.count - chunk.drafts, sequence.received);
    for (const TokenId token : gained)
      EXPECT_EQ(token, sequence.truth.text.at(sequence.received++));
  }

  void check_accounting() const {
    std::vector<int> holders(page_count());
    for (const auto& sequence : tracked_) {
      const PageTable& table = sequence->page_table();
      for (int group = 0; group < table.groups(); ++group) {
        for (const PageId page : table.pages(group)) {
          if (page != kNoPage) ++holders.at(page);
        }
      }
      for (const PageId page : table.state()) ++holders.at(page);
      for (const PageId page : table.snapshot()) ++holders.at(page);
      for (const PageId page : table.source()) ++holders.at(page);
    }
    const PagePool& pool = scheduler_.cache().pool();
    for (const std::vector<PageId>& pinned : scheduler_.cache().pinned()) {
      for (const PageId page : pinned) ++holders.at(page);
    }
    std::vector<int> host_holders(options_.host_pages);
    const HostTier& host = scheduler_.cache().host();
    for (const TransferQueue* queue : {&host.saves(), &host.loads()}) {
      for (const TransferQueue::Entry& entry : queue->entries()) {
        ++holders.at(entry.move.device);
        ++host_holders.at(entry.move.host);
      }
    }
    int held_on_host = 0;
    for (PageId page = 0; page < options_.host_pages; ++page) {
      if (host_pool().holders(page) != host_holders[page]) FAIL() << "host page " << page;
      held_on_host += host_holders[page] > 0 ? 1 : 0;
    }
    EXPECT_EQ(host_pool().available_pages(), host_pool().page_count() - held_on_host);
    for (PageId page = 0; page < page_count(); ++page) {
      ASSERT_EQ(pool.holders(page), holders[page]);
    }
    EXPECT_TRUE(pool.free_pages() < page_count() ||
                host_pool().free_pages() < host_pool().page_count() ||
                scheduler_.cache().tree().size() == 0);
    EXPECT_EQ(pool.free_pages() + pool.cached_pages(), std::ranges::count(holders, 0));
    EXPECT_TRUE(options_.caches_prefixes || pool.cached_pages() == 0);
  }

  void check_outcome(const Tracked& sequence) {
    if (sequence.cached_tokens() > 0) ++tally_.cache_hits;
    if (sequence.cached_tokens() > 0 && spec_.has_state()) ++tally_.snapshot_hits;
    if (spec_.first_page(spec_.groups() - 1, sequence.cached_tokens()) > 0) {
      ++tally_.hits_without_a_start;
    }
    EXPECT_TRUE(sequence.is_finished());
    if (sequence.was_cut_short) return;
    EXPECT_EQ(sequence.received, std::ssize(sequence.truth.text));
    EXPECT_EQ(sequence.scores_received, sequence.scores_wanted);
  }

  std::mt19937 random_;
  Tally& tally_;
  CacheSpec spec_;
  SchedulerOptions options_;
  int depth_;
  int priorities_;
  bool has_late_masks_;
  std::deque<std::shared_ptr<Sequence>> sitting_out_;
  std::deque<Case> cases_;
  std::vector<std::shared_ptr<Tracked>> tracked_;
  Scheduler scheduler_;

  std::deque<std::vector<Launched>> in_flight_;
  Memory device_;
  Memory host_;
  std::deque<PageMove> saves_;
  std::deque<PageMove> loads_;
  TransferProgress progress_;
  std::vector<Slot> slots_;
};

TEST(SchedulerProperties, EachSequenceSeesItsOwnTokensAndNoPageIsLost) {
  Tally tally;
  for (int seed = 0; seed < 2 * kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Simulation(seed, tally).run();
  }
  EXPECT_GT(tally.preemptions, kSeeds);
  EXPECT_GT(tally.cache_hits, kSeeds);
  EXPECT_GT(tally.hits_without_a_start, kSeeds / 2);
  EXPECT_GT(tally.accepted_drafts, kSeeds);
  EXPECT_GT(tally.snapshot_hits, kSeeds / 2);
  EXPECT_GT(tally.tokens_from_host, 10 * kSeeds);
  EXPECT_GT(tally.snapshots_from_host, kSeeds);
  EXPECT_GT(tally.cancelled_in_transfer, kSeeds / 2);
  EXPECT_GT(tally.passed_prompts, kSeeds / 2);
}

}  // namespace
}  // namespace sailfin
