#include "server/fleet/decode_side.h"

#include <algorithm>
#include <exception>
#include <map>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "engine/images/prompt_images.h"
#include "server/fleet/other_nodes.h"

namespace sailfin {
namespace {

using Clock = std::chrono::steady_clock;

/// Null if the pages are those of this request.
const char* objection_to(const Offer& offer, const TransferSide& side, const Ticket& ticket,
                         const Request& request) {
  if (ticket.model_digest != side.model_digest) {
    return "that server has another model, version or layout of its KV cache";
  }
  if (ticket.prompt_digest != digest_of(request, side.carrier.signer())) {
    return "the ticket is for another prompt or cache_salt, or for other adapter weights";
  }
  const int length = offer.parcel.length;
  const std::int64_t usable = (std::ssize(request.prompt) - 1) / side.page_size;
  if (length < 0 || length > usable) return "the offer is longer than the prompt";
  if (length == 0 && usable > 0) {
    return "that server could not hold them; raise its --kv-offloading-size";
  }
  return nullptr;
}

/// What each of this server's nodes must do to fill the parcel.
std::map<int, Fetch> plan_fetches(const TransferSide& side, const Ticket& ticket,
                                  const Offer& offer, const Parcel& parcel, int dp_rank) {
  const std::vector<int> nodes = side.cache.nodes_of(dp_rank);
  const int first_rank = dp_rank * static_cast<int>(nodes.size());
  const PageMoves moves = plan_moves(offer.map, offer.parcel, side.map, parcel, nodes);
  std::vector<NodeAddress> sources = offer.nodes;
  std::ranges::replace(sources, NodeAddress(), NodeAddress{ticket.address, ticket.port});

  std::map<int, Fetch> fetches;
  for (ExtentMove move : moves.fetched) {
    std::vector<Haul>& hauls = fetches[nodes[move.to.rank]].hauls;
    const NodeAddress& source = sources.at(move.from.rank);
    auto haul = std::ranges::find(hauls, source, &Haul::source);
    if (haul == hauls.end()) haul = hauls.insert(haul, {.source = source});
    move.from.rank += offer.first_rank;
    move.to.rank += first_rank;
    haul->moves.push_back(move);
  }
  for (ExtentMove move : moves.copied) {
    Fetch& fetch = fetches[nodes[move.to.rank]];
    move.from.rank += first_rank;
    move.to.rank += first_rank;
    fetch.copied.push_back(move);
  }
  return fetches;
}

/// The nodes' fetches that are under way. Destroying it waits for them, since their pages must be
/// held until nothing writes to them.
class Fetches {
 public:
  explicit Fetches(const TransferSide& side) : side_(side) {}
  Fetches(const Fetches&) = delete;
  Fetches& operator=(const Fetches&) = delete;
  ~Fetches() {
    stop_.request_stop();
    for (const auto& answer : answers_) {
      if (answer.valid()) answer.wait();
    }
  }

  void start(int node, Fetch fetch) {
    if (node > 0) return answers_.push_back(fetch_on(side_.cache, node, fetch));
    answers_.push_back(std::async(std::launch::async, [this, own = std::move(fetch)] {
      return encode(side_.carrier.fetch(own, stop_.get_token()));
    }));
  }

  /// Keeps the lease alive meanwhile. Each stream has its own limit of silence.
  Traffic finish(Session& lease) {
    constexpr std::chrono::milliseconds kHeartbeat(50);
    Traffic traffic;
    for (std::future<std::string>& answer : answers_) {
      while (answer.wait_for(kHeartbeat) != std::future_status::ready) lease.send(Progress());
      traffic.add(decode<Traffic>(answer.get()));
    }
    return traffic;
  }

 private:
  const TransferSide& side_;
  std::stop_source stop_;
  std::vector<std::future<std::string>> answers_;
};

/// Only the answer proves that the pages had not gone to another prompt when they were read.
void end_lease(Session& lease, const Traffic& traffic) {
  lease.send(Progress{.is_done = true, .traffic = traffic});
  lease.receive<bool>();
}

}  // namespace

void fetch_pages(const TransferSide& side, const Ticket& ticket, const Request& request,
                 int dp_rank, const std::stop_token& stop) try {
  Session lease = side.carrier.call({ticket.address, ticket.port}, Purpose::kLease, stop);
  lease.send(ticket.lease);
  const auto offer = lease.receive<Offer>();
  if (!offer.has_lease) fail("the lease has been used, or has ended (kv_lease_duration)");
  const char* objection = objection_to(offer, side, ticket, request);

  const std::string scope = side.cache.scope_of(request.cache_salt, request.lora.get());
  std::vector<TokenId> tokens;
  CacheAccess::HeldParcel parcel = std::make_shared<const Parcel>();
  // A prompt that is scored skips the cache.
  if (objection == nullptr && !request.sampling.prompt_logprobs) {
    tokens = prefix_keys(request, side.page_size);
    tokens.resize(std::ptrdiff_t{offer.parcel.length} * side.page_size);
    parcel = wait_for_parcel(side.cache.expect(dp_rank, scope, tokens), lease.limit());
    if (parcel->length < offer.parcel.length) {
      objection = "there is no room; raise --kv-offloading-size";
    }
  }
  if (parcel->pages.empty()) {
    end_lease(lease, {});
  } else {
    const Clock::time_point start = Clock::now();
    Fetches fetches(side);
    for (auto& [node, fetch] : plan_fetches(side, ticket, offer, *parcel, dp_rank)) {
      fetches.start(node, std::move(fetch));
    }
    const Traffic traffic = fetches.finish(lease);
    end_lease(lease, traffic);
    side.count(traffic, Clock::now() - start);
    side.cache.unpack(dp_rank, std::move(parcel), scope, std::move(tokens));
  }
  if (objection != nullptr) throw Error(objection);
  side.count("done");
} catch (const std::exception& error) {
  side.count("failed");
  log_warning("A prompt is computed here, as its pages did not come from {}, port {}: {}",
              ticket.address, ticket.port, error.what());
}

}  // namespace sailfin
