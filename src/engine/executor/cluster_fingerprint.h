#pragma once

#include <string>
#include <utility>
#include <vector>

#include "engine/config/model_loading.h"

namespace sailfin {

/// All that nodes must have in common to serve a model together, as ClusterOptions::fingerprint.
std::vector<std::pair<std::string, std::string>> cluster_fingerprint(const ModelSource& model,
                                                                     const Settings& settings);

}  // namespace sailfin
