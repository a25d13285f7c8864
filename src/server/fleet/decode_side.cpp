#include "server/fleet/decode_side.h"

#include <exception>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "engine/images/prompt_images.h"
#include "server/constant_time.h"

namespace sailfin {
namespace {

Offer ask(const Channel& channel, const Signer& signer, const Ticket& ticket,
          const WaitLimit& limit) {
  const std::string nonce = random_token();
  send_digits(channel, ticket.lease + nonce + signer.sign({kAskPurpose, ticket.lease, nonce}),
              limit);
  std::string signature;
  try {
    signature = receive_digits(channel, limit);
  } catch (const Error& error) {
    fail("{}; the lease may have been used, or have ended (kv_lease_duration)", error.what());
  }
  if (!are_equal(signature, signer.sign({kOfferPurpose, ticket.lease, nonce}))) {
    fail("the other end does not know the secret");
  }
  return receive_value<Offer>(channel, limit);
}

/// Null if the pages are those of this request.
const char* objection_to(const Offer& offer, const TransferSide& side, const Ticket& ticket,
                         const Request& request) {
  if (ticket.model_digest != side.model_digest) {
    return "that server has another model, version or layout of its KV cache";
  }
  if (ticket.prompt_digest != side.signer.digest_of(request)) {
    return "the ticket is for another prompt or cache_salt, or for other adapter weights";
  }
  const std::int64_t usable = (std::ssize(request.prompt) - 1) / side.page_size;
  if (offer.length < 0 || offer.length > usable) return "the offer is longer than the prompt";
  if (offer.length == 0 && usable > 0) {
    return "that server could not hold them; raise its --kv-offloading-size";
  }
  return nullptr;
}

}  // namespace

void fetch_pages(const TransferSide& side, const Ticket& ticket, const Request& request,
                 int dp_rank, const std::stop_token& stop) try {
  const WaitLimit limit = side.limit_for(stop);
  const Channel channel = Channel::connect_to(ticket.address, ticket.port, limit);
  const Offer offer = ask(channel, side.signer, ticket, limit);
  const char* objection = objection_to(offer, side, ticket, request);

  const std::string scope = side.cache.scope_of(request.cache_salt, request.lora.get());
  std::vector<TokenId> tokens;
  CacheAccess::HeldParcel parcel = std::make_shared<const Parcel>();
  // A prompt that is scored skips the cache.
  if (objection == nullptr && !request.sampling.prompt_logprobs) {
    tokens = prefix_keys(request, side.page_size);
    tokens.resize(std::ptrdiff_t{offer.length} * side.page_size);
    parcel = wait_for_parcel(side.cache.expect(dp_rank, scope, tokens), limit);
    if (parcel->length < offer.length) objection = "there is no room; raise --kv-offloading-size";
  }
  // Asking for none ends the lease too.
  const auto wanted = static_cast<std::int32_t>(parcel->pages.size());
  send_value(channel, wanted, limit);
  side.move(channel, dp_rank, parcel->pages, /*sends=*/false, limit);
  if (wanted > 0) side.cache.unpack(dp_rank, std::move(parcel), scope, std::move(tokens));
  send_value(channel, wanted, limit);
  if (objection != nullptr) throw Error(objection);
  side.count("done");
} catch (const std::exception& error) {
  side.count("failed");
  log_warning("A prompt is computed here, as its pages did not come from {}, port {}: {}",
              ticket.address, ticket.port, error.what());
}

}  // namespace sailfin
