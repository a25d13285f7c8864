#pragma once

#include <string>

namespace sailfin {

/// Whether an IPv4 or IPv6 address is one of the Internet, and none of this host or its network.
bool is_public_address(const std::string& address);

}  // namespace sailfin
