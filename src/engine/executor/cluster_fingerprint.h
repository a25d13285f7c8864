#pragma once

#include <string>
#include <utility>
#include <vector>

#include "engine/config/model_loading.h"

namespace sailfin {

/// Settings, each with the name that a message gives it.
using Fingerprint = std::vector<std::pair<std::string, std::string>>;

/// What decides what a prompt leaves in the KV cache, however ranks divide that.
Fingerprint cache_fingerprint(const ModelSource& model, const Settings& settings);

/// That, and all else on which the nodes of one engine must agree.
Fingerprint cluster_fingerprint(const ModelSource& model, const Settings& settings);

}  // namespace sailfin
