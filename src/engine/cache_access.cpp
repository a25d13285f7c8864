#include "engine/cache_access.h"

#include <fmt/core.h>

#include <optional>
#include <utility>

#include "engine/executor/executor.h"
#include "engine/request/inbox.h"

namespace sailfin {
namespace {

std::string ending_after(std::uint64_t resets) { return fmt::format("/{}", resets); }

}  // namespace

std::string CacheAccess::scope_of(std::string_view salt, const LoraAdapter* lora) const {
  const CacheScope scope =
      lora == nullptr ? CacheScope{salt} : CacheScope{salt, lora->id, lora->name};
  const std::lock_guard lock(mutex_);
  return scope.text() + ending_after(resets_);
}

void CacheAccess::reset() {
  // The journals hear of it before any request can have the new scope.
  const std::lock_guard lock(mutex_);
  ++resets_;
  if (watcher_) restart_journals(resets_);
}

void CacheAccess::watch(BlockHasher hasher, Watcher watcher) {
  const std::lock_guard lock(mutex_);
  hasher_ = hasher;
  watcher_ = std::move(watcher);
  restart_journals(resets_);
}

std::future<CacheAccess::HeldParcel> CacheAccess::pack(int dp_rank, std::string scope,
                                                       std::vector<TokenId> tokens) const {
  const auto promise = std::make_shared<std::promise<HeldParcel>>();
  std::future<HeldParcel> future = promise->get_future();
  parts_.inbox->post(
      {dp_rank,
       [this, dp_rank, promise, scope = std::move(scope), tokens = std::move(tokens),
        parcel = HeldParcel(), saves = std::optional<std::int64_t>()](CacheManager& cache) mutable {
         const TransferQueue& queue = cache.host().saves();
         // What has been packed ahead, and is still on its way, would be saved twice.
         if (!saves) saves = queue.end();
         if (!parcel && queue.first() >= *saves) {
           parcel = hold(dp_rank, cache.pack(scope, tokens));
           saves = queue.end();
         }
         if (queue.first() < *saves) return false;
         promise->set_value(std::move(parcel));
         return true;
       }});
  return future;
}

std::future<CacheAccess::HeldParcel> CacheAccess::expect(int dp_rank, std::string scope,
                                                         std::vector<TokenId> tokens) const {
  const auto promise = std::make_shared<std::promise<HeldParcel>>();
  std::future<HeldParcel> future = promise->get_future();
  parts_.inbox->post({dp_rank, [this, dp_rank, promise, scope = std::move(scope),
                                tokens = std::move(tokens)](CacheManager& cache) {
                        promise->set_value(hold(dp_rank, cache.expect(scope, tokens)));
                        return true;
                      }});
  return future;
}

void CacheAccess::unpack(int dp_rank, HeldParcel parcel, std::string scope,
                         std::vector<TokenId> tokens) const {
  parts_.inbox->post({dp_rank, [parcel = std::move(parcel), scope = std::move(scope),
                                tokens = std::move(tokens)](CacheManager& cache) {
                        cache.unpack(*parcel, scope, tokens);
                        return true;
                      }});
}

std::vector<int> CacheAccess::nodes_of(int dp_rank) const {
  const Layout& layout = parts_.executor->layout();
  std::vector<int> nodes(layout.tp_size);
  for (int rank = 0; rank < layout.tp_size; ++rank) {
    nodes[rank] = layout.node_of(dp_rank * layout.tp_size + rank);
  }
  return nodes;
}

int CacheAccess::nodes() const { return parts_.executor->layout().nodes; }

PageMap CacheAccess::page_map() const { return parts_.executor->page_map(); }

NodePages CacheAccess::pages() const { return parts_.executor->pages(); }

std::future<std::string> CacheAccess::call(int node, std::string request) const {
  return parts_.executor->call(node, std::move(request));
}

CacheAccess::HeldParcel CacheAccess::hold(int dp_rank, Parcel parcel) const {
  const auto kept = std::make_shared<const Parcel>(std::move(parcel));
  return {kept.get(), [inbox = parts_.inbox, dp_rank, kept](const Parcel* /*parcel*/) {
            inbox->post({dp_rank, [kept](CacheManager& cache) {
                           cache.drop(*kept);
                           return true;
                         }});
          }};
}

void CacheAccess::restart_journals(std::uint64_t resets) const {
  for (int dp_rank = 0; dp_rank < parts_.executor->layout().all_dp_ranks(); ++dp_rank) {
    parts_.inbox->post({dp_rank, [resets, hasher = hasher_](CacheManager& cache) {
                          cache.journal().start(ending_after(resets), hasher);
                          return true;
                        }});
  }
}

}  // namespace sailfin
