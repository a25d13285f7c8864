#include "server/fleet/other_nodes.h"

#include <memory>
#include <utility>

#include "core/error.h"
#include "server/fleet/page_server.h"

namespace sailfin {
namespace {

enum class Call : std::uint8_t { kGreeting, kFetch };

/// Of the first node.
struct Greeting {
  bool offers = false;
  bool is_on_loopback = false;
};

class OtherNode {
 public:
  OtherNode(const TransferConfig& config, NodePages pages) : carrier_(config, std::move(pages)) {
    if (config.offers) server_.emplace(carrier_);
  }

  std::string answer(std::string_view request, const std::stop_token& stop) const {
    const Call call = decode<Call>(request);
    request.remove_prefix(sizeof(call));
    if (call == Call::kFetch) return encode(carrier_.fetch(decode<Fetch>(request), stop));
    const auto [offers, is_on_loopback] = decode<Greeting>(request);
    if (offers != server_.has_value()) fail("it has another kv_role");
    if (!server_) return encode(NodeAddress());
    if (is_loopback(server_->address().address) && !is_on_loopback) {
      fail("it listens on loopback, and needs a VLLM_NIXL_SIDE_CHANNEL_HOST of its own");
    }
    return encode(server_->address());
  }

 private:
  Carrier carrier_;
  std::optional<PageServer> server_;
};

}  // namespace

NodeService serve_first_node(const std::optional<TransferConfig>& config, NodePages pages) {
  const auto node = config ? std::make_shared<const OtherNode>(*config, std::move(pages)) : nullptr;
  return [node](const std::string& request, const std::stop_token& stop) {
    if (!node) fail("it was started without that flag");
    return node->answer(request, stop);
  };
}

std::vector<NodeAddress> greet_other_nodes(const CacheAccess& cache, const TransferConfig& config) {
  const Greeting greeting = {config.offers, is_loopback(config.address)};
  std::vector<NodeAddress> nodes(cache.nodes());
  for (int node = 1; node < cache.nodes(); ++node) {
    try {
      nodes[node] = decode<NodeAddress>(cache.call(node, encode(Call::kGreeting, greeting)).get());
    } catch (const Error& error) {
      fail("--kv-transfer-config must suit all nodes, and does not suit node {}: {}", node,
           error.what());
    }
  }
  return nodes;
}

std::future<std::string> fetch_on(const CacheAccess& cache, int node, const Fetch& fetch) {
  return cache.call(node, encode(Call::kFetch, fetch));
}

}  // namespace sailfin
