#include "text/grammar/automaton/automaton.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <unordered_set>
#include <utility>

namespace sailfin::grammar {
namespace {

/// For an entry of a table and what the allocator adds.
constexpr std::size_t kEntryBytes = 64;
/// Past this, finding out how many plain characters may follow costs more than it saves.
constexpr std::size_t kMostPlainStates = 256;

const std::vector<std::vector<SymbolRange>>& plain_sequences() {
  static const auto kSequences = utf8_sequences(Vocabulary::plain_characters());
  return kSequences;
}

}  // namespace

class Automaton::Turn {
 public:
  Turn(Automaton& automaton, Work& work)
      : automaton_(automaton), lock_(automaton.mutex_, std::try_to_lock) {
    // Another reply's turn can be long, and this one may be cancelled meanwhile.
    while (!lock_ && !lock_.try_lock_until(std::chrono::system_clock::now() + kGlance)) {
      work.spend(0);
    }
    automaton.pool_.charge_to(work);
  }

  ~Turn() {
    const std::size_t bytes = automaton_.pool_.bytes();
    *automaton_.tally_ += bytes - automaton_.bytes_.exchange(bytes);
  }

  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  static constexpr std::chrono::milliseconds kGlance{20};

  Automaton& automaton_;
  std::unique_lock<std::timed_mutex> lock_;
};

Automaton::Automaton(std::shared_ptr<const Vocabulary> vocabulary, Tally tally, Work& work,
                     const std::function<Expr(Expressions&)>& build)
    : vocabulary_(std::move(vocabulary)), tally_(std::move(tally)), pool_(work) {
  start_ = &state_of(build(pool_));
  bytes_ = pool_.bytes();
  *tally_ += bytes_;
}

Automaton::~Automaton() { *tally_ -= bytes_; }

const Automaton::State* Automaton::known_successor(const State& state, TokenId token) const {
  const std::string_view text = vocabulary_->text_of(token);
  const State* reached = &state;
  for (const char byte : text) {
    const Row* row = reached->row.load(std::memory_order_acquire);
    if (row == nullptr || (reached == &state && !row->tokens.empty())) return nullptr;
    reached = row->after(byte);
    if (reached == nullptr || reached->is_paused) return nullptr;
  }
  return text.empty() || reached->counts_tokens ? nullptr : reached;
}

bool Automaton::copy_known_mask(const State& state, std::span<std::uint32_t> mask) {
  const Verdict* verdict = state.verdict.load(std::memory_order_acquire);
  if (verdict == nullptr || !verdict->undecided.empty()) return false;
  std::ranges::copy(*verdict->allowed, mask.begin());
  return true;
}

const Automaton::State* Automaton::successor(const State& state, TokenId token, std::string& reply,
                                             Work& work) {
  if (const State* known = known_successor(state, token)) return known;
  const Turn turn(*this, work);
  const Expr next = pool_.end_token(after_token(state.expr, token, reply));
  return next != kNothing ? &state_of(next) : nullptr;
}

void Automaton::fill_mask(const State& state, std::string& reply, std::span<std::uint32_t> mask,
                          Work& work) {
  const Verdict* verdict = state.verdict.load(std::memory_order_acquire);
  if (verdict == nullptr) verdict = &make_verdict(state, work);
  std::ranges::copy(*verdict->allowed, mask.begin());
  if (verdict->undecided.empty()) return;
  const Turn turn(*this, work);
  for (const TokenId token : verdict->undecided) {
    if (after_token(state.expr, token, reply) != kNothing) set_token(mask, token, true);
  }
}

const Automaton::State& Automaton::state_of(Expr expr) {
  if (const auto found = states_.find(expr); found != states_.end()) return found->second;
  pool_.hold(sizeof(State) + kEntryBytes);
  State& state = states_[expr];
  state.expr = expr;
  state.is_final = pool_.is_nullable(expr);
  state.is_paused = pool_.is_paused(expr);
  state.counts_tokens = pool_.counts_tokens(expr);
  return state;
}

/// Leaves `reply` as it was, unless it throws.
Expr Automaton::after_token(Expr expr, TokenId token, std::string& reply) {
  const std::string_view text = vocabulary_->text_of(token);
  Expr after_text = text.empty() ? kNothing : expr;
  for (const char byte : text) {
    reply += byte;
    after_text = pool_.resume(pool_.derive(after_text, static_cast<std::uint8_t>(byte)), reply);
  }
  reply.resize(reply.size() - text.size());
  return pool_.either({after_text, pool_.derive(expr, kFirstToken + token)});
}

const Automaton::Row& Automaton::row_of(const State& state, Work& work) {
  const Row* row = state.row.load(std::memory_order_acquire);
  return row != nullptr ? *row : make_row(state, work);
}

const Automaton::Row& Automaton::make_row(const State& state, Work& work) {
  const Turn turn(*this, work);
  if (const Row* row = state.row) return *row;
  Row row;
  const auto lead = [&row](Symbol first, Symbol end, const State* target) {
    if (first == end) return;
    const auto place = std::ranges::find(row.targets, target) - row.targets.begin();
    if (place == std::ssize(row.targets)) row.targets.push_back(target);
    std::fill(row.places.begin() + first, row.places.begin() + end, place);
  };
  Symbol next = 0;
  for (const Edge& edge : pool_.edges(state.expr)) {
    if (edge.last >= kFirstToken) {
      row.tokens.push_back({std::max(edge.first, kFirstToken), edge.last});
    }
    if (edge.first > kLastByte) continue;
    lead(next, edge.first, nullptr);
    next = std::min(edge.last, kLastByte) + 1;
    lead(edge.first, next, &state_of(edge.target));
  }
  lead(next, kLastByte + 1, nullptr);
  work.spend(row.targets.size());
  pool_.hold(sizeof(Row) + kEntryBytes + sizeof(void*) * (row.targets.size() + row.tokens.size()));
  const Row& kept = rows_.emplace_back(std::move(row));
  state.row.store(&kept, std::memory_order_release);
  return kept;
}

/// False unless every plain character may follow.
bool Automaton::add_plain_successors(const State& state, std::vector<const State*>& to,
                                     Work& work) {
  std::vector<const State*> reached;
  std::vector<const State*> next;
  for (const std::vector<SymbolRange>& sequence : plain_sequences()) {
    reached = {&state};
    for (const auto& [first, last] : sequence) {
      next.clear();
      for (const State* from : reached) {
        const Row& row = row_of(*from, work);
        for (Symbol byte = first; byte <= last; ++byte) {
          if (byte > first && row.places[byte] == row.places[byte - 1]) continue;
          const State* target = row.after(byte);
          if (target == nullptr || target->is_paused) return false;
          if (std::ranges::find(next, target) == next.end()) next.push_back(target);
        }
      }
      reached.swap(next);
    }
    to.insert(to.end(), reached.begin(), reached.end());
  }
  return true;
}

/// Any so many plain characters may follow.
int Automaton::plain_run_from(const State& state, Work& work) {
  std::unordered_set<const State*> seen = {&state};
  std::vector<const State*> front = {&state};
  int run = 0;
  for (; run < Vocabulary::kMostPlainCharacters && seen.size() < kMostPlainStates; ++run) {
    for (const State* from : std::exchange(front, {})) {
      if (!add_plain_successors(*from, front, work)) return run;
    }
    std::erase_if(front, [&seen](const State* next) { return !seen.insert(next).second; });
  }
  return run;
}

Automaton::Plain Automaton::plain_of(const State& state, Work& work) {
  if (const Plain known = state.plain; known != Plain::kUnknown) return known;
  std::vector<const State*> targets;
  if (add_plain_successors(state, targets, work)) {
    state.after_plain = targets.front();
    const bool is_one = std::ranges::count(targets, targets.front()) == std::ssize(targets);
    return state.plain = is_one ? Plain::kToOneState : Plain::kElse;
  }
  const Row& row = row_of(state, work);
  for (const std::vector<SymbolRange>& sequence : plain_sequences()) {
    for (Symbol byte = sequence.front().first; byte <= sequence.front().last; ++byte) {
      if (row.after(byte) != nullptr) return state.plain = Plain::kElse;
    }
  }
  return state.plain = Plain::kNowhere;
}

/// The state after each count of plain characters that may follow. Empty unless only their count
/// matters, as it does within a JSON string without a pattern.
std::vector<const Automaton::State*> Automaton::plain_chain_from(const State& state, Work& work) {
  std::vector<const State*> chain = {&state};
  while (chain.size() <= Vocabulary::kMostPlainCharacters) {
    const Plain plain = plain_of(*chain.back(), work);
    if (plain == Plain::kElse) return {};
    if (plain == Plain::kNowhere) break;
    chain.push_back(chain.back()->after_plain);
  }
  return chain;
}

/// Passes over the tokens up to `known_rank`.
void Automaton::walk(const TokenTrie& trie, const State& from, int known_rank, TokenMask& allowed,
                     std::vector<TokenId>& undecided, Work& work) {
  const std::span nodes = trie.nodes();
  if (nodes.empty()) return;
  std::vector<const Row*> rows(vocabulary_->most_bytes() + 1, &row_of(from, work));
  for (std::size_t place = 0; place < nodes.size();) {
    const TokenTrie::Node& node = nodes[place];
    const State* next = node.rank > known_rank ? rows[node.depth]->after(node.byte) : nullptr;
    if (next == nullptr || next->is_paused) {
      if (next != nullptr) {
        std::ranges::copy(trie.tokens(place, node.end), std::back_inserter(undecided));
      }
      place = node.end;
      continue;
    }
    for (const TokenId token : trie.tokens(place, place + 1)) set_token(allowed, token, true);
    if (++place < node.end) rows[node.depth + 1] = &row_of(*next, work);
  }
}

const Automaton::Verdict& Automaton::make_verdict(const State& state, Work& work) {
  const std::vector<const State*> chain = plain_chain_from(state, work);
  const int plain_run = chain.empty() ? plain_run_from(state, work) : chain.size() - 1;
  TokenMask allowed = vocabulary_->plain_tokens(plain_run);
  Verdict verdict;
  if (chain.empty()) walk(vocabulary_->trie(), state, plain_run, allowed, verdict.undecided, work);
  for (int count = 0; count < std::ssize(chain); ++count) {
    walk(vocabulary_->rests_after(count), *chain[count], 0, allowed, verdict.undecided, work);
  }
  for (const auto& [first, last] : row_of(state, work).tokens) {
    for (Symbol symbol = first; symbol <= last; ++symbol)
      set_token(allowed, symbol - kFirstToken, true);
  }

  const Turn turn(*this, work);
  if (const Verdict* made_meanwhile = state.verdict) return *made_meanwhile;
  pool_.hold(kEntryBytes + std::span(verdict.undecided).size_bytes() +
             (masks_.contains(allowed) ? 0 : std::span(allowed).size_bytes()));
  verdict.allowed = &*masks_.insert(std::move(allowed)).first;
  const Verdict& kept = verdicts_.emplace_back(std::move(verdict));
  state.verdict.store(&kept, std::memory_order_release);
  return kept;
}

}  // namespace sailfin::grammar
