#include "server/reply/random_id.h"

#include <random>
#include <string_view>

namespace sailfin {

std::string random_id(std::size_t length) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  thread_local std::mt19937_64 generator = [] {
    std::random_device entropy;
    std::seed_seq seeds{entropy(), entropy(), entropy(), entropy()};
    return std::mt19937_64(seeds);
  }();
  std::string id(length, '0');
  for (char& digit : id) digit = kDigits[generator() % kDigits.size()];
  return id;
}

std::string new_call_id(const CallFormat& format, std::string_view prefix) {
  constexpr std::size_t kLength = 24;
  return format.id_length > 0 ? random_id(format.id_length)
                              : std::string(prefix) + random_id(kLength);
}

}  // namespace sailfin
