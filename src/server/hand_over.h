#pragma once

#include <optional>
#include <stop_token>
#include <string>

#include "core/json_field.h"
#include "sailfin/request.h"

namespace sailfin {

/// What the routes need to split prefill and decode between servers. Any thread may use it.
class HandOver {
 public:
  virtual ~HandOver() = default;

  // Whether the two below may be called.
  virtual bool offers() const = 0;
  virtual bool fetches() const = 0;

  /// Holds the pages of a prompt that this DP rank has computed, and gives the JSON of the
  /// `kv_transfer_params` with which another server fetches them. It does not block.
  virtual std::string offer(const Request& request, int dp_rank) = 0;

  /// Brings the pages that `ticket` offers into the cache of `dp_rank`, or of the DP rank that it
  /// chooses and returns. If that fails, the request just finds less. Throws RequestError for a
  /// ticket that no server with this one's secret has issued.
  virtual int fetch(const JsonField& ticket, const Request& request, std::optional<int> dp_rank,
                    const std::stop_token& stop) = 0;
};

}  // namespace sailfin
