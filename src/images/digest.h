#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

namespace sailfin {

using Digest = std::array<std::uint32_t, 8>;

/// The SHA-256 of the parts and of where each ends.
Digest digest_of(std::initializer_list<std::string_view> parts);

template <typename Values>
std::string_view bytes_of(const Values& values) {
  const std::span all(values);
  return {reinterpret_cast<const char*>(all.data()), all.size_bytes()};
}

}  // namespace sailfin
