#pragma once

#include <cstdint>

namespace sailfin {

/// Who may use the access of one GPU to another's memory.
enum class PeerUse : std::uint8_t { kAny, kByNcclAlone, kNone };

}  // namespace sailfin
