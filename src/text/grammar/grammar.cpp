#include "text/grammar/grammar.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <list>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>

#include "core/error.h"
#include "text/grammar/automaton/automaton.h"
#include "text/grammar/token_mask.h"
#include "text/grammar/translation.h"
#include "text/tokenizer/tokenizer.h"

namespace sailfin {

using grammar::Automaton;
using grammar::Interrupted;
using grammar::Vocabulary;
using grammar::Work;

/// Its automaton only grows, so one that has grown too large is replaced. Each reply then moves
/// over when it next needs something new, by going through its tokens again.
class Grammar {
 public:
  struct Source {
    Constraint constraint;
    std::optional<Reasoning> reasoning;
    std::shared_ptr<const Vocabulary> vocabulary;
    GrammarLimits limits;
    Automaton::Tally tally;
  };

  Grammar(Source source, const std::stop_token& stop, std::function<void()> on_long)
      : source_(std::move(source)),
        automaton_(compile(stop, std::move(on_long))),
        first_bytes_(automaton_->bytes()) {}

  const Source& source() const { return source_; }

  std::shared_ptr<Automaton> automaton() const {
    const std::lock_guard lock(mutex_);
    return automaton_;
  }

  /// `floor` is what the asker's own way through the grammar takes.
  bool is_overgrown(const Automaton& automaton, std::size_t floor) const {
    constexpr std::size_t kShareWhenShort = 32;
    const GrammarLimits& limits = source_.limits;
    const bool is_short = *source_.tally > limits.all_bytes;
    return automaton.bytes() >
           first_bytes_ + 2 * floor + limits.growth_bytes / (is_short ? kShareWhenShort : 1);
  }

  std::shared_ptr<Automaton> replace(const Automaton& old, const std::stop_token& stop) {
    if (automaton().get() != &old) return automaton();
    std::shared_ptr<Automaton> fresh = compile(stop, nullptr);
    const std::lock_guard lock(mutex_);
    if (automaton_.get() == &old) automaton_ = std::move(fresh);
    return automaton_;
  }

 private:
  std::shared_ptr<Automaton> compile(const std::stop_token& stop,
                                     std::function<void()> on_long) const {
    const GrammarLimits& limits = source_.limits;
    Work work = {limits.compile_steps, limits.compile_bytes, stop, std::move(on_long),
                 limits.compile_steps - limits.long_steps};
    return std::make_shared<Automaton>(source_.vocabulary, source_.tally, work, [&](auto& pool) {
      return translate(pool, *source_.vocabulary, source_.constraint, source_.reasoning);
    });
  }

  Source source_;
  mutable std::mutex mutex_;
  std::shared_ptr<Automaton> automaton_;
  std::size_t first_bytes_;
};

class GrammarMatcher::Place {
 public:
  using Tokens = std::span<const TokenId>;
  using Masks = std::span<std::uint32_t>;

  explicit Place(std::shared_ptr<Grammar> grammar)
      : grammar_(std::move(grammar)),
        automaton_(grammar_->automaton()),
        state_(&automaton_->start()) {}

  bool fill_if_known(Tokens reply, Masks masks, Tokens drafts) {
    for (const TokenId token : reply.subspan(followed_)) {
      const Automaton::State* next = automaton_->known_successor(*state_, token);
      if (next == nullptr) return false;
      move_to(*next, token);
    }
    if (!Automaton::copy_known_mask(*state_, masks.first(masks.size() / (1 + drafts.size())))) {
      return false;
    }
    return look_ahead(masks, drafts, [this](const State& state, TokenId draft, Masks mask) {
      const State* next = automaton_->known_successor(state, draft);
      return next != nullptr && Automaton::copy_known_mask(*next, mask) ? next : nullptr;
    });
  }

