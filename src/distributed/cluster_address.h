#pragma once

#include <string>
#include <utility>
#include <vector>

#include <boost/asio/ip/tcp.hpp>

namespace sailfin {

/// IPv4 comes first. It is empty if the name does not resolve.
std::vector<boost::asio::ip::tcp::endpoint> resolve_leader(
    const boost::asio::any_io_executor& executor, const std::string& address, int port);

/// Listens on `address` if other nodes can mean this one's own by it, else on all interfaces.
void listen_as_leader(boost::asio::ip::tcp::acceptor& acceptor, const std::string& address,
                      int port);

/// A socket for both families sees IPv4 addresses in an IPv6 form. This undoes that.
boost::asio::ip::address unmapped(const boost::asio::ip::address& address);

}  // namespace sailfin
