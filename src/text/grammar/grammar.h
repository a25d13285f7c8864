#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "sailfin/request.h"
#include "text/tokenizer/tokenizer.h"

namespace sailfin {

/// A Constraint, compiled for one vocabulary. It never changes.
struct Grammar;

/// Follows one reply through a grammar. Its methods throw Error.
class GrammarMatcher {
 public:
  explicit GrammarMatcher(const Grammar& grammar);
  ~GrammarMatcher();

  /// Takes a token that the last mask allowed.
  void accept(TokenId token);
  /// Sets the bits of the tokens that may come next, and clears the rest. No end of text is set.
  void fill(std::span<std::uint32_t> mask);
  /// Whether the reply may end here.
  bool is_complete() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Compiles constraints for one model, and keeps the latest. Any thread may use it.
class GrammarCompiler {
 public:
  /// Does no work yet. `tokenizer` must outlive the compiler, and may lack some of the ids.
  GrammarCompiler(const Tokenizer& tokenizer, int vocab_size, std::vector<TokenId> eos_tokens,
                  std::chrono::milliseconds patience = std::chrono::seconds(20));
  ~GrammarCompiler();

  /// If the reply's text `skips_special_tokens`, they never match; else they match their spelling.
  /// Throws RequestError for the field "constraint" if that is malformed, or cannot be enforced,
  /// or takes longer than `patience` to compile.
  std::shared_ptr<const Grammar> compile(const Constraint& constraint, bool skips_special_tokens);

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
  std::chrono::milliseconds patience_;
};

}  // namespace sailfin