  void fill(Tokens reply, Masks masks, const std::stop_token& stop, Tokens drafts) {
    const GrammarLimits& limits = grammar_->source().limits;
    const bool moves = grammar_->is_overgrown(*automaton_, bytes_after_move_);
    if (moves) {
      automaton_ = grammar_->replace(*automaton_, stop);
      state_ = &automaton_->start();
      followed_ = 0;
      text_.clear();
    }
    const std::size_t bytes_before = automaton_->bytes();
    const auto allowance = [&] { return Work{limits.mask_steps, limits.grammar_bytes, stop}; };
    for (const TokenId token : reply.subspan(followed_)) {
      Work work = allowance();
      const Automaton::State* next = automaton_->successor(*state_, token, text_, work);
      if (next == nullptr) fail("the token {} breaks it", token);
      move_to(*next, token);
    }
    if (moves) bytes_after_move_ = automaton_->bytes() - bytes_before;
    Work work = allowance();
    automaton_->fill_mask(*state_, text_, masks.first(masks.size() / (1 + drafts.size())), work);

    const std::size_t text_size = text_.size();
    // All drafts share one allowance. One that it does not cover is only rejected.
    work = allowance();
    look_ahead(masks, drafts, [&](const State& state, TokenId draft, Masks mask) -> const State* {
      try {
        const State* next = automaton_->successor(state, draft, text_, work);
        text_ += grammar_->source().vocabulary->text_of(draft);
        if (next != nullptr) automaton_->fill_mask(*next, text_, mask, work);
        return next;
      } catch (const Error&) {
        return nullptr;
      }
    });
    text_.resize(text_size);
  }

  bool is_complete(int drafts) const { return are_complete_[drafts]; }

 private:
  using State = Automaton::State;

  /// Given the first mask. `advance` fills the one after a draft and returns its state, or null if
  /// it cannot, which makes the result false.
  bool look_ahead(Masks masks, Tokens drafts, const auto& advance) {
    const std::size_t words = masks.size() / (1 + drafts.size());
    const State* state = state_;
    are_complete_ = Automaton::is_final(*state) ? 1 : 0;
    std::size_t row = 0;
    while (row < drafts.size() && has_token(masks.subspan(row * words), drafts[row])) {
      state = advance(*state, drafts[row], masks.subspan((row + 1) * words, words));
      if (state == nullptr) break;
      are_complete_[++row] = Automaton::is_final(*state);
    }
    std::ranges::fill(masks.subspan((row + 1) * words), 0);
    return state != nullptr;
  }

  void move_to(const Automaton::State& next, TokenId token) {
    state_ = &next;
    text_ += grammar_->source().vocabulary->text_of(token);
    ++followed_;
  }

  std::shared_ptr<Grammar> grammar_;
  std::shared_ptr<Automaton> automaton_;
  const Automaton::State* state_;
  std::size_t followed_ = 0;
  std::string text_;
  std::size_t bytes_after_move_ = 0;
  std::bitset<32> are_complete_;
};

GrammarMatcher::GrammarMatcher(std::shared_ptr<Grammar> grammar)
    : place_(std::make_unique<Place>(std::move(grammar))) {}

GrammarMatcher::~GrammarMatcher() = default;

bool GrammarMatcher::fill_if_known(std::span<const TokenId> reply, std::span<std::uint32_t> masks,
                                   std::span<const TokenId> drafts) {
  return place_->fill_if_known(reply, masks, drafts);
}

void GrammarMatcher::fill(std::span<const TokenId> reply, std::span<std::uint32_t> masks,
                          const std::stop_token& stop, std::span<const TokenId> drafts) {
  place_->fill(reply, masks, stop, drafts);
}

bool GrammarMatcher::is_complete(int drafts) const { return place_->is_complete(drafts); }

class GrammarCompiler::Cache {
 public:
  Cache(std::function<std::vector<Token>(bool)> tokens, const GrammarLimits& limits)
      : tokens_(std::move(tokens)), limits_(limits) {}

  std::shared_ptr<Grammar> get(const Constraint& constraint, std::optional<Reasoning> reasoning,
                               bool skips, const std::stop_token& stop) {
    if (constraint.text.size() > limits_.source_bytes) {
      fail("it has {} bytes, but may have at most {}", constraint.text.size(),
           limits_.source_bytes);
    }
    if (!constraint.reasoning_end.empty()) {
      reasoning = {.start = constraint.reasoning_start, .end = constraint.reasoning_end};
    }
    const Reasoning markers = reasoning.value_or(Reasoning());
    std::string key = fmt::format("{} {} {} {:?} {:?} {:?} {}", static_cast<int>(constraint.kind),
                                  skips, markers.has_channels, markers.start, markers.end,
                                  fmt::join(markers.answer_starts, " "), constraint.text);
    if (std::shared_ptr<Grammar> known = find(key)) return known;
    std::shared_ptr<void> long_turn;
    const auto on_long = [&] {
      long_turn = std::shared_ptr<void>(nullptr, [this](void*) { --long_compilations_; });
      if (++long_compilations_ <= limits_.long_compilations) return;
      throw Interrupted("too many large constraints are being compiled; try again later");
    };
    // Requests that come together each compile, so that none depends on another's staying.
    Grammar::Source source = {constraint, std::move(reasoning), vocabulary(skips), limits_, tally_};
    return add(std::move(key), std::make_shared<Grammar>(std::move(source), stop, on_long));
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<Grammar> grammar;
  };

