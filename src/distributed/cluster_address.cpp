#include "distributed/cluster_address.h"

#include <algorithm>
#include <tuple>

#include <boost/asio/ip/v6_only.hpp>

#include "core/error.h"
#include "core/log.h"

namespace sailfin {
namespace {

namespace ip = boost::asio::ip;
using boost::system::error_code;
using ip::tcp;

/// Debian maps a machine's own name to 127.0.1.1, where no other machine would find it.
bool is_meant_as_loopback(const std::string& address) {
  error_code not_numeric;
  ip::make_address(address, not_numeric);
  return !not_numeric || address == "localhost";
}

/// False if this machine has no such address.
bool try_listening(tcp::acceptor& acceptor, const tcp::endpoint& endpoint) {
  error_code error;
  if (acceptor.open(endpoint.protocol(), error)) return false;
  acceptor.set_option(tcp::acceptor::reuse_address(true));
  if (endpoint.address().is_v6()) acceptor.set_option(ip::v6_only(false));
  if (!acceptor.bind(endpoint, error) &&
      !acceptor.listen(tcp::acceptor::max_listen_connections, error)) {
    return true;
  }
  acceptor.close();
  if (error == boost::system::errc::address_not_available) return false;
  fail(
      "cannot listen for other nodes on port {} of {}: {}; choose another --master-port, and give "
      "--node-rank 0 to one node only",
      endpoint.port(), endpoint.address().to_string(), error.message());
}

}  // namespace

std::vector<tcp::endpoint> resolve_leader(const boost::asio::any_io_executor& executor,
                                          const std::string& address, int port) {
  error_code ignored;
  const auto results = tcp::resolver(executor).resolve(address, std::to_string(port),
                                                       tcp::resolver::numeric_service, ignored);
  std::vector<tcp::endpoint> endpoints(results.begin(), results.end());
  std::ranges::stable_partition(endpoints, [](const auto& at) { return at.address().is_v4(); });
  return endpoints;
}

void listen_as_leader(tcp::acceptor& acceptor, const std::string& address, int port) {
  for (const tcp::endpoint& endpoint : resolve_leader(acceptor.get_executor(), address, port)) {
    if (endpoint.address().is_loopback() && !is_meant_as_loopback(address)) continue;
    if (try_listening(acceptor, endpoint)) return;
  }
  log_warning("--master-addr {} names no network interface of this node, so it listens on all",
              address);
  for (const tcp& protocol : {tcp::v6(), tcp::v4()}) {
    if (try_listening(acceptor, tcp::endpoint(protocol, port))) return;
  }
  fail("cannot listen for other nodes on --master-port {}: this node has no network", port);
}

ip::address unmapped(const ip::address& address) {
  if (address.is_v4() || !address.to_v6().is_v4_mapped()) return address;
  return ip::make_address_v4(ip::v4_mapped, address.to_v6());
}

}  // namespace sailfin
