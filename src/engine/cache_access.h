#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cache/cache_manager.h"
#include "cache/page_map.h"
#include "engine/executor/node_pages.h"
#include "sailfin/request.h"

namespace sailfin {

class Executor;
class Inbox;

/// How other threads reach the prefix caches of an engine's DP ranks. Any thread may use it.
class CacheAccess {
 public:
  /// A parcel that is dropped when its last owner lets go, which must be while the engine lives.
  using HeldParcel = std::shared_ptr<const Parcel>;
  /// It is called on a step thread, and must not block.
  using Watcher = std::function<void(int dp_rank, CacheChanges)>;

  /// What it needs of the engine, all of which must outlive it.
  struct Parts {
    std::shared_ptr<Inbox> inbox;
    Executor* executor = nullptr;
    std::function<std::string()> describe_pages;
    std::function<int(std::span<const TokenId> prompt, std::string_view scope)> choose_dp_rank;
  };

  explicit CacheAccess(Parts parts) : parts_(std::move(parts)) {}

  /// A CacheScope, and the number of resets so far. So a reset reaches every scheduler and the
  /// router at once, and the pages of earlier scopes, which nothing can find, are the next to be
  /// evicted.
  std::string scope_of(std::string_view salt, const LoraAdapter* lora) const;
  void reset();

  /// Reports all that is cached and evicted from now on. Call it once, before any request.
  void watch(BlockHasher hasher, Watcher watcher);
  /// For the step threads.
  void report(int dp_rank, CacheChanges changes) const { watcher_(dp_rank, std::move(changes)); }

  // The rest needs a host tier. If the engine stops, a future throws.
  /// The same for two engines only if each can use the other's pages.
  std::string describe_pages() const { return parts_.describe_pages(); }
  /// The one that the engine would give a request.
  int choose_dp_rank(std::span<const TokenId> prompt, std::string_view scope) const {
    return parts_.choose_dp_rank(prompt, scope);
  }

  // As in CacheManager.
  /// It is ready when the pages have their content.
  std::future<HeldParcel> pack(int dp_rank, std::string scope, std::vector<TokenId> tokens) const;
  std::future<HeldParcel> expect(int dp_rank, std::string scope, std::vector<TokenId> tokens) const;
  /// Requests that are submitted after this call find the pages.
  void unpack(int dp_rank, HeldParcel parcel, std::string scope, std::vector<TokenId> tokens) const;

  /// The node of each TP rank of a DP rank.
  std::vector<int> nodes_of(int dp_rank) const;
  // As in Executor.
  int nodes() const;
  PageMap page_map() const;
  NodePages pages() const;
  std::future<std::string> call(int node, std::string request) const;

 private:
  HeldParcel hold(int dp_rank, Parcel parcel) const;
  void restart_journals(std::uint64_t resets) const;

  Parts parts_;
  mutable std::mutex mutex_;
  std::uint64_t resets_ = 0;
  BlockHasher hasher_ = nullptr;
  Watcher watcher_;
};

}  // namespace sailfin
