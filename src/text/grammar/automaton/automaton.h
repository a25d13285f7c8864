#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "text/grammar/automaton/expressions.h"
#include "text/grammar/automaton/vocabulary.h"

namespace sailfin::grammar {

/// The states of one constraint and their masks, each made when a reply first needs it. Replies on
/// any thread share them. What has been made is read without a lock, and never changes.
class Automaton {
 public:
  struct State;
  /// The bytes of all automata that count towards one limit.
  using Tally = std::shared_ptr<std::atomic<std::size_t>>;

  /// `build` returns the whole constraint, with its rules settled.
  Automaton(std::shared_ptr<const Vocabulary> vocabulary, Tally tally, Work& work,
            const std::function<Expr(Expressions&)>& build);
  ~Automaton();

  const State& start() const { return *start_; }
  std::size_t bytes() const { return bytes_; }
  static bool is_final(const State& state) { return state.is_final; }

  // These neither wait nor compute. They give null or false for what has not been made yet.
  const State* known_successor(const State& state, TokenId token) const;
  static bool copy_known_mask(const State& state, std::span<std::uint32_t> mask);

  // In these, `reply` is the text that led to the state.
  /// Null if the token may not follow.
  const State* successor(const State& state, TokenId token, std::string& reply, Work& work);
  void fill_mask(const State& state, std::string& reply, std::span<std::uint32_t> mask, Work& work);

 private:
  /// Where each byte leads from a state.
  struct Row {
    std::array<std::uint8_t, kLastByte + 1> places = {};
    std::vector<const State*> targets;
    std::vector<SymbolRange> tokens;

    const State* after(std::uint8_t byte) const { return targets[places[byte]]; }
  };

  struct Verdict {
    const TokenMask* allowed = nullptr;
    /// They run into a pause, so whether they may follow depends on the reply.
    std::vector<TokenId> undecided;
  };

  /// Where the plain characters lead from a state.
  enum class Plain : std::uint8_t { kUnknown, kNowhere, kToOneState, kElse };

 public:
  struct State {
    Expr expr = kNothing;
    bool is_final = false;
    bool is_paused = false;
    bool counts_tokens = false;
    mutable std::atomic<const Row*> row = nullptr;
    mutable std::atomic<const Verdict*> verdict = nullptr;
    mutable std::atomic<Plain> plain = Plain::kUnknown;
    /// With kToOneState.
    mutable std::atomic<const State*> after_plain = nullptr;
  };

 private:
  /// The right to change the expressions and the tables.
  class Turn;

  const State& state_of(Expr expr);
  Expr after_token(Expr expr, TokenId token, std::string& reply);
  const Row& row_of(const State& state, Work& work);
  const Row& make_row(const State& state, Work& work);
  bool add_plain_successors(const State& state, std::vector<const State*>& to, Work& work);
  int plain_run_from(const State& state, Work& work);
  Plain plain_of(const State& state, Work& work);
  std::vector<const State*> plain_chain_from(const State& state, Work& work);
  void walk(const TokenTrie& trie, const State& from, int known_rank, TokenMask& allowed,
            std::vector<TokenId>& undecided, Work& work);
  const Verdict& make_verdict(const State& state, Work& work);

  std::shared_ptr<const Vocabulary> vocabulary_;
  Tally tally_;
  std::atomic<std::size_t> bytes_ = 0;
  const State* start_ = nullptr;

  std::timed_mutex mutex_;
  Expressions pool_;
  std::unordered_map<Expr, State> states_;
  std::deque<Row> rows_;
  std::deque<Verdict> verdicts_;
  /// Most states of a counted string have the same.
  std::set<TokenMask> masks_;
};

}  // namespace sailfin::grammar
