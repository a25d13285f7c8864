#pragma once

#include <cstdint>

#include "core/json_field.h"

namespace sailfin {

inline constexpr const char* kTransferField = "kv_transfer_params";

/// Which half of a request a router wants from this server.
enum class Phase : std::uint8_t { kWhole, kPrefill, kDecode };

/// What the server was started for, and the route allows.
struct TransferRules {
  bool offers = false;
  bool fetches = false;
  bool is_chat = false;
  bool takes_prompt_ids = false;
};

/// Throws RequestError for whatever `kv_transfer_params` may not have.
Phase read_phase(const JsonField& fields, const TransferRules& rules);

/// Whether that may give kDecode. It does not throw.
bool has_ticket(const JsonField& fields);

}  // namespace sailfin
