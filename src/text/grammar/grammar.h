#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "sailfin/request.h"
#include "text/grammar/automaton/vocabulary.h"
#include "text/grammar/automaton/work.h"

namespace sailfin {

class Tokenizer;

/// A Constraint, compiled for one vocabulary. Any thread may use it.
class Grammar;

struct GrammarLimits {
  std::size_t source_bytes = std::size_t{1} << 20;
  /// A step takes some 50 ns.
  std::int64_t compile_steps = 40'000'000;
  std::size_t compile_bytes = std::size_t{128} << 20;
  /// Only so many compilations go past so many steps at a time, which leaves threads for the rest.
  int long_compilations = 4;
  std::int64_t long_steps = 4'000'000;
  std::int64_t mask_steps = 40'000'000;
  /// A grammar is compiled afresh once the states and masks of its replies have added this much.
  std::size_t growth_bytes = std::size_t{128} << 20;
  std::size_t grammar_bytes = std::size_t{512} << 20;
  std::size_t cached_grammars = 1024;
  std::size_t cached_bytes = std::size_t{256} << 20;
  /// Beyond this for all grammars, no new one is compiled, and the others grow less.
  std::size_t all_bytes = std::size_t{1} << 30;
};

/// Follows one reply through a grammar. It is for one thread at a time.
class GrammarMatcher {
 public:
  explicit GrammarMatcher(std::shared_ptr<Grammar> grammar);
  ~GrammarMatcher();

  // Both take the reply so far, which extends that of the last call by tokens that were allowed.
  // They set the bits of the tokens that may come next, and clear the rest. No end of text is set.
  // A mask for each of fewer than 32 `drafts` follows, as if the reply had gone on with them. From
  // the first draft that may not follow, those are empty.
  /// Returns false unless an earlier reply has done the work. It neither waits nor throws.
  bool fill_if_known(std::span<const TokenId> reply, std::span<std::uint32_t> masks,
                     std::span<const TokenId> drafts = {});
  /// Throws Error if the first mask is beyond the limits, or once `stop` is requested.
  void fill(std::span<const TokenId> reply, std::span<std::uint32_t> masks,
            const std::stop_token& stop, std::span<const TokenId> drafts = {});

  /// Whether the reply of the last call may end, after so many of its drafts.
  bool is_complete(int drafts = 0) const;

 private:
  class Place;
  std::unique_ptr<Place> place_;
};

/// Compiles constraints for one model, and keeps the latest. Any thread may use it.
class GrammarCompiler {
 public:
  using Token = grammar::Vocabulary::Token;

  /// Does no work yet. `tokens` is asked for the vocabulary when that is first needed.
  explicit GrammarCompiler(std::function<std::vector<Token>(bool skips_special_tokens)> tokens,
                           const GrammarLimits& limits = {});
  /// `tokenizer` must outlive the compiler, and may lack some of the ids.
  GrammarCompiler(const Tokenizer& tokenizer, int vocab_size, std::vector<TokenId> eos_tokens);
  ~GrammarCompiler();

  /// If the reply's text `skips_special_tokens`, they never match; else they match their spelling.
  /// Throws RequestError for the field "constraint" if that is malformed, or cannot be enforced, or
  /// is beyond the limits. Throws Interrupted once `stop` is requested, or if it is too busy.
  std::shared_ptr<Grammar> compile(const Constraint& constraint,
                                   const std::optional<Reasoning>& reasoning,
                                   bool skips_special_tokens, const std::stop_token& stop = {});

 private:
  class Cache;
  std::unique_ptr<Cache> cache_;
};

}  // namespace sailfin
