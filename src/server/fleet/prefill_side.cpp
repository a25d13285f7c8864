#include "server/fleet/prefill_side.h"

#include <exception>
#include <list>

#include "core/error.h"
#include "core/log.h"
#include "core/worker_thread.h"
#include "engine/images/prompt_images.h"
#include "server/constant_time.h"

namespace sailfin {
namespace {

constexpr std::chrono::milliseconds kLeaseCheckPeriod(200);
/// Each has a thread. Further ones wait to be accepted.
constexpr std::size_t kMostConnections = 64;

Channel open_listener(const TransferConfig& config) try {
  Channel listener = Channel::listen_at(config.host, config.port);
  const std::string address = listener.address().first;
  if (address == "0.0.0.0" || address == "::") fail("a ticket must name one address");
  return listener;
} catch (const Error& error) {
  fail(
      "cannot offer pages at {}, port {}: {}; set VLLM_NIXL_SIDE_CHANNEL_HOST to the address at "
      "which other servers reach this one, and VLLM_NIXL_SIDE_CHANNEL_PORT to a free port",
      config.host, config.port, error.what());
}

}  // namespace

PrefillSide::PrefillSide(TransferSide side)
    : side_(std::move(side)),
      listener_(open_listener(side_.config)),
      thread_([this](const std::stop_token& stop) { listen(stop); }) {
  for (const char* outcome : {"done", "failed", "expired"}) side_.count(outcome, 0);
  log_info("Offering the pages of prompts at {}, port {}", address_.first, address_.second);
}

std::string PrefillSide::offer(const Request& request, int dp_rank) {
  const Ticket ticket = {.address = address_.first,
                         .port = address_.second,
                         .lease = random_token(),
                         .model_digest = side_.model_digest,
                         .prompt_digest = side_.signer.digest_of(request)};
  const std::vector<TokenId> keys = prefix_keys(request, side_.page_size);
  // The cache has no logits, so the other server computes the last token in any case.
  Lease lease = {.dp_rank = dp_rank,
                 .parcel = side_.cache.pack(
                     dp_rank, side_.cache.scope_of(request.cache_salt, request.lora.get()),
                     {keys.begin(), keys.end() - 1}),
                 .start = Clock::now()};
  const std::lock_guard lock(mutex_);
  leases_.emplace(ticket.lease, std::move(lease));
  return ticket.write(side_.signer);
}

void PrefillSide::listen(const std::stop_token& stop) {
  const WaitLimit limit = side_.limit_for(stop);
  // Destroying one waits for its thread.
  std::list<std::future<void>> connections;
  while (!stop.stop_requested()) {
    end_old_leases();
    connections.remove_if([](const std::future<void>& connection) {
      return connection.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    if (connections.size() == kMostConnections) {
      sleep_unless_stopped(stop, std::chrono::milliseconds(1));
    } else if (std::optional<Channel> channel = listener_.accept(kLeaseCheckPeriod)) {
      try {
        connections.push_back(std::async(
            std::launch::async, [this, &limit](Channel own) { serve(own, limit); },
            std::move(*channel)));
      } catch (const std::exception& error) {
        log_warning("A prompt's pages were not sent: {}", error.what());
      }
    }
  }
}

void PrefillSide::end_old_leases() {
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock(mutex_);
  const std::size_t ended = std::erase_if(
      leases_, [&](const auto& entry) { return now - entry.second.start > side_.config.lease; });
  if (ended > 0) side_.count("expired", static_cast<double>(ended));
}

std::optional<PrefillSide::Lease> PrefillSide::admit(const Channel& channel,
                                                     const WaitLimit& limit) try {
  const std::string id = receive_digits(channel, limit);
  const std::string nonce = receive_digits(channel, limit);
  if (!are_equal(receive_digits(channel, limit), side_.signer.sign({kAskPurpose, id, nonce}))) {
    return std::nullopt;
  }
  std::unique_lock lock(mutex_);
  auto entry = leases_.extract(id);
  lock.unlock();
  if (entry.empty()) return std::nullopt;
  send_digits(channel, side_.signer.sign({kOfferPurpose, id, nonce}), limit);
  return std::move(entry.mapped());
} catch (const Error&) {
  return std::nullopt;  // A probe of the port is no news.
}

void PrefillSide::serve(const Channel& channel, const WaitLimit& limit) try {
  std::optional<Lease> lease = admit(channel, limit);
  if (!lease) return;
  const CacheAccess::HeldParcel parcel = wait_for_parcel(std::move(lease->parcel), limit);
  const Offer offer = {parcel->length, static_cast<std::int32_t>(parcel->pages.size())};
  send_value(channel, offer, limit);
  const auto wanted = receive_value<std::int32_t>(channel, limit);
  if (wanted < 0 || wanted > offer.pages) fail("{} of {} were asked for", wanted, offer.pages);
  side_.move(channel, lease->dp_rank, std::span(parcel->pages).first(wanted), /*sends=*/true,
             limit);
  receive_value<std::int32_t>(channel, limit);
  side_.count("done");
} catch (const std::exception& error) {
  side_.count("failed");
  log_warning("A prompt's pages were not sent: {}", error.what());
}

}  // namespace sailfin
