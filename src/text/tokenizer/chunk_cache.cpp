#include "text/tokenizer/chunk_cache.h"

#include <functional>
#include <iterator>
#include <random>

namespace sailfin {
namespace {

std::size_t random_number() {
  std::random_device device;
  return std::uniform_int_distribution<std::size_t>()(device);
}

}  // namespace

ChunkCache::Scope::Scope(ChunkCache& cache, std::string_view salt)
    : cache_(cache),
      salt_(salt),
      salt_hash_(cache.options_.hash(std::to_string(cache.secret_).append(salt))) {
  const std::lock_guard lock(cache_.mutex_);
  clearings_ = cache_.clearings_;
}

bool ChunkCache::Scope::find(std::string_view text, Context context,
                             std::vector<TokenId>& tokens) const {
  const std::size_t hash = hash_of(text, context);
  const std::lock_guard lock(cache_.mutex_);
  const auto found = cache_.by_hash_.find(hash);
  if (found == cache_.by_hash_.end()) return false;
  const Entry& entry = *found->second;
  if (entry.salt != salt_ || entry.context != context || entry.text != text) return false;
  tokens.insert(tokens.end(), entry.tokens.begin(), entry.tokens.end());
  cache_.entries_.splice(cache_.entries_.begin(), cache_.entries_, found->second);
  cache_.stats_.found_bytes += text.size();
  return true;
}

void ChunkCache::Scope::keep(std::string_view text, Context context,
                             std::span<const TokenId> tokens) const {
  Entries fresh;
  fresh.push_back({.hash = hash_of(text, context),
                   .context = context,
                   .salt = std::string(salt_),
                   .text = std::string(text),
                   .tokens = {tokens.begin(), tokens.end()}});
  const Entry& entry = fresh.front();
  const std::lock_guard lock(cache_.mutex_);
  if (clearings_ != cache_.clearings_ || entry.bytes() > cache_.options_.most_bytes) return;
  if (const auto old = cache_.by_hash_.find(entry.hash); old != cache_.by_hash_.end()) {
    cache_.erase(old->second);
  }
  while (cache_.stats_.held_bytes + entry.bytes() > cache_.options_.most_bytes) {
    cache_.erase(std::prev(cache_.entries_.end()));
  }
  cache_.by_hash_.emplace(entry.hash, fresh.begin());
  cache_.stats_.held_bytes += entry.bytes();
  cache_.entries_.splice(cache_.entries_.begin(), fresh);
}

std::size_t ChunkCache::Scope::hash_of(std::string_view text, Context context) const {
  return (cache_.options_.hash(text) ^ salt_hash_) + static_cast<std::size_t>(context);
}

ChunkCache::ChunkCache(const Options& options) : options_(options), secret_(random_number()) {}

bool ChunkCache::suits(std::string_view text) const {
  constexpr std::size_t kLeastTexts = 16;
  return text.size() >= options_.least_chunk_bytes &&
         text.size() <= options_.most_bytes / kLeastTexts;
}

void ChunkCache::clear() {
  // They are freed once the lock is released.
  Entries entries;
  decltype(by_hash_) by_hash;
  const std::lock_guard lock(mutex_);
  entries.swap(entries_);
  by_hash.swap(by_hash_);
  stats_.held_bytes = 0;
  ++clearings_;
}

ChunkCache::Stats ChunkCache::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

std::size_t ChunkCache::Entry::bytes() const {
  // The links of the list, a node and two buckets of the map, and malloc's share of five blocks.
  constexpr std::size_t kOverheadBytes = 160;
  return sizeof(Entry) + kOverheadBytes + salt.size() + text.size() +
         tokens.size() * sizeof(TokenId);
}

std::size_t ChunkCache::standard_hash(std::string_view text) {
  return std::hash<std::string_view>()(text);
}

void ChunkCache::erase(Entries::iterator entry) {
  stats_.held_bytes -= entry->bytes();
  by_hash_.erase(entry->hash);
  entries_.erase(entry);
}

}  // namespace sailfin
