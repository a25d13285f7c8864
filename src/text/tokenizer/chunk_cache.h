#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "sailfin/request.h"

namespace sailfin {

/// The ids that one tokenizer gave for chunks of text, least recently used first out. A chunk is
/// found by its hash, and then compared in full. Safe to share between threads.
class ChunkCache {
 public:
  /// What comes before a chunk, on which its ids depend.
  enum class Context : std::uint8_t { kNothing, kAddedToken, kSeam };

  /// One request's view of the cache. It finds only what was kept under the same salt, and keeps
  /// nothing once the cache has been cleared.
  class Scope {
   public:
    /// Both must outlive it.
    Scope(ChunkCache& cache, std::string_view salt);

    /// Appends the chunk's ids, if they are known.
    bool find(std::string_view text, Context context, std::vector<TokenId>& tokens) const;
    void keep(std::string_view text, Context context, std::span<const TokenId> tokens) const;
    std::size_t least_chunk_bytes() const { return cache_.options_.least_chunk_bytes; }

   private:
    std::size_t hash_of(std::string_view text, Context context) const;

    ChunkCache& cache_;
    std::string_view salt_;
    std::size_t salt_hash_;
    std::uint64_t clearings_;
  };

  struct Stats {
    /// With the overhead of each chunk.
    std::size_t held_bytes = 0;
    /// Of text, so far.
    std::size_t found_bytes = 0;
  };

  struct Options {
    std::size_t most_bytes = 0;
    /// The least size of a chunk that is cut from a longer text. At least 8.
    std::size_t least_chunk_bytes = 1024;
    std::size_t (*hash)(std::string_view) = standard_hash;
  };

  explicit ChunkCache(const Options& options);

  /// A shorter text is encoded in microseconds, and a longer one would push out too many others.
  bool suits(std::string_view text) const;
  void clear();
  Stats stats() const;

 private:
  struct Entry {
    std::size_t hash = 0;
    Context context = Context::kNothing;
    std::string salt;
    std::string text;
    std::vector<TokenId> tokens;

    std::size_t bytes() const;
  };
  using Entries = std::list<Entry>;

  static std::size_t standard_hash(std::string_view text);
  void erase(Entries::iterator entry);

  const Options options_;
  /// Keeps a client from choosing the buckets of its chunks.
  const std::size_t secret_;
  mutable std::mutex mutex_;
  /// The most recently used comes first.
  Entries entries_;
  /// Of two chunks with one hash, only the later is kept.
  std::unordered_map<std::size_t, Entries::iterator> by_hash_;
  Stats stats_;
  std::uint64_t clearings_ = 0;
};

}  // namespace sailfin
