#include "images/sources/addresses.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

namespace sailfin {
namespace {

using Bytes = std::span<const std::uint8_t>;

struct Network {
  std::array<std::uint8_t, 16> start;
  int bits;

  bool has(Bytes address) const {
    for (int bit = 0; bit < bits; ++bit) {
      if (((start.at(bit / 8) ^ address[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
    }
    return true;
  }
};

/// IANA's registry of special addresses, and all from multicast on.
constexpr auto kSpecialV4 = std::to_array<Network>({{{0}, 8},
                                                    {{10}, 8},
                                                    {{100, 64}, 10},
                                                    {{127}, 8},
                                                    {{169, 254}, 16},
                                                    {{172, 16}, 12},
                                                    {{192, 0, 0}, 24},
                                                    {{192, 0, 2}, 24},
                                                    {{192, 88, 99}, 24},
                                                    {{192, 168}, 16},
                                                    {{198, 18}, 15},
                                                    {{198, 51, 100}, 24},
                                                    {{203, 0, 113}, 24},
                                                    {{224}, 3}});

constexpr Network kGlobalV6 = {{0x20}, 3};
/// Within that: Teredo and other protocols, documentation, and 6to4.
constexpr auto kSpecialV6 = std::to_array<Network>(
    {{{0x20, 0x01}, 23}, {{0x20, 0x01, 0x0D, 0xB8}, 32}, {{0x20, 0x02}, 16}, {{0x3F, 0xFF}, 20}});
/// These end in an IPv4 address: mapped, and NAT64.
constexpr auto kCarriersOfV4 = std::to_array<Network>(
    {{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF}, 96}, {{0, 0x64, 0xFF, 0x9B}, 96}});

bool is_in(std::span<const Network> networks, Bytes address) {
  return std::ranges::any_of(networks, [&](const Network& it) { return it.has(address); });
}

}  // namespace

bool is_public_address(const std::string& address) {
  std::array<std::uint8_t, 16> bytes = {};
  if (inet_pton(AF_INET, address.c_str(), bytes.data()) == 1) return !is_in(kSpecialV4, bytes);
  if (inet_pton(AF_INET6, address.c_str(), bytes.data()) != 1) return false;
  if (is_in(kCarriersOfV4, bytes)) return !is_in(kSpecialV4, Bytes(bytes).last(4));
  return kGlobalV6.has(bytes) && !is_in(kSpecialV6, bytes);
}

}  // namespace sailfin
