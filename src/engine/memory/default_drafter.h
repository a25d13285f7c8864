#pragma once

#include <span>

#include "engine/config/model_loading.h"

namespace sailfin {

/// settle(), for a start on these devices. An MTP head that nobody asked for gives way to lookup,
/// with a line in the log, if it cannot be loaded or would shorten the context. Throws Error.
Settings settle_on(const ModelSource& model, std::span<const PlannedDevice> devices);

}  // namespace sailfin
