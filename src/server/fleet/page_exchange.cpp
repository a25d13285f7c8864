#include "server/fleet/page_exchange.h"

#include <optional>

#include "core/error.h"
#include "engine/images/prompt_images.h"
#include "server/fleet/decode_side.h"
#include "server/fleet/other_nodes.h"
#include "server/fleet/prefill_side.h"

namespace sailfin {
namespace {

class PageExchange final : public HandOver {
 public:
  PageExchange(Engine& engine, const TransferConfig& config,
               const std::shared_ptr<Metrics>& metrics)
      : carrier_(config, engine.cache_access().pages()) {
    std::vector<NodeAddress> nodes = greet_other_nodes(engine.cache_access(), config);
    const auto side = [&](const char* name) {
      return TransferSide{engine.cache_access(), carrier_, engine.info().block_size, metrics, name};
    };
    if (config.offers) prefill_.emplace(side("prefill"), std::move(nodes));
    if (!config.fetches) return;
    decode_.emplace(side("decode"));
    for (const char* outcome : {"done", "failed"}) decode_->count(outcome, 0);
  }

  bool offers() const override { return prefill_.has_value(); }
  bool fetches() const override { return decode_.has_value(); }

  std::string offer(const Request& request, int dp_rank) override {
    return prefill_.value().offer(request, dp_rank);
  }

  int fetch(const JsonField& params, const Request& request, std::optional<int> dp_rank,
            const std::stop_token& stop) override {
    const TransferSide& side = decode_.value();
    const Ticket ticket = Ticket::read(params, carrier_.signer());
    if (!dp_rank) {
      dp_rank =
          side.cache.choose_dp_rank(prefix_keys(request, side.page_size),
                                    side.cache.scope_of(request.cache_salt, request.lora.get()));
    }
    fetch_pages(side, ticket, request, *dp_rank, stop);
    return *dp_rank;
  }

 private:
  Carrier carrier_;
  std::optional<PrefillSide> prefill_;
  std::optional<TransferSide> decode_;
};

}  // namespace

std::unique_ptr<HandOver> open_page_exchange(Engine& engine, const TransferConfig& config,
                                             const std::shared_ptr<Metrics>& metrics) {
  if (engine.info().host_cache_tokens == 0) {
    fail(
        "--kv-transfer-config needs a host tier, through which the pages go; give "
        "--kv-offloading-size");
  }
  return std::make_unique<PageExchange>(engine, config, metrics);
}

}  // namespace sailfin
