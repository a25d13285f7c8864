#include "text/grammar/grammar.h"

#include <fmt/format.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <future>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "core/error.h"
#include "text/grammar/deep_thread.h"
#include "text/grammar/translation.h"

namespace sailfin {

struct Grammar {
  xgrammar::CompiledGrammar compiled;
};

struct GrammarMatcher::State {
  xgrammar::GrammarMatcher matcher;
};

namespace {

constexpr std::size_t kMostSourceBytes = std::size_t{256} << 10;
/// Those that a request has given up on. Each holds a core, and memory, until it ends.
constexpr std::size_t kMostOverdue = 4;
constexpr std::size_t kMostCachedGrammars = 1024;
constexpr std::size_t kMostCachedBytes = std::size_t{256} << 20;
/// XGrammar's own cache, in which grammars share the masks of common rules.
constexpr std::int64_t kMostRuleBytes = std::int64_t{128} << 20;

using Compilation = std::shared_future<std::shared_ptr<const Grammar>>;

bool allows_some_reply(const Grammar& grammar, int vocab_size) {
  GrammarMatcher matcher(grammar);
  std::vector<std::uint32_t> mask(xgrammar::GetBitmaskSize(vocab_size));
  matcher.fill(mask);
  return matcher.is_complete() || std::ranges::any_of(mask, std::identity());
}

std::shared_ptr<const Grammar> compile_with(const xgrammar::GrammarCompiler& compiler,
                                            const xgrammar::TokenizerInfo& vocabulary,
                                            const Constraint& constraint) {
  auto grammar =
      std::make_shared<const Grammar>(Grammar{translate(constraint, vocabulary, compiler)});
  if (!allows_some_reply(*grammar, vocabulary.GetVocabSize())) fail("no reply can match it");
  return grammar;
}

}  // namespace

GrammarMatcher::GrammarMatcher(const Grammar& grammar)
    : state_(std::make_unique<State>(State{xgrammar::GrammarMatcher(grammar.compiled)})) {}

GrammarMatcher::~GrammarMatcher() = default;

void GrammarMatcher::accept(TokenId token) {
  if (!state_->matcher.AcceptToken(token)) fail("the token {} breaks the constraint", token);
}

void GrammarMatcher::fill(std::span<std::uint32_t> mask) {
  std::int64_t words = std::ssize(mask);
  DLTensor tensor = {.data = mask.data(),
                     .device = {kDLCPU, 0},
                     .ndim = 1,
                     .dtype = xgrammar::GetBitmaskDLType(),
                     .shape = &words};
  state_->matcher.FillNextTokenBitmask(&tensor);
}

bool GrammarMatcher::is_complete() const { return state_->matcher.IsCompleted(); }

class GrammarCompiler::Parts {
 public:
  Parts(const Tokenizer& tokenizer, int vocab_size, std::vector<TokenId> eos_tokens)
      : tokenizer_(tokenizer), vocab_size_(vocab_size), eos_tokens_(std::move(eos_tokens)) {}

