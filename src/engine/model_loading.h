#pragma once

#include <filesystem>
#include <memory>

#include "engine/settings.h"
#include "models/model.h"
#include "sailfin/engine.h"

namespace sailfin {

/// Throws Error for values of --quantization and --online-quant-config that suit no checkpoint.
void check_quantization(const EngineOptions& options);

/// The folder's weights, as the checked options want them quantized. `file` is its config.json.
/// Throws Error.
std::unique_ptr<TensorSource> open_weights(const EngineOptions& options,
                                           const std::filesystem::path& folder, const Config& file);

ModelOptions model_options(Device& device, Stream& stream, const Settings& settings);

/// Throws Error before it reads any weight if they cannot fit.
std::unique_ptr<Model> load_model(Device& device, Stream& stream, const ModelConfig& config,
                                  TensorSource& tensors, const Settings& settings);

}  // namespace sailfin
