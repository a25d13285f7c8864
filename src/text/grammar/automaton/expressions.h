#pragma once

// Every kind of constraint becomes an expression: a regular expression with intersection,
// complement and recursive rules. What may follow a symbol is again an expression, its derivative.
// Equal expressions are one node, so derivatives are the states of an automaton that is built only
// where replies go. A count such as `maxLength` is a number in a node, and is never spelled out.
//
// An expression is about bytes or about code points, and spelled() turns the second into the first.

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <memory_resource>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/grammar/automaton/symbols.h"
#include "text/grammar/automaton/work.h"

namespace sailfin::grammar {

enum class Expr : std::uint32_t {};

inline constexpr Expr kNothing{0};
inline constexpr Expr kEmpty{1};
inline constexpr Expr kAnyCharacter{2};
inline constexpr Expr kAnyText{3};

using Count = std::uint32_t;
inline constexpr Count kUnbounded = std::numeric_limits<Count>::max();

/// After one of these symbols, `target` must follow.
struct Edge {
  Symbol first = 0;
  Symbol last = 0;
  Expr target = kNothing;
};

enum class Spelling : std::uint8_t {
  /// The symbols are bytes already.
  kBytes,
  kUtf8,
  /// Within a JSON string. Where only ASCII may follow, no printable character is `\u` and digits.
  kJson,
  /// The same with every escape.
  kAnyJson,
};

/// Holds the expressions of one constraint. Any method may throw TooCostly or Interrupted, which
/// leaves it whole. It is for one thread at a time.
class Expressions {
 public:
  /// Gets the reply so far.
  using Resumer = std::function<Expr(std::string_view)>;

  explicit Expressions(Work& work);
  Expressions(const Expressions&) = delete;
  Expressions& operator=(const Expressions&) = delete;

  /// All later calls draw on it.
  void charge_to(Work& work) { work_ = &work; }
  void spend(std::size_t steps) { work_->spend(steps); }
  /// For memory that its user keeps for it.
  void hold(std::size_t bytes);
  std::size_t bytes() const { return bytes_; }

  Expr range(Symbol first, Symbol last);
  Expr one_of(const SymbolSet& symbols);
  Expr bytes_of(std::string_view text);
  /// Throws Error unless the text is UTF-8.
  Expr characters_of(std::string_view text);
  Expr concat(Expr first, Expr second);
  Expr sequence(const std::vector<Expr>& parts);
  Expr either(std::vector<Expr> parts);
  Expr repeat(Expr part, Count least, Count most);
  Expr optional(Expr part) { return repeat(part, 0, 1); }
  Expr star(Expr part) { return repeat(part, 0, kUnbounded); }

  // What these make can have beginnings without an end. Only spelled() weeds those out.
  Expr both(std::vector<Expr> parts);
  Expr complement(Expr part);
  Expr without(Expr part, Expr others) { return both({part, complement(others)}); }
  /// Is what `body` returns, once that is needed. It takes a symbol before it comes back to itself.
  Expr lazy(bool is_nullable, Count min_length, std::function<Expr()> body);

  /// The bytes of what `text` matches. Each of their beginnings can be completed.
  Expr spelled(Expr text, Spelling spelling);

  /// A rule may be used before it is defined, and in its own body. None is read before settle().
  Expr declare_rule();
  void define(Expr rule, Expr body) { node(rule).left = body; }
  /// Works out which rules match anything, and which the empty text. No rule may follow.
  void settle();

  /// What follows depends on the reply so far. A byte must come right before it.
  Expr pause(Resumer resumer);
  /// Once it has had so many tokens, `part` ends as soon as it can.
  Expr token_budget(Expr part, Count tokens);

  bool is_nullable(Expr expr) const { return node(expr).is_nullable; }
  /// Whether it matches anything.
  bool is_live(Expr expr);
  /// In order, and without overlap. They last as long as the expressions.
  std::span<const Edge> edges(Expr expr);
  Expr derive(Expr expr, Symbol symbol);
  /// Whether `text` matches all these code points.
  bool matches(Expr text, std::string_view characters);

  /// Whether it has reached a pause, and so needs resume().
  bool is_paused(Expr expr) const { return node(expr).is_paused; }
  Expr resume(Expr expr, std::string_view reply);
  /// Whether it is within a token budget, and so needs end_token() after each token.
  bool counts_tokens(Expr expr) const { return node(expr).counts_tokens; }
  Expr end_token(Expr expr);

