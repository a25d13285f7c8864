#pragma once

#include <cstddef>
#include <cstdint>

#include "cli/terminal/batch_output.h"
#include "cli/terminal/local_api.h"

namespace sailfin {

struct BatchSettings {
  /// The most that are sent at once.
  std::size_t open_requests = 1;
  std::int64_t seed = 0;
};

/// Gives each request that `input` does not skip a record, unless the engine fails on it. Returns
/// the signal that stopped it, or zero. Throws Error.
int answer_batch(terminal::LocalApi& api, BatchSettings settings, terminal::BatchInput& input,
                 terminal::BatchOutput& output);

}  // namespace sailfin
