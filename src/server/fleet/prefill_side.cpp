#include "server/fleet/prefill_side.h"

#include <exception>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "engine/images/prompt_images.h"

namespace sailfin {

PrefillSide::PrefillSide(TransferSide side, std::vector<NodeAddress> nodes)
    : side_(std::move(side)),
      nodes_(std::move(nodes)),
      server_(side_.carrier, {.serve = [this](Session& session) { serve(session); },
                              .end_old = [this] { end_old_leases(); }}) {
  for (const char* outcome : {"done", "failed", "expired"}) side_.count(outcome, 0);
}

std::string PrefillSide::offer(const Request& request, int dp_rank) {
  const Ticket ticket = {.address = server_.address().address,
                         .port = server_.address().port,
                         .lease = random_token(),
                         .model_digest = side_.model_digest,
                         .prompt_digest = digest_of(request, side_.carrier.signer())};
  const std::vector<TokenId> keys = prefix_keys(request, side_.page_size);
  // The cache has no logits, so the other server computes the last token in any case.
  Lease lease = {.dp_rank = dp_rank,
                 .parcel = side_.cache.pack(
                     dp_rank, side_.cache.scope_of(request.cache_salt, request.lora.get()),
                     {keys.begin(), keys.end() - 1}),
                 .start = Clock::now()};
  const std::lock_guard lock(mutex_);
  leases_.emplace(ticket.lease, std::move(lease));
  return ticket.write(side_.carrier.signer());
}

void PrefillSide::end_old_leases() {
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock(mutex_);
  const std::size_t ended = std::erase_if(leases_, [&](const auto& entry) {
    return now - entry.second.start > side_.carrier.config().lease;
  });
  if (ended > 0) side_.count("expired", static_cast<double>(ended));
}

std::optional<PrefillSide::Lease> PrefillSide::take_lease(const std::string& id) {
  const std::lock_guard lock(mutex_);
  auto entry = leases_.extract(id);
  if (entry.empty()) return std::nullopt;
  return std::move(entry.mapped());
}

Offer PrefillSide::offer_of(const Parcel& parcel, int dp_rank) const {
  Offer offer = {.has_lease = true, .parcel = parcel, .map = side_.map};
  for (const int node : side_.cache.nodes_of(dp_rank)) offer.nodes.push_back(nodes_[node]);
  offer.first_rank = dp_rank * static_cast<int>(offer.nodes.size());
  return offer;
}

void PrefillSide::serve(Session& session) try {
  std::optional<Lease> lease = take_lease(session.receive<std::string>());
  if (!lease) return session.send(Offer());
  const CacheAccess::HeldParcel parcel = wait_for_parcel(std::move(lease->parcel), session.limit());
  session.send(offer_of(*parcel, lease->dp_rank));
  const Clock::time_point start = Clock::now();
  Progress progress;
  while (!progress.is_done) progress = session.receive<Progress>();
  side_.count(progress.traffic, Clock::now() - start);
  side_.count("done");
  session.send(true);
} catch (const std::exception& error) {
  side_.count("failed");
  log_warning("A prompt's pages were not sent: {}", error.what());
}

}  // namespace sailfin