 private:
  enum class Kind : std::uint8_t {
    kNone,
    kNoSymbol,
    kRange,
    kSet,
    kConcat,
    kEither,
    kBoth,
    kComplement,
    kRepeat,
    kSpelled,
    kRule,
    kLazy,
    kPause,
    kBudget,
  };
  enum class Progress : std::uint8_t { kNotBegun, kUnderWay, kDone };
  enum class Life : std::uint8_t { kUnknown, kLive, kDead };

  struct Node {
    // These say what it is.
    Kind kind = Kind::kNone;
    Expr left = kNothing;
    Expr right = kNothing;
    /// The ends of a range or a repeat. Else the first is a spelling, an index or a budget, and the
    /// second says whether the budget has begun.
    Count low = 0;
    Count high = 0;
    std::span<const Expr> parts;

    // These follow from that.
    bool is_nullable = false;
    /// If not, it is dead. If so, it is live unless it needs a search.
    bool is_productive = false;
    bool needs_search = false;
    bool has_rule = false;
    /// It holds neither a rule nor anything spelled.
    bool is_regular = true;
    bool is_paused = false;
    bool counts_tokens = false;
    /// Bounds on the symbols that it matches. They prune and guide searches.
    Count min_length = 0;
    Count max_length = kUnbounded;

    Life life = Life::kUnknown;
    Progress progress = Progress::kNotBegun;
    std::span<const Edge> edges;
  };

  Node& node(Expr expr) { return nodes_[static_cast<std::size_t>(expr)]; }
  const Node& node(Expr expr) const { return nodes_[static_cast<std::size_t>(expr)]; }
  static std::size_t hash_of(const Node& node);
  /// The slot of the table that has such a node, or the free one where it belongs.
  Expr& slot_of(const Node& wanted);
  Expr intern(Node wanted);
  Expr add(Node added);
  void describe(Node& described) const;
  void flatten(Kind kind, std::vector<Expr>& parts);
  template <typename T>
  std::span<const T> keep(std::span<const T> values);

  // In derivatives.cpp.
  std::vector<Edge> find_edges(Expr expr);
  std::vector<Edge> edges_of_concat(Expr expr);
  std::vector<Edge> edges_of_both(std::span<const Expr> parts);
  std::vector<Edge> edges_of_complement(Expr part);
  std::vector<Edge> edges_of_spelled(Expr text, Spelling spelling);
  std::vector<Edge> edges_of_rule(Expr rule);
  void expand_finished_rules(Expr expr);
  void add_edges(Expr from, Expr rest, std::vector<Edge>& to);
  std::vector<Edge> merge(std::vector<Edge> overlapping);
  bool search(Expr start);
  Expr rewrite(Expr expr, bool Node::* mark, const std::function<Expr(Expr)>& change);

  // In normal_form.cpp. The first two are concat() and either() for derivatives.
  Expr followed_by(Expr target, Expr rest);
  Expr join(std::vector<Expr> targets, int depth = 0);
  /// Its first part, which is no sequence itself, and the rest.
  std::pair<Expr, Expr> split(Expr sequence);
  void merge_counts(std::vector<Expr>& ways, int skipped);

  // In spellings.cpp.
  Expr spell(const SymbolSet& characters, Spelling spelling);

  Work* work_;
  std::size_t bytes_ = 0;
  bool is_settled_ = false;
  std::deque<Node> nodes_;
  /// Open addressing. A free slot has kNothing.
  std::vector<Expr> table_;
  std::pmr::monotonic_buffer_resource arena_;
  std::map<SymbolSet, Expr> sets_;
  std::map<std::pair<Expr, Spelling>, Expr> spellings_;
  std::deque<std::function<Expr()>> bodies_;
  std::deque<Resumer> resumers_;
};

template <typename T>
std::span<const T> Expressions::keep(std::span<const T> values) {
  if (values.empty()) return {};
  hold(values.size_bytes());
  T* kept = static_cast<T*>(arena_.allocate(values.size_bytes(), alignof(T)));
  std::uninitialized_copy(values.begin(), values.end(), kept);
  return {kept, values.size()};
}

}  // namespace sailfin::grammar