  /// Requests for the same constraint share one compilation, and its failure too.
  Compilation find_or_start(const std::string& key, const Constraint& constraint, bool skips) {
    const Target& target = target_for(skips);
    const std::lock_guard lock(mutex_);
    if (const auto found = by_key_.find(key); found != by_key_.end()) {
      recent_.splice(recent_.begin(), recent_, found->second);
      return found->second->compilation;
    }
    std::erase_if(overdue_, [](const auto& entry) {
      return entry.second.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    if (overdue_.size() >= kMostOverdue) {
      fail("{} earlier constraints are still being compiled; try again later", overdue_.size());
    }
    // The task owns all that it uses, as it may outlast its request and even the compiler.
    std::packaged_task task([target, constraint] {
      return compile_with(target.compiler, target.vocabulary, constraint);
    });
    Compilation compilation = task.get_future().share();
    run_on_deep_thread(std::packaged_task<void()>(std::move(task)));
    recent_.push_front({.key = key, .compilation = compilation});
    by_key_[recent_.front().key] = recent_.begin();
    resize(recent_.front(), key.size());
    return compilation;
  }

  void note_overdue(const std::string& key, const Compilation& compilation) {
    const std::lock_guard lock(mutex_);
    overdue_[key] = compilation;
  }

  void note_size(const std::string& key, const Grammar& grammar) {
    const std::lock_guard lock(mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end() || found->second->bytes > key.size()) return;
    resize(*found->second, key.size() + grammar.compiled.MemorySizeBytes());
  }

 private:
  struct Target {
    xgrammar::TokenizerInfo vocabulary;
    xgrammar::GrammarCompiler compiler;
  };

  struct Entry {
    std::string key;
    Compilation compilation;
    std::size_t bytes = 0;
  };

  bool is_special(TokenId token) const {
    return tokenizer_.decode({&token, 1}, true).empty() &&
           !tokenizer_.decode({&token, 1}, false).empty();
  }

  /// XGrammar never allows a token without text.
  std::vector<std::string> token_texts(bool skips) const {
    std::vector<std::string> texts(vocab_size_);
    for (TokenId token = 0; token < vocab_size_; ++token) {
      if (!skips || !is_special(token)) texts[token] = tokenizer_.token_bytes(token);
    }
    for (const TokenId token : eos_tokens_) texts.at(token).clear();
    return texts;
  }

  const Target& target_for(bool skips) {
    const std::lock_guard lock(targets_mutex_);
    std::optional<Target>& target = targets_[skips ? 1 : 0];
    if (!target) {
      const xgrammar::TokenizerInfo vocabulary(token_texts(skips), xgrammar::VocabType::RAW,
                                               vocab_size_, std::vector<std::int32_t>());
      target = {vocabulary, xgrammar::GrammarCompiler(vocabulary, /*max_threads=*/1,
                                                      /*cache_enabled=*/true, kMostRuleBytes)};
    }
    return *target;
  }

  /// May evict any entry, this one too.
  void resize(Entry& entry, std::size_t bytes) {
    cached_bytes_ += bytes - std::exchange(entry.bytes, bytes);
    while (recent_.size() > kMostCachedGrammars || cached_bytes_ > kMostCachedBytes) {
      cached_bytes_ -= recent_.back().bytes;
      by_key_.erase(recent_.back().key);
      recent_.pop_back();
    }
  }

  const Tokenizer& tokenizer_;
  int vocab_size_;
  std::vector<TokenId> eos_tokens_;

  std::mutex targets_mutex_;
  std::array<std::optional<Target>, 2> targets_;

  std::mutex mutex_;
  /// The most recently used comes first.
  std::list<Entry> recent_;
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key_;
  std::size_t cached_bytes_ = 0;
  std::unordered_map<std::string, Compilation> overdue_;
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer, int vocab_size,
                                 std::vector<TokenId> eos_tokens,
                                 std::chrono::milliseconds patience)
    : parts_(std::make_unique<Parts>(tokenizer, vocab_size, std::move(eos_tokens))),
      patience_(patience) {}

GrammarCompiler::~GrammarCompiler() = default;

std::shared_ptr<const Grammar> GrammarCompiler::compile(const Constraint& constraint,
                                                        bool skips_special_tokens) try {
  if (constraint.text.size() > kMostSourceBytes) {
    fail("it has {} bytes, but may have at most {}", constraint.text.size(), kMostSourceBytes);
  }
  const std::string key =
      fmt::format("{} {} {:?} {:?} {}", static_cast<int>(constraint.kind), skips_special_tokens,
                  constraint.reasoning_start, constraint.reasoning_end, constraint.text);
  const Compilation compilation = parts_->find_or_start(key, constraint, skips_special_tokens);
  if (compilation.wait_for(patience_) == std::future_status::timeout) {
    parts_->note_overdue(key, compilation);
    fail("it is still being compiled after {:g} s; simplify it",
         std::chrono::duration<double>(patience_).count());
  }
  parts_->note_size(key, *compilation.get());
  return compilation.get();
} catch (const std::exception& error) {
  reject("constraint", "constraint cannot be enforced: {:.500}", error.what());
}

}  // namespace sailfin