  std::shared_ptr<const Vocabulary> vocabulary(bool skips) {
    const std::lock_guard lock(vocabulary_mutex_);
    std::shared_ptr<const Vocabulary>& vocabulary = vocabularies_[skips ? 1 : 0];
    if (!vocabulary) vocabulary = std::make_shared<const Vocabulary>(tokens_(skips));
    return vocabulary;
  }

  std::shared_ptr<Grammar> find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto found = by_key_.find(key);
    if (found != by_key_.end()) recent_.splice(recent_.begin(), recent_, found->second);
    std::shared_ptr<Grammar> grammar = found != by_key_.end() ? recent_.front().grammar : nullptr;
    evict();
    if (!grammar && *tally_ > limits_.all_bytes) {
      throw Interrupted("the constraints of other requests hold too much memory; try again later");
    }
    return grammar;
  }

  std::shared_ptr<Grammar> add(std::string key, std::shared_ptr<Grammar> grammar) {
    const std::lock_guard lock(mutex_);
    if (const auto found = by_key_.find(key); found != by_key_.end()) return found->second->grammar;
    recent_.push_front({std::move(key), grammar});
    by_key_[recent_.front().key] = recent_.begin();
    evict();
    return grammar;
  }

  /// Grammars grow as they are used, so they are measured each time.
  void evict() {
    std::size_t count = 0;
    std::size_t bytes = 0;
    std::erase_if(recent_, [&](const Entry& entry) {
      bytes += 2 * entry.key.size() + entry.grammar->automaton()->bytes();
      if (++count <= limits_.cached_grammars && bytes <= limits_.cached_bytes) return false;
      by_key_.erase(entry.key);
      return true;
    });
  }

  std::function<std::vector<Token>(bool)> tokens_;
  GrammarLimits limits_;
  Automaton::Tally tally_ = std::make_shared<std::atomic<std::size_t>>();
  std::atomic<int> long_compilations_ = 0;

  std::mutex vocabulary_mutex_;
  std::array<std::shared_ptr<const Vocabulary>, 2> vocabularies_;

  std::mutex mutex_;
  /// The most recently used comes first.
  std::list<Entry> recent_;
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key_;
};

GrammarCompiler::GrammarCompiler(std::function<std::vector<Token>(bool)> tokens,
                                 const GrammarLimits& limits)
    : cache_(std::make_unique<Cache>(std::move(tokens), limits)) {}

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer, int vocab_size,
                                 std::vector<TokenId> eos_tokens)
    : GrammarCompiler([&tokenizer, vocab_size, eos_tokens = std::move(eos_tokens)](bool skips) {
        std::vector<Token> tokens(vocab_size);
        for (TokenId token = 0; token < vocab_size; ++token) {
          tokens[token].text = tokenizer.token_bytes(token);
          tokens[token].is_hidden = skips && tokenizer.decode({&token, 1}, true).empty() &&
                                    !tokenizer.decode({&token, 1}, false).empty();
        }
        for (const TokenId token : eos_tokens) tokens.at(token).ends_reply = true;
        return tokens;
      }) {}

GrammarCompiler::~GrammarCompiler() = default;

std::shared_ptr<Grammar> GrammarCompiler::compile(const Constraint& constraint,
                                                  const std::optional<Reasoning>& reasoning,
                                                  bool skips_special_tokens,
                                                  const std::stop_token& stop) try {
  return cache_->get(constraint, reasoning, skips_special_tokens, stop);
} catch (const Interrupted&) {
  throw;
} catch (const Error& error) {
  reject("constraint", "constraint cannot be enforced: {}", error.what());
}

}  // namespace sailfin
