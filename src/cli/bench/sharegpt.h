#pragma once

#include <random>
#include <string>
#include <vector>

#include "cli/bench/dataset.h"

namespace sailfin::bench {

/// The path of the file that SGLang's and vLLM's benchmarks use, in the hub's cache. Throws Error.
std::string download_sharegpt();

/// Draws `count` conversations. The first turn is the prompt, and the second gives the length of
/// the reply. Throws Error if the file is malformed or has too few that fit.
std::vector<BenchRequest> sample_sharegpt(const DatasetOptions& dataset, const ModelTraits& model,
                                          std::mt19937_64& random);

}  // namespace sailfin::bench
